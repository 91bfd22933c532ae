"""Events, anomalies and features of real recordings, under default settings.

    python recordings.py --data DATA [SECTION ...]

DATA holds ecg.npz and the directory events. The section "event_peers" needs sleepecg and librosa,
and "feature_peer" needs aeon.
"""

from functools import partial

import numpy as np
from common import main, measure_cpu_seconds, report_metric
from scipy.signal import butter, lfilter, sosfiltfilt
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching
from sklearn.linear_model import RidgeClassifierCV
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from sktcsc import TensorCSCDictionaryLearning

ECG_RATE = 360
DRUM_RATE = 11_025
BEAT_TOLERANCE = 0.15  # seconds
DRUM_TOLERANCE = 0.05


def load_recordings(args, family):
    """Return the arrays of each file of a family, by the recording's name."""
    paths = sorted((args.data / "events").glob(f"{family}_*.npz"))
    recordings = {path.stem.removeprefix(f"{family}_"): dict(np.load(path)) for path in paths}
    for arrays in recordings.values():
        if "gain" in arrays:
            arrays["signal"] = arrays["signal"] / arrays["gain"]
    return recordings


def detect_events(signal):
    model = TensorCSCDictionaryLearning(channel_axis=-1 if signal.ndim == 2 else None)
    return model.fit([signal]).find_events([signal])["axis_0"]


def compute_f1(detected, reference, tolerance):
    """Return F1 under a maximum one-to-one matching of steps at most `tolerance` apart."""
    is_near = csr_array(abs(np.subtract.outer(reference, detected)) <= tolerance)
    match_count = np.count_nonzero(maximum_bipartite_matching(is_near) >= 0)
    return 2 * match_count / (len(detected) + len(reference))


def report_scores(title, scores, target=""):
    for name, score in scores.items():
        report_metric(f"{title}, {name}", score)
    report_metric(f"{title}, mean", np.mean(list(scores.values())), target)


def score_family(args, family, key, tolerance, detect):
    return {
        name: compute_f1(detect(arrays["signal"]), arrays[key], tolerance)
        for name, arrays in load_recordings(args, family).items()
    }


def run_events(args):
    scores = score_family(args, "ecg", "beats", BEAT_TOLERANCE * ECG_RATE, detect_events)
    report_scores("F1 of ECG", scores, ">= 0.99")
    scores = score_family(args, "drums", "onsets", DRUM_TOLERANCE * DRUM_RATE, detect_events)
    report_scores("F1 of drums", scores, ">= 0.95")
    scores = {
        name: compute_f1(
            detect_events(arrays["signal"]), arrays["peaks"], BEAT_TOLERANCE * arrays["rate"]
        )
        for name, arrays in load_recordings(args, "pulse").items()
    }
    report_scores("F1 of pulse", scores, ">= 0.95")


def run_event_peers(args):
    from librosa.onset import onset_detect, onset_strength
    from sleepecg import detect_heartbeats

    detect = partial(detect_heartbeats, fs=ECG_RATE)
    report_scores(
        "F1 of sleepecg", score_family(args, "ecg", "beats", BEAT_TOLERANCE * ECG_RATE, detect)
    )

    def detect_onsets(signal):
        # These are the default frame and hop in seconds.
        strength = onset_strength(y=signal, sr=DRUM_RATE, n_fft=1024, hop_length=256)
        return onset_detect(onset_envelope=strength, sr=DRUM_RATE, hop_length=256, units="samples")

    report_scores(
        "F1 of librosa",
        score_family(args, "drums", "onsets", DRUM_TOLERANCE * DRUM_RATE, detect_onsets),
    )


def run_artifacts(args):
    data = np.load(args.data / "ecg.npz")
    clean = data["signal"][:, 0]
    rng = np.random.default_rng(args.seed)
    seconds = np.arange(len(clean)) / ECG_RATE

    def sample_band_noise(low, high):
        band_pass = butter(2, [low, high], "band", fs=ECG_RATE, output="sos")
        noise = sosfiltfilt(band_pass, rng.normal(size=len(clean)), padtype="even")
        return noise / noise.std()

    signals = {
        "hum of 0.3 mV": clean + 0.3 * np.sin(2 * np.pi * 50 * seconds),
        "wander of 0.5 mV": clean + 0.5 * sample_band_noise(0.05, 0.5),
        "10 s of movement": clean
        + sample_band_noise(1, 10) * np.exp(-(((seconds - 120) / 5) ** 4)),
        "white noise of 0.15 mV": clean + 0.15 * rng.normal(size=len(clean)),
        "level shift of 3 mV": clean + 3 * (seconds > 170),
        "gain that falls to 5 %": clean * np.geomspace(1, 0.05, len(clean)),
        "noisy channel": np.c_[clean, 2 * rng.normal(size=len(clean))],
        "trigger channel": np.c_[clean, 5 * (seconds % 9.7 < 0.05)],
        "counter channel": np.c_[clean, np.arange(len(clean))],
    }
    scores = {
        name: compute_f1(detect_events(signal), data["beats"], BEAT_TOLERANCE * ECG_RATE)
        for name, signal in signals.items()
    }
    report_scores("F1", scores, ">= 0.99")


