"""Tensor convolutional dictionary learning and sparse coding."""

from sktcsc._dictionary_learning.estimator import TensorCSCDictionaryLearning

__all__ = ["TensorCSCDictionaryLearning"]
