"""The estimator for one-bit tensor completion."""

from sktcsc._one_bit.estimator import OneBitTensorCompleter

__all__ = ["OneBitTensorCompleter"]
