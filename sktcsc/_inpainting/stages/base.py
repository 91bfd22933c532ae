"""The interface that every stage implements."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from sktcsc._inpainting.masked_stack import MaskedStack
from sktcsc._inpainting.missing_pattern import MissingPattern

if TYPE_CHECKING:
    from sktcsc._inpainting.training_summary import TrainingSummary


MIN_WEIGHT = 0.15  # Rounding a weight by this much costs 2 % of the stage's squared update.
MIN_HALO = 16  # The pixels around missing entries from which local statistics are estimated.
N_ROUNDS = 3  # Iteratively reweighted least squares alternates so often between weights and fill.


class StageContext(NamedTuple):
    """What a stage knows besides the stack that it fills."""

    pattern: MissingPattern
    sample_shape: tuple[int, ...]  # (*axes, n_channels) of the full sample, not of a crop or tile.
    models: Mapping[str, Any]  # Fitted models by stage name.
    seed: int  # Derived from `random_state`. Every random choice must use it.


@dataclass(frozen=True)
class Stage:
    """One method of estimating missing entries. No sample of a stack may affect another.

    Parameters
    ----------
    context : StageContext
        The missing pattern, the sample shape, the fitted models and the seed.
    option : object
        One item of `list_options`. It is stored in pickles, so it must be a built-in value.
    """

    name: ClassVar[str]
    default_weight: ClassVar[float] = 0.0  # The prior mean of the stage's weight.
    refines_estimate: ClassVar[bool] = False  # Whether `fill` starts from the earlier stages.
    uses_neighbors: ClassVar[bool] = True  # Whether it assumes that adjacent entries are related.
    is_trained: ClassVar[bool] = False  # Whether `fill` uses a model of whole training samples.
    is_baseline: ClassVar[bool] = False  # Whether its weight is 1 if no stage precedes it.
    is_exclusive: ClassVar[bool] = False  # Whether it runs alone and unvalidated if it applies.

    context: StageContext
    option: Any = None

    @classmethod
    def fit_model(cls, summary: "TrainingSummary", exclude_holdout: bool) -> Any:
        """Return the stage's entry of `StageContext.models` as arrays and tuples, or None."""
        return None

    @classmethod
    def list_options(cls, context: StageContext) -> Sequence[Any]:
        """Return the variants among which validation selects; none if the stage does not apply."""
        return [None]

    @property
    def halo(self) -> int | Sequence[int]:
        """The margin of pixels around missing entries that `fill` needs, in all or per axis."""
        return 0

    @property
    def can_extrapolate(self) -> bool:
        """Whether it runs if the hold-out error is biased."""
        return False

    @property
    def can_wrap(self) -> bool:
        """Whether a circular sample may be extended around its edges, which shifts indices."""
        return self.uses_neighbors

    @property
    def min_gain(self) -> float:
        """The fraction of the absolute error that a stage with no default weight must remove."""
        return 0.01

    @property
    def min_weight(self) -> float:
        """The weight that it keeps whatever its hold-out error."""
        return 0.0

    def fill(self, stack: MaskedStack, estimate: np.ndarray, n_jobs: int | None) -> np.ndarray:
        """Return a standardized estimate of `stack`, given the `estimate` of the earlier stages."""
        raise NotImplementedError
