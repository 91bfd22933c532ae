"""Generators of synthetic data with a known ground truth."""

import math

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.random import sample_without_replacement

from sktcsc._csc.atoms import normalize_atoms
from sktcsc._csc.layout import Layout
from sktcsc._csc.model import decode_stack
from sktcsc._inputs.axes import parse_shape
from sktcsc._one_bit.entries import check_shape
from sktcsc._one_bit.links import LINKS
from sktcsc._utils.checks import check_choice, check_flag, check_memory, check_number
from sktcsc.tensor import t_product

__all__ = ["make_convolutional_data", "make_one_bit_tensor"]


def make_convolutional_data(
    n_samples: int = 10,
    shape: tuple[int, ...] = (32, 32),
    *,
    n_components: int = 4,
    atom_shape: tuple[int, ...] = (6, 6),
    n_channels: int = 3,
    density: float = 0.004,
    noise: float = 0.0,
    positive: bool = False,
    random_state: int | np.random.RandomState | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Generate samples from random atoms and sparse codes. Atoms may overlap and cross the edges.

    Parameters
    ----------
    n_samples : int, default=10
        The number of samples.
    shape : tuple of int, default=(32, 32)
        The size of a sample along each convolution axis.
    n_components : int, default=4
        The number of atoms. They are Gaussian noise, scaled to unit norm.
    atom_shape : tuple of int, default=(6, 6)
        The size of an atom along each convolution axis.
    n_channels : int, default=3
        The number of channels.
    density : float, default=0.004
        The probability that a code is non-zero. Non-zero codes are standard normal.
    noise : float, default=0.0
        The standard deviation of Gaussian noise added to each entry.
    positive : bool, default=False
        Whether to use the absolute values of the codes.
    random_state : int, RandomState instance or None, default=None
        Seeds the atoms, then the codes, then the noise.

    Returns
    -------
    X : ndarray of shape `(n_samples, *shape, n_channels)`
        The samples.
    atoms : ndarray of shape `(n_components, *atom_shape, n_channels)`
        The planted atoms.

    Examples
    --------
    >>> from sktcsc.datasets import make_convolutional_data
    >>> X, atoms = make_convolutional_data(5, (200,), atom_shape=(16,), n_channels=2)
    >>> X.shape, atoms.shape
    ((5, 200, 2), (4, 16, 2))
    """
    shape = parse_shape("shape", shape)
    atom_shape = parse_shape("atom_shape", atom_shape)
    check_number("n_samples", n_samples, integer=True, positive=True)
    check_number("n_components", n_components, integer=True, positive=True)
    check_number("n_channels", n_channels, integer=True, positive=True)
    check_number("density", density)
    check_number("noise", noise)
    check_flag("positive", positive)
    if len(shape) != len(atom_shape):
        raise ValueError(f"shape={shape} and atom_shape={atom_shape} must have the same length.")
    if density > 1:
        raise ValueError(f"density must be at most 1; got {density}.")
    check_memory(
        32 * n_samples * math.prod(shape) * n_channels,
        "The generated data",
        "Reduce n_samples or shape.",
    )

    rng = check_random_state(random_state)
    atoms = normalize_atoms(rng.normal(size=(n_components, *atom_shape, n_channels)))
    layout = Layout(n_samples, shape, n_channels, atom_shape, circular=False)
    maps_shape = (n_samples, n_components, *layout.grid_shape)
    code_count = rng.binomial(math.prod(maps_shape), density)
    flat_indices = sample_without_replacement(math.prod(maps_shape), code_count, random_state=rng)
    sample_indices, *coordinates = np.unravel_index(flat_indices, maps_shape)
    values = rng.normal(size=code_count)
    codes = layout.build_codes(sample_indices, coordinates, abs(values) if positive else values)
    X = decode_stack(layout, atoms, codes, None, None)
    return X + noise * rng.normal(size=X.shape), atoms


def make_one_bit_tensor(
    shape: tuple[int, ...] = (50, 50, 10),
    n_observations: int = 10_000,
    *,
    rank: int = 2,
    signal_scale: float = 2.5,
    link: str = "logistic",
    noise_scale: float = 1.0,
    skew: float = 0.0,
    random_state: int | np.random.RandomState | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draw yes/no observations, with replacement, from a tensor of low tubal rank.

    The tensor is the t-product of two Gaussian factors. An observation of a cell is 1 with
    probability ``f(logits[cell] / noise_scale)``, where f is the link.

    Parameters
    ----------
    shape : tuple of int, default=(50, 50, 10)
        Two or more sizes.
    n_observations : int, default=10_000
        The number of cells to draw.
    rank : int, default=2
        The tubal rank under the DFT.
    signal_scale : float, default=2.5
        The root mean square of the logits.
    link : {"logistic", "probit"}, default="logistic"
        The distribution function of the noise.
    noise_scale : float, default=1.0
        The scale of the noise.
    skew : float, default=0.0
        On each axis, index i is drawn with probability proportional to ``(i + 1) ** -skew``.
        0 is uniform sampling, and 1 is Zipf's law.
    random_state : int, RandomState instance or None, default=None
        Seeds the tensor, which does not depend on the sampling, and then the observations.

    Returns
    -------
    X : ndarray of shape (n_observations, len(shape))
        The cell of each observation, as one index per axis.
    y : ndarray of shape (n_observations,)
        Its class, 0 or 1.
    logits : ndarray of shape `shape`
        The planted tensor.

    Examples
    --------
    >>> from sktcsc.datasets import make_one_bit_tensor
    >>> from sktcsc.tensor import tubal_rank
    >>> X, y, logits = make_one_bit_tensor((20, 30, 5), 1000, rank=3, skew=0.5, random_state=0)
    >>> X.shape, tubal_rank(logits)
    ((1000, 3), 3)
    """
    shape = check_shape(shape)
    n_rows, n_columns, *tube_shape = shape
    check_number("n_observations", n_observations, integer=True, positive=True)
    check_number("rank", rank, integer=True, positive=True)
    check_number("signal_scale", signal_scale)
    check_number("noise_scale", noise_scale, positive=True)
    check_number("skew", skew)
    check_choice("link", link, LINKS)
    if rank > min(n_rows, n_columns):
        raise ValueError(
            f"rank can be at most {min(n_rows, n_columns)} for shape={shape}; got {rank}."
        )
    check_memory(32 * math.prod(shape), f"A planted tensor of shape {shape}", "Reduce shape.")

    rng = check_random_state(random_state)
    left = rng.normal(size=(n_rows, rank, *tube_shape))
    right = rng.normal(size=(rank, n_columns, *tube_shape))
    logits = t_product(left, right)
    logits *= signal_scale / np.sqrt(np.mean(logits**2))
    axis_weights = (np.arange(1.0, size + 1) ** -skew for size in shape)
    X = np.column_stack(
        [
            rng.choice(len(weights), n_observations, p=weights / weights.sum())
            for weights in axis_weights
        ]
    )
    probabilities = LINKS[link].probability(logits[tuple(X.T)] / noise_scale)
    return X, (rng.uniform(size=n_observations) < probabilities).astype(int), logits
