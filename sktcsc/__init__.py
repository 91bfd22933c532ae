"""Tensor convolutional sparse coding, inpainting and one-bit tensor completion."""

from sktcsc._dictionary_learning import TensorCSCDictionaryLearning
from sktcsc._features import Encoding
from sktcsc._inpainting import TensorCSCInpainter
from sktcsc._inputs.masks import mask_missing
from sktcsc._one_bit import OneBitTensorCompleter
from sktcsc._one_bit.inputs.dense import tensor_to_entries

__all__ = [
    "Encoding",
    "OneBitTensorCompleter",
    "TensorCSCDictionaryLearning",
    "TensorCSCInpainter",
    "mask_missing",
    "tensor_to_entries",
]
__version__ = "0.2.0"
