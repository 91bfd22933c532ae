"""A fitted model as plain arrays: its logits, and the coordinates of its labels."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np

from sktcsc._one_bit.entries import Axes, Basis, Rows, group_rows
from sktcsc._one_bit.links import LINKS, Link
from sktcsc._one_bit.terms.effects import Effect
from sktcsc._one_bit.terms.layout import TermLayout
from sktcsc._one_bit.terms.low_rank import LowRank, wrap_tensor
from sktcsc._one_bit.terms.self_regression import SelfRegression
from sktcsc._one_bit.terms.symmetry import get_mirrored_tensor_axes, stack_orientations

ROWS_PER_BATCH = 2**18
_MAX_AVERAGED_LABELS = 512  # The probability of an unknown label is a mean over this many at most.


@dataclass(frozen=True)
class FittedModel:
    """Each field is the estimator's attribute of that name, with an underscore after or before."""

    intercept: float
    offsets: list[np.ndarray]
    joint_offsets: dict[Axes, tuple[np.ndarray, np.ndarray]]
    smooth_effects: dict[tuple[Axes, Basis], tuple[np.ndarray, np.ndarray]]
    pair_terms: dict[Axes, Any]
    low_rank: Any
    matrix_axes: Axes
    tube_axes: Axes
    tube_shape: tuple[int, ...]
    tube_combinations: np.ndarray | None
    symmetry: str | None
    symmetric_axes: tuple[int, int] | None
    self_regressions: list[dict[str, Any]]
    calibration_curve: np.ndarray | None
    update_state: dict[str, Any]
    link: str
    noise_scale: float
    max_abs: float | None
    averages_probabilities: bool  # False for models of formats 1 and 2, which average the terms.

    @classmethod
    def from_attributes(cls, attributes: Mapping[str, Any]) -> Self:
        names = [field.name for field in fields(cls)]
        return cls(*(attributes.get(f"{name}_", attributes.get(f"_{name}")) for name in names))

    @property
    def link_function(self) -> Link:
        return LINKS[self.link]

    @property
    def tensor_layout(self) -> TermLayout:
        axes = self.matrix_axes + self.tube_axes
        if self.symmetry == "directed":
            axes = get_mirrored_tensor_axes(len(self.offsets), self.tube_axes)
        return TermLayout(axes, self.tube_shape, self.tube_combinations)

    @cached_property
    def terms(self) -> list[tuple[TermLayout, LowRank]]:
        """The tensor, and then the pair terms."""
        pairs = [(TermLayout(axes), wrap_tensor(term)) for axes, term in self.pair_terms.items()]
        return [(self.tensor_layout, wrap_tensor(self.low_rank)), *pairs]

    @cached_property
    def effects(self) -> list[Effect]:
        """The joint offsets, and then the smooth effects."""
        joint = [Effect(axes, (), *arrays) for axes, arrays in self.joint_offsets.items()]
        return joint + [Effect(*key, *arrays) for key, arrays in self.smooth_effects.items()]

    def find_active_axes(self) -> set[int]:
        """Return the axes on whose labels the logits depend."""
        axes = {axis for axis, offsets in enumerate(self.offsets) if offsets.any()}
        axes.update(*(effect.axes for effect in self.effects))
        axes.update(*(layout.axes for layout, tensor in self.terms if not tensor.is_zero))
        if self.self_regressions:
            axes.update(self.matrix_axes, self.tube_axes)
        axes.update(self.symmetric_axes or ())
        return {axis for axis in axes if axis < len(self.offsets)}

    def append_mirrored_axes[T](self, per_axis: list[T], direction: T) -> list[T]:
        """Extend a list over the axes to the three axes of `get_mirrored_tensor_axes`."""
        return [*per_axis, *(per_axis[axis] for axis in self.matrix_axes), direction]

    def orient_rows(self, rows: Rows) -> Rows:
        """Return `rows` once for each orientation of the symmetric axes."""
        if not self.symmetry:
            return rows
        indices = stack_orientations(rows.indices, self.symmetric_axes, self.symmetry)
        return Rows(indices, {axis: np.tile(values, 2) for axis, values in rows.quantiles.items()})

    def compute_probabilities(self, rows: Rows) -> np.ndarray:
        """Return the probability of the positive class."""
        return self.link_function.probability(self.compute_logits(rows) / self.noise_scale)

    def compute_logits(self, rows: Rows) -> np.ndarray:
        """Return the logits in the user's units. An index of -1 stands for an unknown label."""
        batches = iterate_batches(rows.indices.shape[1], ROWS_PER_BATCH)
        if not (self.averages_probabilities and rows.indices.min() < 0):
            scores = [self.compute_scores(rows.take(batch)) for batch in batches]
            return self._calibrate(np.concatenate(scores))

        active_axes = sorted(self.find_active_axes())
        is_unknown = rows.indices[active_axes] < 0
        rows = rows._replace(indices=rows.indices.clip(0))
        is_known = ~is_unknown.any(axis=0)
        logits = np.empty(len(is_known))
        if is_known.any():
            logits[is_known] = self.compute_logits(rows.take(is_known))
        if len(remaining := np.flatnonzero(~is_known)):
            flags = is_unknown[:, remaining].astype(np.int32)
            patterns = group_rows(flags, [2] * len(flags), tuple(range(len(flags))))
            for number, pattern in enumerate(patterns.labels.T):
                members = remaining[patterns.index == number]
                unknown_axes = np.compress(pattern, active_axes).tolist()
                logits[members] = self._average_over_unknown_labels(
                    rows.take(members), unknown_axes
                )
        return logits

    def compute_scores(
        self, rows: Rows, axes: Collection[int] = (), depends_on_axes: bool = False
    ) -> np.ndarray:
        """Return `sum_oriented_terms`, averaged over the orientations of each row."""
        scores = self.sum_oriented_terms(self.orient_rows(rows), axes, depends_on_axes)
        return scores.reshape(2, -1).mean(axis=0) if self.symmetry else scores

    def sum_oriented_terms(
        self, rows: Rows, axes: Collection[int] = (), depends_on_axes: bool = False
    ) -> np.ndarray:
        """Sum the terms that depend on any of `axes`, or on none, as `depends_on_axes` says."""

        def is_selected(term_axes: Axes) -> bool:
            return any(axis in axes for axis in term_axes) == depends_on_axes

        scores = np.zeros(rows.indices.shape[1])
        for number, (layout, tensor) in enumerate(self.terms):
            if is_selected(layout.axes if number else self.matrix_axes + self.tube_axes):
                scores += layout.evaluate(tensor, rows.indices)
        scores *= self.noise_scale
        if self.max_abs is not None:  # Rounding may have crossed the bound.
            scores.clip(-self.max_abs, self.max_abs, out=scores)
        if self.self_regressions and is_selected(self.matrix_axes + self.tube_axes):
            cells = self.tensor_layout.locate_cells(rows.indices)
            if self.update_state["order"][:2] != self.matrix_axes:  # They were fitted transposed.
                cells = cells[[1, 0, 2]]
            for state in self.self_regressions:
                scores += self.noise_scale * SelfRegression(**state).evaluate(cells)
        for axis, offsets in enumerate(self.offsets):
            if is_selected((axis,)):
                scores += np.append(offsets, 0)[rows.indices[axis]]
        for effect in self.effects:
            if is_selected(effect.axes):
                scores += effect.evaluate(rows)
        return scores + self.intercept * is_selected(())

    def compute_embeddings(self, axis: int) -> np.ndarray:
        """Return principal coordinates of the labels of `axis`, from its low-rank terms."""
        size = len(self.offsets[axis])
        blocks = []
        for layout, tensor in self.terms:
            axes = layout.axes
            if axes[0] >= len(self.offsets):  # The mirrored tensor holds the shared labels.
                axes = self.matrix_axes + axes[2:]
            if axis in axes[:2]:
                blocks.append(tensor.compute_coordinates(axes.index(axis)))
            elif axis in axes:
                labels = layout.list_tube_labels()[axes.index(axis) - 2]
                along_tube = tensor.compute_coordinates(2)
                blocks.append(np.zeros((size, along_tube.shape[1])))
                np.add.at(blocks[-1], labels, along_tube / np.bincount(labels)[labels, None])
        u, values, _ = np.linalg.svd(np.hstack([np.zeros((size, 1)), *blocks]), full_matrices=False)
        signs = np.sign(u[np.abs(u).argmax(axis=0), range(len(values))])
        return self.noise_scale * (u * signs * values)[:, values > 1e-4 * values[0]]

    def _calibrate(self, scores: np.ndarray) -> np.ndarray:
        if self.calibration_curve is None:
            return scores
        return np.interp(scores, *self.calibration_curve)

    def _average_over_unknown_labels(self, rows: Rows, unknown_axes: list[int]) -> np.ndarray:
        """Return the logit of each row's mean probability over the labels of `unknown_axes`."""
        samples = self._sample_labels(unknown_axes)
        n_samples = samples.shape[1]
        # A symmetry swaps its two axes, so the terms on either depend on both.
        varying_axes = set(unknown_axes)
        if varying_axes.intersection(self.symmetric_axes or ()):
            varying_axes.update(self.symmetric_axes or ())
        rows, inverse = _find_unique_rows(rows)
        logits = []
        for batch in iterate_batches(rows.indices.shape[1], ROWS_PER_BATCH // n_samples):
            batch_rows = rows.take(batch)
            n_rows = batch_rows.indices.shape[1]
            copies = batch_rows.take(np.arange(n_rows).repeat(n_samples))
            copies.indices[unknown_axes] = np.tile(samples, n_rows)
            scores = self.compute_scores(copies, varying_axes, True).reshape(n_rows, n_samples)
            scores += self.compute_scores(batch_rows, varying_axes, False)[:, None]
            logits.append(self.link_function.average(self._calibrate(scores) / self.noise_scale))
        return self.noise_scale * np.concatenate(logits)[inverse]

    def _sample_labels(self, axes: list[int]) -> np.ndarray:
        """Return all combinations of labels on `axes`, or a sample stratified by their offsets."""
        sizes = [len(self.offsets[axis]) for axis in axes]
        if math.prod(sizes) <= _MAX_AVERAGED_LABELS:
            return np.indices(sizes).reshape(len(axes), -1)
        rng = np.random.default_rng(0)
        strata = (np.arange(_MAX_AVERAGED_LABELS) + 0.5) / _MAX_AVERAGED_LABELS
        samples = [
            np.argsort(self.offsets[axis], kind="stable")[(strata * size).astype(int)]
            for axis, size in zip(axes, sizes)
        ]
        return np.array([samples[0], *map(rng.permutation, samples[1:])])


def iterate_batches(length: int, batch_size: int) -> Iterator[slice]:
    batch_size = max(batch_size, 1)
    return (slice(start, start + batch_size) for start in range(0, length, batch_size))


def _find_unique_rows(rows: Rows) -> tuple[Rows, np.ndarray]:
    """Return the distinct rows, and each row's index among them."""
    levels = [np.unique(values, return_inverse=True)[1] for values in rows.quantiles.values()]
    keys = np.vstack([rows.indices, *levels])
    grouping = group_rows(keys, (keys.max(axis=1) + 1).tolist(), tuple(range(len(keys))))
    return rows.take(grouping.find_representatives()), grouping.index
