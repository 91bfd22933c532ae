"""The TCSC paper's experiment: sparsity against alpha, and tensor against per-channel coding.

    python paper.py --data DATA [SECTION ...]

DATA contains fruit.npz, city.npz and csc_test.npz. All images are contrast-normalised, and PSNR
takes the range of each normalised test image as its peak. Atoms are learned under the paper's
ADMM settings. Codes are counted at the optimum, which the default solver reaches much faster than
the paper's test settings do; the last two lines compare them.
"""

import numpy as np
from common import (
    PAPER_MODEL,
    compute_coding_objective,
    load_normalized_images,
    main,
    make_coder,
    report_metric,
)

from sktcsc import TensorCSCDictionaryLearning

TRAINING = {"rho": 1.0, "rho_schedule": (0.01, 600), "max_iter": 30}
TESTING = {"rho": 10.0, "rho_schedule": (0.01, 100)}
TENSOR = [slice(3)]
PER_CHANNEL = [slice(c, c + 1) for c in range(3)]
NON_ZEROS = [2000, 5000]  # Per test image.


def learn_coder(X, alpha):
    model = TensorCSCDictionaryLearning(100, atom_shape=(11, 11), alpha=alpha, **PAPER_MODEL)
    return make_coder(model.set_params(**TRAINING).fit(X).components_, X, alpha)


def compute_mean_nonzeros(encodings):
    return np.mean([encoding.coefficients.nnz for encoding in encodings])


def compute_rate_distortion(models, channel_slices, X, alpha):
    """Return the mean number of non-zero codes, and the mean PSNR."""
    encodings = [
        model.set_params(alpha=alpha).encode(X[..., channels])
        for model, channels in zip(models, channel_slices)
    ]
    errors = X - np.concatenate(
        [model.decode(codes) for model, codes in zip(models, encodings)], axis=-1
    )
    psnr = 10 * np.log10(np.ptp(X, axis=(1, 2, 3)) ** 2 / (errors**2).mean(axis=(1, 2, 3)))
    return sum(map(compute_mean_nonzeros, encodings)), psnr.mean()


def compare_models(X, X_test):
    for alpha in (0.25, 0.5, 2.0):
        report_metric(
            f"% zeros, trained at alpha = {alpha}",
            100 - compute_mean_nonzeros(learn_coder(X, alpha).encode(X)) / 1e4,
        )
    for name, channel_slices in {"per-channel": PER_CHANNEL, "tensor": TENSOR}.items():
        models = [learn_coder(X[..., channels], 1.0) for channels in channel_slices]
        n_nonzero = np.mean(
            [
                compute_mean_nonzeros(model.encode(X[..., channels]))
                for model, channels in zip(models, channel_slices)
            ]
        )
        report_metric(f"% zeros, {name}, trained at alpha = 1", 100 - n_nonzero / 1e4)
        counts, scores = zip(
            *(
                compute_rate_distortion(models, channel_slices, X_test, alpha)
                for alpha in 5 / 1.6 ** np.arange(8)
            )
        )
        at_equal_counts = np.interp(np.log(NON_ZEROS), np.log(counts), scores, np.nan, np.nan)
        for n_nonzero, score in zip(NON_ZEROS, at_equal_counts):
            report_metric(f"test PSNR, {name}, with {n_nonzero} non-zeros", score)
    for name, settings in {"the default solver": {}, "the paper's test settings": TESTING}.items():
        model = make_coder(models[0].components_, X_test, 1.0, **settings)
        report_metric(
            f"test objective at alpha = 1, by {name}", compute_coding_objective(model, X_test)
        )


def run_fruit(args):
    compare_models(load_normalized_images(args, "fruit"), load_normalized_images(args, "csc_test"))


def run_city(args):
    compare_models(load_normalized_images(args, "city"), load_normalized_images(args, "csc_test"))


if __name__ == "__main__":
    main(run_fruit, run_city)
