"""The versioned format of pickled estimators."""

from sktcsc._pickles.versioning import VersionedEstimator

__all__ = ["VersionedEstimator"]
