"""Coding and learning across shapes, sizes and options, compared with SPORCO."""

from functools import partial
from typing import NamedTuple

import numpy as np
import sporco_peer
from common import (
    apply_high_pass,
    call_cached,
    compute_dictionary_objective,
    compute_optimal_objective,
    learn_atoms,
    make_coder,
    make_random_atoms,
    measure_cpu_seconds,
    measure_traced_megabytes,
    report_metric,
    time_coding,
    time_learning,
)
from scipy.fft import next_fast_len
from scipy.signal import lfilter
from scipy.stats import gmean
from skimage import data
from sklearn.datasets import load_digits, load_sample_image
from tensorly.datasets import load_indian_pines

GREY = ["brick", "camera", "coins", "grass", "gravel", "moon", "page"]
COLOUR = ["astronaut", "chelsea", "coffee", "hubble_deep_field", "immunohistochemistry", "rocket"]
# For each kind of data: sources, stack shapes that suit FFTs, atom widths and atom counts.
CELL_CHOICES = [
    (["ringing"], [(1, 2**13, 1), (1, 2**15, 1), (100, 256, 1)], [16, 32, 128], [8, 16]),
    (["ringing"], [(1, 2**12, 4), (1, 2**13, 8), (20, 500, 3)], [16, 32, 64], [8, 16, 32]),
    (GREY, [(1, 64, 64, 1), (1, 128, 128, 1), (4, 48, 48, 1)], [4, 5, 8, 12, 16], [8, 16, 32, 64]),
    (GREY, [(1, 96, 160, 1), (50, 16, 16, 1)], [3, 5, 8], [8, 16, 32]),
    (COLOUR, [(1, 32, 32, 3), (1, 64, 64, 3), (1, 96, 96, 3)], [5, 6, 8, 12], [16, 32, 64, 128]),
    (COLOUR, [(1, 80, 120, 3), (8, 32, 32, 3)], [5, 8, 11], [16, 32, 64]),
    (COLOUR, [(1, 12, 32, 32, 3), (1, 8, 40, 40, 3)], [3, 5], [16, 32]),
    (["pines"], [(1, 32, 32, 200), (1, 48, 48, 30)], [3, 5, 7], [8, 16, 32]),
]


class Cell(NamedTuple):
    source: str
    shape: tuple  # Of the stack.
    width: int
    n_atoms: int
    alpha_fraction: float = 0.1  # Of alpha_max.
    option: str = ""
    seed: int = 0

    @property
    def atom_shape(self):
        return (self.width,) * (len(self.shape) - 2)

    def __str__(self):
        source = f"{self.source[:9]} {'x'.join(map(str, self.shape))}"
        return (
            f"{source}, {self.n_atoms} of {self.width}, {self.alpha_fraction} {self.option}".ljust(
                52
            )
        )


# Over 5 % of these codes are not zero. The solver has been tuned to them.
DENSE = [
    Cell("ringing", (1, 2**14, 1), 16, 8, 0.002),
    Cell("digits", (1797, 8, 8, 1), 4, 8),
    Cell("gravel", (1, 128, 128, 1), 3, 4),
    Cell("gravel", (1, 128, 128, 1), 3, 4, 0.005),
    Cell("china", (1, 96, 96, 3), 6, 32, 0.001),
]
LEARNING = [
    Cell("ringing", (1, 2**14, 1), 32, 8),
    Cell("digits", (1797, 8, 8, 1), 4, 8),
    Cell("gravel", (1, 128, 128, 1), 8, 32),
    Cell("china", (1, 96, 96, 3), 16, 16),
    Cell("china", (1, 12, 32, 32, 3), 3, 16),
    Cell("pines", (1, 32, 32, 200), 3, 8, 0.01),  # At 0.1, random atoms would start with no codes.
]


def draw_cells(seed, rounds=3):
    """Cells of each kind in turn, at 0.005 to 0.5 of the largest useful alpha."""
    rng = np.random.default_rng(seed)
    for choices in CELL_CHOICES * rounds:
        selected = (values[rng.integers(len(values))] for values in choices)
        alpha_fraction = float(f"{0.005 * 100 ** rng.random():.2g}")
        option = rng.choice(["", "masked", "open", "positive"], p=[0.7, 0.1, 0.1, 0.1])
        yield Cell(*selected, alpha_fraction, str(option), int(rng.integers(1000)))


def make_resonator_signals(shape, rng):
    """Filter sparse impulses by five resonators, mix them into the channels, and add noise."""
    impulses = rng.normal(size=(5, *shape[:-1])) * (rng.random((5, *shape[:-1])) < 0.004)
    poles = [[1, -1.94 * np.cos(angle), 0.94] for angle in (0.1, 0.25, 0.5, 0.9, 1.6)]
    sources = np.stack([lfilter([1], pole, train) for pole, train in zip(poles, impulses)], axis=-1)
    return sources @ rng.normal(size=(5, shape[-1])) + 0.1 * rng.normal(size=shape)


def generate_crops(source, shape, rng):
    """Yield high-pass filtered crops of an image. The frames of a video pan across it."""
    if source == "china":
        image = load_sample_image("china.jpg")[120:220, 130:230]
    else:
        image = load_indian_pines().tensor if source == "pines" else getattr(data, source)()
    image = np.atleast_3d(image)[..., : shape[-1]]
    *frames, height, width, _ = shape[1:]
    for _ in range(shape[0]):
        top, left = rng.integers(np.subtract(image.shape[:2], (height + sum(frames), width)))
        clip = [image[top + t :, left:][:height, :width] for t in range(max(frames, default=1))]
        yield apply_high_pass(clip if frames else clip[0])


