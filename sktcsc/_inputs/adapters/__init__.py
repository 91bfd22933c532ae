"""One adapter per container library, for its values, time axis, masks and output."""

from sktcsc._inputs.adapters.base import Adapter, ReadOptions
from sktcsc._inputs.adapters.dispatch import create_adapter

__all__ = ["Adapter", "ReadOptions", "create_adapter"]
