"""The inpainter's parameters, their validation, and the sparse models that they define."""

import math
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sktcsc._csc.base import BaseTensorCSC
from sktcsc._csc.initialization import compute_common_scale
from sktcsc._csc.model import DetrendedStack, Model
from sktcsc._inpainting.gap_limit import parse_max_gap
from sktcsc._inpainting.outputs import broadcast_limit
from sktcsc._inputs.samples import Samples
from sktcsc._utils.checks import check_flag, check_number, is_auto

# Relative to the norm of a typical patch; tuned on photos. Sparser codes give cleaner atoms.
_LEARNING_ALPHA = 0.15
_FILLING_ALPHA = 0.008
# Below these gaps, further iterations change the codes but hardly the fill.
_AUTO_ALPHA_DUALITY_GAP = 0.5
_REFINED_DUALITY_GAP = 0.1


@dataclass(repr=False, eq=False, kw_only=True)
class InpainterParameters(BaseTensorCSC):
    """The fields are the parameters, which `TensorCSCInpainter` documents."""

    _KNOTS_PER_ATOM = 2  # No feature matrix has to hold the background, so it can be finer.
    _HAS_TARGET_PER_SAMPLE = False

    max_iter: int = 5
    refine: bool = True
    max_gap: Any = None
    min_value: Any = -math.inf
    max_value: Any = math.inf
    add_indicator: bool = False
    keep_empty_features: bool = False
    denoise: bool | float = False

    def _check_parameters(self) -> None:
        super()._check_parameters()
        for name in "refine", "add_indicator", "keep_empty_features":
            check_flag(name, getattr(self, name))
        if not isinstance(self.denoise, bool | np.bool_):
            check_number("denoise, if not True or False,", self.denoise)
        parse_max_gap(self.max_gap)

    def _check_output_parameters(
        self, samples: Samples, is_plain_table: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Raise if a parameter does not suit `samples`. Return `min_value` and `max_value`."""
        if self.max_gap is not None and is_plain_table:
            raise ValueError(
                "max_gap applies along time, but X is a plain table without a time axis. Give it a "
                "time index, or pass [table] if its rows are consecutive times."
            )
        if self.denoise and is_plain_table:
            warnings.warn(
                f"denoise={self.denoise!r} has no effect, since X is a plain table of separate "
                "measurements. Pass [table] if its rows are consecutive times, or list(X) if each "
                "row is a signal.",
                stacklevel=2,
            )
        if gap_limit := parse_max_gap(self.max_gap):
            gap_limit.check_time_axis(samples.get_time_axis(0), len(self.atom_shape_))
        names = list(self.channel_names_ or getattr(self, "feature_names_in_", []))
        lower = broadcast_limit("min_value", self.min_value, samples, self.n_channels_, names)
        upper = broadcast_limit("max_value", self.max_value, samples, self.n_channels_, names)
        if not (lower < upper).all():
            raise ValueError(
                f"min_value={self.min_value!r} must be less than max_value={self.max_value!r}."
            )
        return lower, upper

    def _requires_sparse(self) -> bool:
        """Whether a parameter is given that affects only the sparse solution."""
        has_penalty = not is_auto(self.alpha) or self.tube_alpha > 0
        return has_penalty or not is_auto(self.rho) or self.rho_schedule is not None

    def _estimate_alpha(self, stacks: list[DetrendedStack]) -> float:
        return _FILLING_ALPHA * math.sqrt(self._get_atom_size()) * compute_common_scale(stacks)

    def _get_atom_size(self) -> int:
        return math.prod(self.atom_shape_) * self.n_channels_

    def _build_learning_model(self, samples: Samples) -> Model:
        return self._build_relative_model(samples, _LEARNING_ALPHA)

    def _build_filling_model(self, samples: Samples) -> Model:
        return self._build_relative_model(samples, _FILLING_ALPHA)

    def _build_relative_model(self, samples: Samples, relative_alpha: float) -> Model:
        """Return the model in which an "auto" alpha is `relative_alpha` of a patch's norm."""
        model = self._build_model(samples)
        if is_auto(self.alpha):
            alpha = relative_alpha * math.sqrt(self._get_atom_size())
            model = replace(model, alpha=alpha, is_alpha_relative=True)
        if is_auto(self.code_tol) and (is_auto(self.alpha) or self.refine):
            tolerance = _AUTO_ALPHA_DUALITY_GAP if is_auto(self.alpha) else _REFINED_DUALITY_GAP
            model = replace(model, stopping=replace(model.stopping, tol=tolerance))
        return model
