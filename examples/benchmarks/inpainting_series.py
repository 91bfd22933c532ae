"""Default imputation of series and tables, beside published results and the usual imputers.

    python inpainting_series.py --data DATA [SECTION ...]

DATA holds hangzhou.npz and ett_h1.csv.gz. No period is given. Errors are root mean squares.
"""

import numpy as np
import pandas as pd
from common import main, measure_cpu_seconds, report_metric, time_call
from scipy.signal import lfilter
from sklearn import datasets
from sklearn.impute import IterativeImputer, KNNImputer, SimpleImputer

from sktcsc import TensorCSCInpainter

# The better of LRTC-TNN and LATC, from the notebooks of github.com/xinychen/transdim.
PUBLISHED_ERRORS = {
    "random_30": 24.95,
    "random_70": 28.25,
    "random_90": 34.44,
    "days_30": 47.38,
    "blackouts_30": 28.64,
}


def compute_masked_rms(errors, mask):
    return np.sqrt(np.mean(np.asarray(errors)[mask] ** 2))


def compute_coverage(errors, std, mask):
    """Return the fraction of the masked entries that lie within their 90 % interval."""
    return np.mean(np.asarray(abs(errors) <= 1.645 * std)[mask])


def fill_with_std(X, **parameters):
    return TensorCSCInpainter(**parameters).fit(X).transform(X, return_std=True)


def run_hangzhou(args):
    archive = np.load(args.data / "hangzhou.npz")
    flow = archive["flow"]
    ratios = []
    for name, published_error in PUBLISHED_ERRORS.items():
        X = [np.where(archive[name] | (flow == 0), np.nan, flow)]
        seconds, ([filled], [std]) = time_call(fill_with_std, X, channel_axis=-1)
        mask = archive[name] & (flow != 0)
        error = compute_masked_rms(filled - flow, mask)
        report_metric(f"{name}, in {seconds:.1f} s", error, f"<= {1.1 * published_error:.2f}")
        report_metric("  coverage", compute_coverage(filled - flow, std, mask), ">= 0.8")
        ratios.append(error / published_error)
    mean_ratio = np.exp(np.mean(np.log(ratios)))
    report_metric("over the published error, geometric mean", mean_ratio, "<= 1")


def run_ett_h1(args):
    """Errors are in each sensor's standard deviations, which suits the imputers too."""
    truth = pd.read_csv(args.data / "ett_h1.csv.gz", index_col=0, parse_dates=True)
    truth = (truth - truth.mean()) / truth.std()
    rng = np.random.default_rng(1)
    outages = {
        "one sensor, 3 hours": (3, 280),
        "one sensor, 3 days": (72, 28),
        "all, 12 hours": (12, 36),
    }
    for name, (length, count) in outages.items():
        mask = np.zeros(truth.shape, bool)
        for index, start in enumerate(rng.integers(len(truth) - length, size=count)):
            mask[start : start + length, slice(None) if "all" in name else index % 7] = True
        table = truth.mask(mask)
        peer_fills = {
            "interpolate": table.interpolate(limit_direction="both"),
            "hour-of-day means": table.groupby(table.index.hour).transform("mean"),
            "IterativeImputer": IterativeImputer(random_state=0).fit_transform(table),
            "KNNImputer": KNNImputer().fit_transform(table),
        }
        errors = {peer: compute_masked_rms(fill - truth, mask) for peer, fill in peer_fills.items()}
        print(" ", ", ".join(f"{peer} {error:.3f}" for peer, error in errors.items()))
        seconds, (filled, std) = time_call(fill_with_std, table)
        error = compute_masked_rms(filled - truth, mask)
        report_metric(f"{name}, in {seconds:.1f} s", error, f"<= {min(errors.values()):.3f}")
        report_metric("  coverage", compute_coverage(filled - truth, std, mask), ">= 0.8")


def run_random_walks(args):
    """A straight line is the optimal fill."""
    rng = np.random.default_rng(0)
    ratios = []
    for n_channels in 1, 3:
        for gap_length in 1, 5, 20, 50, 100, 200:
            truth = pd.DataFrame(rng.standard_normal((2000, n_channels)).cumsum(axis=0))
            mask = (np.arange(2000) // gap_length % 7 == 3)[:, None].repeat(n_channels, axis=1)
            [filled] = TensorCSCInpainter().fit_transform([truth.mask(mask)])
            lines = truth.mask(mask).interpolate()
            errors = [compute_masked_rms(fill - truth, mask) for fill in (filled, lines)]
            ratios.append(errors[0] / errors[1])
    report_metric("over linear interpolation, mean of 12", np.mean(ratios), "<= 1.01")
    report_metric("the worst", max(ratios))


def run_tables(args):
    """Errors are in each column's standard deviations, pooled over three masks."""
    for name in "iris", "wine", "diabetes", "linnerud", "breast_cancer", "digits":
        truth = getattr(datasets, f"load_{name}")().data
        scale = np.where(truth.std(axis=0) > 0, truth.std(axis=0), 1)
        rng = np.random.default_rng(1)
        masks = np.array([rng.random(truth.shape) < fraction for fraction in (0.1, 0.2, 0.3)])
        tables = np.where(masks, np.nan, truth)
        peer_errors = []
        for peer in SimpleImputer(), IterativeImputer(random_state=0):
            errors = (np.array([peer.fit_transform(table) for table in tables]) - truth) / scale
            peer_errors.append(compute_masked_rms(errors, masks))
        print("  SimpleImputer {:.3f}, IterativeImputer {:.3f}".format(*peer_errors))
        filled, std = np.swapaxes([fill_with_std(table) for table in tables], 0, 1)
        error = compute_masked_rms((filled - truth) / scale, masks)
        report_metric(name, error, f"<= {1.03 * min(peer_errors):.3f}")
        report_metric("  coverage", compute_coverage(filled - truth, std, masks), ">= 0.8")


def make_sensors(n_rows, n_columns):
    """Return a cycle plus autoregressive drift, with a tenth missing in runs of four steps."""
    rng = np.random.default_rng(0)
    drift = lfilter([0.1], [1, -0.98], rng.standard_normal((n_rows, n_columns)), axis=0)
    cycle = np.sin(2 * np.pi * np.arange(n_rows) / 24)[:, None] * rng.uniform(0.5, 1.5, n_columns)
    mask = (rng.random((n_rows // 4, n_columns)) < 0.1).repeat(4, axis=0)
    return [pd.DataFrame(np.where(mask, np.nan, drift + cycle))]


def run_scaling(args):
    def measure_fill(shape):
        return measure_cpu_seconds(TensorCSCInpainter().fit_transform, make_sensors(*shape))

    for small, large in [((400, 100), (400, 1000)), ((10_000, 4), (100_000, 4))]:
        seconds = measure_fill(small)
        name = f"{large} over {small}, which takes {seconds:.1f} s"
        report_metric(name, measure_fill(large) / seconds, "<= 12")
    X = make_sensors(4000, 7)
    model = TensorCSCInpainter().fit(X)
    seconds = measure_cpu_seconds(model.transform, X)
    ratio = measure_cpu_seconds(model.transform, X, return_std=True) / seconds
    report_metric("time with return_std, over a plain transform", ratio, "<= 2")


if __name__ == "__main__":
    main(run_hangzhou, run_ett_h1, run_random_walks, run_tables, run_scaling)
