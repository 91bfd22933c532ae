"""Streaming from disk, one very large photo, and two workers.

    python scale.py [SECTION ...]

The images are crops of scikit-image's photos; the large photo is a mosaic of them.
"""

import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import sporco_peer
from common import (
    PAPER_MODEL,
    apply_high_pass,
    call_in_new_process,
    compute_dictionary_objective,
    main,
    make_random_atoms,
    measure_time_and_memory,
    report_metric,
    time_call,
)
from skimage import data

from sktcsc import TensorCSCDictionaryLearning, TensorCSCInpainter, mask_missing

IMAGE_LOADERS = (data.astronaut, data.coffee, data.chelsea, data.rocket, data.immunohistochemistry)
ALPHA = 0.1
INITIAL_ATOMS = make_random_atoms(32, (8, 8), 3)
# rho, coding iterations, eta_a and eta_b. In the section "tune", these come within 0.2 % of the
# best objective in under half its time.
ONLINE_SETTINGS = (4.0, 10, 3.0, 5.0)


def generate_crops(count, seed):
    images = [apply_high_pass(load() / 255) for load in IMAGE_LOADERS]
    rng = np.random.default_rng(seed)
    for index in range(count):
        image = images[index % len(images)]
        top, left = rng.integers(np.array(image.shape[:2]) - 128)
        yield image[top : top + 128, left : left + 128]


class ImageDirectory:
    """Loads an image from disk when indexed."""

    def __init__(self, path, count):
        self.path = Path(path)
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return np.load(self.path / f"{index}.npy")


def make_learner(**parameters):
    return TensorCSCDictionaryLearning(
        dict_init=INITIAL_ATOMS, alpha=ALPHA, **PAPER_MODEL, **parameters
    )


def measure_one_pass(directory):
    return measure_time_and_memory(make_learner(batch_size=8, max_iter=1).fit, directory)[:2]


def run_stream(args):
    with tempfile.TemporaryDirectory() as path:
        for index, crop in enumerate(generate_crops(2000, 0)):
            np.save(Path(path) / f"{index}.npy", crop)
        small, large = (
            call_in_new_process(measure_one_pass, ImageDirectory(path, count))
            for count in (200, 2000)
        )
    for count, (seconds, megabytes) in {200: small, 2000: large}.items():
        print(f"{count:,} images: {seconds:.1f} s, {megabytes:.1f} MB")
    report_metric("memory for ten times the images", large[1] / small[1], "<= 1.2")
    report_metric("time for ten times the images", large[0] / small[0], "<= 12")


def compute_holdout_objective(atoms):
    return compute_dictionary_objective(list(generate_crops(10, 1)), ALPHA, atoms)


def run_online(args):
    X = np.array(list(generate_crops(200, 0)))
    sporco_peer.learn_atoms_online(INITIAL_ATOMS, X[:1], ALPHA, *ONLINE_SETTINGS)  # FFTW planning.
    sporco_seconds, atoms = time_call(
        sporco_peer.learn_atoms_online, INITIAL_ATOMS, X, ALPHA, *ONLINE_SETTINGS
    )
    target_objective = compute_holdout_objective(atoms)
    model = make_learner()
    sktcsc_seconds = 0.0
    for batch in np.split(np.concatenate([X] * 3), 75):
        sktcsc_seconds += time_call(model.partial_fit, batch)[0]
        if compute_holdout_objective(model.components_) <= target_objective:
            break
    else:
        sktcsc_seconds = np.inf
    report_metric("seconds for one pass, SPORCO", sporco_seconds)
    report_metric("its held-out objective", target_objective)
    report_metric(
        f"seconds to that objective, sktcsc ({model.n_steps_} batches of 8)", sktcsc_seconds
    )
    report_metric("times faster", sporco_seconds / sktcsc_seconds, ">= 30")


def run_final_objective(args):
    X = np.array(list(generate_crops(200, 0)))
    streamed, full_batch = (
        make_learner(**parameters).fit(X) for parameters in ({"batch_size": 8, "max_iter": 3}, {})
    )
    ratio = compute_holdout_objective(streamed.components_) / compute_holdout_objective(
        full_batch.components_
    )
    report_metric("held-out objective after three passes / full batch", ratio, "<= 1.01")