def run_spikes(args):
    """Plant three shapes, at 20, 10 and 5 standard deviations of autoregressive noise."""
    lags = np.arange(-30, 31)
    shapes = [
        np.exp(-(((lags - delay) / (2 * width)) ** 2)) * 0.4 - np.exp(-((lags / width) ** 2))
        for width, delay in [(3.5, 10), (5.5, 15), (4, -8)]
    ]
    scores = {}
    for seed in range(args.seed, args.seed + 3):
        rng = np.random.default_rng(seed)
        troughs = np.cumsum(60 + rng.exponential(270, 600)).astype(int)
        signal = lfilter([0.6], [1, -0.8], rng.normal(size=troughs[-1] + 300))
        for trough, unit in zip(troughs, rng.integers(3, size=len(troughs))):
            signal[trough + lags] += 20 / 2**unit * shapes[unit] / abs(shapes[unit]).max()
        scores[f"seed {seed}"] = compute_f1(detect_events(signal), troughs, 20)
    report_scores("F1", scores, ">= 0.97")


def run_speed(args):
    signals = [arrays["signal"] for arrays in load_recordings(args, "ecg").values()]
    seconds = [measure_cpu_seconds(detect_events, signal) for signal in signals]
    report_metric(
        "seconds for five minutes of ECG, with the fit: median", np.median(seconds), "<= 0.5"
    )
    report_metric("seconds for five minutes of ECG, with the fit: maximum", max(seconds))
    signal = np.load(args.data / "ecg.npz")["signal"][:, 0]
    model = TensorCSCDictionaryLearning().fit([signal])
    for name, function in {
        "with the fit": detect_events,
        "find_events alone": lambda values: model.find_events([values]),
    }.items():
        short, long = (measure_cpu_seconds(function, np.tile(signal, count)) for count in (1, 10))
        report_metric(f"seconds for record 100, {name}", short)
        report_metric("at ten times the length, as a multiple", long / short, "<= 12")


def run_anomalies(args):
    scores = {}
    for name, arrays in load_recordings(args, "anomaly").items():
        X = [arrays["signal"]]
        [values] = TensorCSCDictionaryLearning().fit(X).score_anomalies(X)
        scores[name] = roc_auc_score(arrays["labels"], values)
    report_scores("ROC AUC", scores, ">= 0.9")


def score_classifier(transformers, arrays):
    classifier = RidgeClassifierCV(np.logspace(-3, 3, 10))
    pipeline = make_pipeline(*transformers, StandardScaler(), classifier)
    pipeline.fit(arrays["X_train"], arrays["y_train"])
    return pipeline.score(arrays["X_test"], arrays["y_test"])


def report_classifiers(args, title, make_transformers):
    """Report the mean accuracy over five seeds, and the time to fit and predict."""
    for name, arrays in load_recordings(args, "features").items():
        accuracies = [score_classifier(make_transformers(seed), arrays) for seed in range(5)]
        report_metric(f"accuracy on {name}, {title}", np.mean(accuracies))
        report_metric(
            "seconds", measure_cpu_seconds(score_classifier, make_transformers(0), arrays)
        )


def run_features(args):
    def make_learned(seed):
        return [TensorCSCDictionaryLearning(features="correlations", random_state=seed)]

    def make_random(seed):
        atoms = np.random.default_rng(seed).normal(size=(64, 9, 1))
        return [TensorCSCDictionaryLearning(features="correlations", dict_init=atoms, max_iter=0)]

    report_classifiers(args, "learned atoms", make_learned)
    report_classifiers(args, "random atoms", make_random)


def run_feature_peer(args):
    from aeon.transformations.collection.convolution_based import MiniRocket

    add_channel_axis = FunctionTransformer(partial(np.expand_dims, axis=1))
    report_classifiers(
        args, "MiniRocket", lambda seed: [add_channel_axis, MiniRocket(random_state=seed)]
    )


def compile_kernels():
    rng = np.random.default_rng(0)
    detect_events(
        np.convolve(rng.random(20_000) < 0.005, np.hanning(30)) + rng.normal(0, 0.02, 20_029)
    )


if __name__ == "__main__":
    main(
        run_events, run_event_peers, run_artifacts, run_spikes, run_speed, run_anomalies,
        run_features, run_feature_peer, warm_up=compile_kernels,
    )  # fmt: skip
