"""Reading `X` for a convolutional estimator, and checking it against the fitted attributes."""

from collections.abc import Sized
from typing import Any, ClassVar

from sklearn.utils.validation import check_is_fitted, validate_data

from sktcsc._csc.backends.cpu.backend import CpuBackend
from sktcsc._csc.backends.dispatch import load_backend
from sktcsc._csc.parameters import CSCParameters
from sktcsc._csc.structure import choose_structure, match_structure
from sktcsc._inputs.arrays import to_float_array
from sktcsc._inputs.samples import Samples
from sktcsc._utils.checks import is_auto
from sktcsc._utils.devices import get_array_device


class SampleReadingMixin(CSCParameters):
    _KNOTS_PER_ATOM: ClassVar[int] = 1  # Of an "auto" background, along each axis.
    _HAS_TARGET_PER_SAMPLE: ClassVar[bool] = True  # If False, `y` may label time steps instead.

    components_: Any

    def _read_training_samples(self, X: Any, y: Any = None) -> Samples:
        """Read the samples of a new fit, and store the sizes that they determine."""
        has_target_per_row = isinstance(y, Sized) and getattr(X, "shape", ())[:-1] == (len(y),)
        samples = self._create_samples(
            X,
            has_target=y is not None,
            has_sample_rows=self._HAS_TARGET_PER_SAMPLE and has_target_per_row,
        )
        self.n_components_, self.atom_shape_, self.n_channels_ = choose_structure(
            samples, self.n_components, self.atom_shape, self.dict_init, self.channel_axis
        )
        self._assign_axes(samples)
        self.channel_names_ = samples.channel_names if samples.has_named_channels else None
        if samples.is_table or (samples.has_columns and self.channel_names_):
            validate_data(self, X, skip_check_array=True)
        self.solver_ = self._build_solver().name
        device = self._resolve_device(samples)
        backend = load_backend(device, is_required=not is_auto(self.device))
        self.device_ = "cpu" if backend == CpuBackend() else device
        self.channel_axis_ = samples.axes.channel_axis
        self.background_ = self._resolve_knot_spacing()
        self.sample_shape_ = samples.shapes[0] if len(set(samples.shapes)) == 1 else None
        return samples

    def _read_samples(self, X: Any) -> Samples:
        """Read samples for the fitted atoms."""
        check_is_fitted(self)
        # The fit determined whether a bare table is one series or has one sample per row.
        fitted_names = self.channel_names_
        has_sample_rows = hasattr(self, "n_features_in_") and not fitted_names
        samples = self._create_samples(
            X, fitted_channel_names=fitted_names, has_sample_rows=has_sample_rows
        )
        names = samples.channel_names
        if names and fitted_names and names != fitted_names:
            raise ValueError(
                f"The columns are {names}, but fit saw {fitted_names}. They need the same names, "
                "in the same order."
            )
        is_named_series = samples.has_columns and hasattr(self, "feature_names_in_")
        if (has_sample_rows and samples.is_table) or is_named_series:
            validate_data(self, X, skip_check_array=True, reset=False)
        # Atoms on the host, as after unpickling, serve every library.
        if get_array_device(self.components_) not in (None, samples.device):
            raise ValueError(
                f"{type(self).__name__}.transform() and the other methods must use the same "
                "namespace and device as fit() did. Move X, or fit again."
            )
        self._assign_axes(samples)
        return samples

    def _create_samples(self, X: Any, **options: Any) -> Samples:
        self._check_parameters()
        [marker] = to_float_array([self.missing_values], "missing_values")
        return Samples(X, self.sample_shape, float(marker), self.channel_axis, **options)

    def _assign_axes(self, samples: Samples) -> None:
        # Atoms of an automatic shape may be larger than a small sample.
        is_user_specified = not is_auto(self.atom_shape) or self.dict_init is not None
        must_fit = is_user_specified or self.boundary == "circular"
        samples.axes = match_structure(samples, self.atom_shape_, self.n_channels_, must_fit)

    def _resolve_device(self, samples: Samples) -> str:
        if not is_auto(self.device):
            return self.device
        return "cpu" if samples.cuda_index is None else f"cuda:{samples.cuda_index}"

    def _resolve_knot_spacing(self) -> tuple[float, ...] | None:
        if self.background is None:
            return None
        if is_auto(self.background):
            return tuple(max(width, 4) / self._KNOTS_PER_ATOM for width in self.atom_shape_)
        return (float(self.background),) * len(self.atom_shape_)
