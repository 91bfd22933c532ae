"""Filling missing entries with a tensor convolutional model, and the stages around it."""

from sktcsc._inpainting.estimator import TensorCSCInpainter

__all__ = ["TensorCSCInpainter"]