def build_problem(cell):
    """Return the samples, atoms learned from them, and the parameters of the coder."""
    rng = np.random.default_rng(cell.seed)
    parameters = {"positive": cell.option == "positive"}
    if cell.source == "digits":
        X = load_digits().images[..., None] - 5
    elif cell.source == "ringing":
        X = make_resonator_signals(cell.shape, rng)
    else:
        X = np.array(list(generate_crops(cell.source, cell.shape, rng)))
    X = (X / X.std()).astype(np.float32)
    atoms = learn_atoms(X, cell.n_atoms, cell.atom_shape, max_iter=10, **parameters)
    parameters["alpha"] = cell.alpha_fraction * make_coder(atoms, X, 1.0, **parameters).alpha_max(X)
    if cell.option == "masked":
        X[rng.random(X.shape) < 0.5] = np.nan
    elif cell.option == "open":
        parameters["boundary"] = "open"
    return X, atoms, parameters


def get_reported_objective(model, X):
    """Sum the objectives from `encode`. `common.Objective` supports only the paper's model."""
    return sum(encoding.objective for encoding in model.encode(X))


def time_sporco(cell, X, atoms, parameters, optimum):
    if cell.option == "open":  # Equivalent to a circular problem with a masked margin.
        margins = [(next_fast_len(n + cell.width - 1, True) - n, 0) for n in cell.shape[1:-1]]
        X = np.pad(X, [(0, 0), *margins, (0, 0)], constant_values=np.nan)
    problem = (atoms, X, parameters["alpha"])
    positive = parameters["positive"]
    run = call_cached(sporco_peer.tune_coder, *problem, optimum, positive)
    return sporco_peer.time_coding(*problem, *run, positive)


def compare_coders(cells):
    """Print milliseconds to 1e-3 of the optimum and with the defaults; return the speed-ups."""
    print(f"{'':52} non-zero    MB   SPORCO   sktcsc   ratio  default   ratio   error")
    rows = []
    for cell in cells:
        X, atoms, parameters = call_cached(build_problem, cell)
        optimum = call_cached(
            compute_optimal_objective, atoms, X, objective=get_reported_objective, **parameters
        )
        sporco_seconds = time_sporco(cell, X, atoms, parameters, optimum)
        sktcsc_seconds = time_coding(
            make_coder(atoms, X, **parameters), X, 1.001 * optimum, get_reported_objective
        )
        model = make_coder(atoms, X, **parameters)
        default = measure_cpu_seconds(model.encode, X)
        codes = [encoding.coefficients for encoding in model.encode(X)]
        density = np.mean([maps.nnz / np.prod(maps.shape) for maps in codes])
        print(
            f"{cell} {density:8.2%}{measure_traced_megabytes(model.encode, X):6.1f}"
            f"{1e3 * sporco_seconds:9.0f}"
            f"{1e3 * sktcsc_seconds:9.1f}{sporco_seconds / sktcsc_seconds:8.1f}"
            f"{1e3 * default:9.1f}{sporco_seconds / default:8.1f}"
            f"{get_reported_objective(model, X) / optimum - 1:8.0e}",
            flush=True,
        )
        rows.append((sporco_seconds / sktcsc_seconds, sporco_seconds / default))
    return np.transpose(rows)


def run_coding(args):
    speed_ups, default_speed_ups = compare_coders(draw_cells(args.seed))
    report_metric("times faster, worst cell", speed_ups.min(), ">= 2")
    report_metric("geometric mean", gmean(speed_ups))
    report_metric("geometric mean with the default stop", gmean(default_speed_ups), ">= 40")


def run_dense(args):
    report_metric("times faster, worst cell", compare_coders(DENSE)[1].min(), ">= 2")


def tune_learner(initial_atoms, X, alpha):
    """Return SPORCO's lowest objective in 30 iterations over six settings, and those settings."""
    rho = 4 * alpha**0.7
    energy = float((X**2).sum()) / len(initial_atoms)
    grid = [("cns", rho, factor * energy / len(X)) for factor in (0.03, 0.3, 3)]
    grid += [("pgm", rho, factor * energy) for factor in (1.5, 5, 15)]
    learn = partial(sporco_peer.learn_atoms, initial_atoms, X, alpha, 30)
    return min(
        (compute_dictionary_objective(X, alpha, learn(*settings)), settings) for settings in grid
    )


def run_learning(args):
    print(f"{'':52}  SPORCO ms sktcsc ms  times faster")
    speed_ups = []
    for cell in LEARNING:
        X, _, parameters = call_cached(build_problem, cell)
        alpha = parameters["alpha"]
        initial_atoms = make_random_atoms(cell.n_atoms, cell.atom_shape, X.shape[-1])
        target_objective, settings = call_cached(tune_learner, initial_atoms, X, alpha)
        sporco_seconds = sporco_peer.time_learning(initial_atoms, X, alpha, 30, *settings)
        sktcsc_seconds = time_learning(
            initial_atoms,
            X,
            target_objective,
            partial(compute_dictionary_objective, X, alpha),
            alpha=alpha,
        )
        print(
            f"{cell} {1e3 * sporco_seconds:10.0f} {1e3 * sktcsc_seconds:9.0f} "
            f"{sporco_seconds / sktcsc_seconds:13.1f}",
            flush=True,
        )
        speed_ups.append(sporco_seconds / sktcsc_seconds)
    report_metric("times faster, worst cell", min(speed_ups), ">= 3")
    report_metric("geometric mean", gmean(speed_ups), ">= 30")