def run_tune(args):
    X = np.array(list(generate_crops(50, 0)))
    for settings in product([1.0, 2.0, 4.0], [10, 20], [1.0, 3.0, 10.0], [5.0]):
        seconds, atoms = time_call(
            sporco_peer.learn_atoms_online, INITIAL_ATOMS, X, ALPHA, *settings
        )
        report_metric(
            f"held-out objective with {settings}, {seconds:.0f} s", compute_holdout_objective(atoms)
        )


def make_mosaic(height, width):
    """Return a uint8 image with the same content in every 512 x 512 square."""
    square = np.block(
        [[[load()[:256, 100:356]] for load in IMAGE_LOADERS[i : i + 2]] for i in (0, 2)]
    )
    return np.tile(square, (-(-height // 512), -(-width // 512), 1))[:height, :width].copy()


def fit_coder(**parameters):
    return (
        TensorCSCDictionaryLearning(64, max_iter=10)
        .fit([make_mosaic(512, 512)])
        .set_params(**parameters)
    )


def measure_coding(shape):
    return measure_time_and_memory(fit_coder().encode, [make_mosaic(*shape)])[:2]


def measure_inpainting(shape):
    missing = np.random.default_rng(0).random(shape) < 0.5
    return measure_time_and_memory(
        TensorCSCInpainter().fit_transform, [mask_missing(make_mosaic(*shape), missing)]
    )[:2]


def compare_sizes(measure, max_gigabytes):
    (small, _), (large, megabytes) = (
        call_in_new_process(measure, s) for s in [(512, 512), (3000, 4000)]
    )
    print(f"512 x 512: {small:.1f} s; 3,000 x 4,000: {large:.0f} s")
    report_metric("GB added", megabytes / 1e3, f"<= {max_gigabytes}")
    report_metric("time per pixel / that of the crop", large / 12e6 / (small / 512**2), "<= 1.5")


def run_code_large(args):
    compare_sizes(measure_coding, 2)


def run_fill_large(args):
    compare_sizes(measure_inpainting, 4)


def run_two_jobs(args):
    large = [make_mosaic(1024, 1536)]
    batch = large[0].reshape(8, 128, 12, 128, 3).swapaxes(1, 2).reshape(-1, 128, 128, 3)
    coding = fit_coder()
    learning = TensorCSCDictionaryLearning(64, max_iter=8)
    jobs = {
        "code a batch": (coding, "encode", batch),
        "learn from a batch": (learning, "fit", batch),
        "code one large sample": (coding, "encode", large),
        "learn from one large sample": (learning, "fit", large),
        "code a photo of 512 x 512": (coding, "encode", [data.astronaut()]),
        "code a strip of 48 x 12,000": (coding, "encode", [make_mosaic(48, 12_000)]),
        "learn from that strip": (learning, "fit", [make_mosaic(48, 12_000)]),
    }
    for name, (model, method, X) in jobs.items():
        compare_jobs(name, model, method, X)


def run_fill_two_jobs(args):
    missing = np.random.default_rng(0).random((1024, 1024)) < 0.5
    incomplete = [mask_missing(make_mosaic(1024, 1024), missing)]
    model = TensorCSCInpainter(max_iter=1).fit(incomplete)
    compare_jobs("fill one large sample", model, "transform", incomplete)


def compare_jobs(name, model, method, X):
    serial, _ = time_call(getattr(model.set_params(n_jobs=1), method), X, repeats=2)
    parallel, _ = time_call(getattr(model.set_params(n_jobs=2), method), X, repeats=2)
    report_metric(
        f"{name}: {serial:.1f} s with one job; times faster with two", serial / parallel, ">= 1.7"
    )


if __name__ == "__main__":
    main(
        run_stream,
        run_online,
        run_final_objective,
        run_code_large,
        run_fill_large,
        run_two_jobs,
        run_fill_two_jobs,
        run_tune,
    )
