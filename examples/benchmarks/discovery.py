"""Recovery of planted atoms from noisy recordings, and the atoms of an EEG.

    python discovery.py --data DATA [SECTION ...]

DATA holds eeg.npz. The section "peer" needs alphacsc. Settings are the defaults, except for the
count, length and rank of the atoms where a section gives them.
"""

import time

import numpy as np
from common import main, report_metric
from scipy.signal import butter, sosfiltfilt

from sktcsc import TensorCSCDictionaryLearning
from sktcsc.metrics import atom_recovery

EEG_RATE = 128


def make_recording(seed, noise_std, length=64, n_channels=32):
    """Return four unit atoms of rank one, 40 times each in white noise, and those atoms."""
    rng = np.random.default_rng(seed)
    phases = np.outer([0.15, 0.3, 0.5, 0.8], np.arange(length) * 64 / length)
    atoms = (np.hanning(length) * np.sin(phases))[..., None] * rng.normal(size=(4, 1, n_channels))
    atoms /= np.linalg.norm(atoms, axis=(1, 2), keepdims=True)
    signal = noise_std * rng.normal(size=(20_000 * length // 64, n_channels))
    for atom in atoms:
        for start in rng.integers(len(signal) - length, size=40):
            signal[start : start + length] += rng.uniform(2, 4) * atom
    return signal, atoms


def time_cpu(function, *args):
    start = time.process_time()
    result = function(*args)
    return time.process_time() - start, result


def time_fit(signal, *args, **parameters):
    model = TensorCSCDictionaryLearning(*args, channel_axis=-1, **parameters)
    return time_cpu(model.fit, [signal])


def run_planted(args):
    for rank, targets in [(None, (">= 0.93", ">= 0.8", "")), (1, (">= 0.99", ">= 0.95", ""))]:
        for noise_std, target in zip((0.1, 0.2, 0.3), targets):
            results = []
            for signal, atoms in (make_recording(seed, noise_std) for seed in range(5)):
                seconds, model = time_fit(signal, 4, atom_shape=64, atom_rank=rank)
                results.append((atom_recovery(atoms, model.components_), seconds))
            recovery, seconds = np.mean(results, axis=0)
            report_metric(f"recovery at noise {noise_std}, atom_rank={rank}", recovery, target)
            report_metric("seconds", seconds)


def run_sizes(args):
    for length, n_channels in [(32, 8), (64, 32), (128, 1), (256, 4)]:
        signal, atoms = make_recording(0, 0.1, length, n_channels)
        _, model = time_fit(signal)
        sizes = f"{model.n_components_} atoms of {model.atom_shape_[0]}"
        name = f"recovery of 4 atoms of {length} x {n_channels} by {sizes}"
        report_metric(name, atom_recovery(atoms, model.components_))


def run_outliers(args):
    """Add 12 different waveforms, each far stronger than the planted atoms."""
    for strength in (0, 10, 50):
        recoveries = []
        for seed in range(5):
            signal, atoms = make_recording(seed, 0.02, n_channels=2)
            rng = np.random.default_rng(seed)
            for start in rng.integers(len(signal) - 64, size=12):
                phases = rng.uniform(0.05, 2) * np.arange(64)[:, None] + rng.uniform(0, 6, 2)
                waveform = np.hanning(64)[:, None] * np.sin(phases)
                signal[start : start + 64] += 3 * strength * waveform / np.linalg.norm(waveform)
            _, model = time_fit(signal, 4, atom_shape=64)
            recoveries.append(atom_recovery(atoms, model.components_))
        name = f"recovery with outliers of {strength} times the amplitude"
        report_metric(name, np.mean(recoveries), ">= 0.97")


def run_peer(args):
    from alphacsc import BatchCDL

    def fit_peer(signal, n_iter):
        model = BatchCDL(
            4, 64, reg=0.2, lmbd_max="scaled", n_iter=n_iter, rank1=True, D_init="chunk",
            solver_z="lgcd", verbose=0, random_state=0,
        )  # fmt: skip
        return model.fit(signal.T[None].copy()).D_hat_.transpose(0, 2, 1)

    fit_peer(make_recording(0, 0.1)[0][:1000], 1)  # Compiles its kernels.
    for noise_std in (0.1, 0.2):
        signal, atoms = make_recording(0, noise_std)
        peer_seconds, peer_atoms = time_cpu(fit_peer, signal, 60)
        seconds, model = time_fit(signal, 4, atom_shape=64, atom_rank=1)
        report_metric(f"recovery at noise {noise_std}, alphacsc", atom_recovery(atoms, peer_atoms))
        report_metric("recovery, sktcsc", atom_recovery(atoms, model.components_))
        report_metric("seconds, alphacsc", peer_seconds)
        report_metric("times faster", peer_seconds / seconds, ">= 10")


def run_eeg(args):
    data = np.load(args.data / "eeg.npz")
    band_pass = butter(4, [1, 30], "band", fs=EEG_RATE, output="sos")
    signal = sosfiltfilt(band_pass, data["signal"], axis=0)
    seconds, model = time_fit(signal, 8, atom_shape=EEG_RATE, atom_rank=1)
    report_metric("seconds", seconds)
    for waveform, weights in zip(model.waveforms_[:, 0], model.channel_weights_[:, 0]):
        frequency = abs(np.fft.rfft(waveform, 4 * EEG_RATE)).argmax() / 4
        channel = data["channels"][weights.argmax()]
        report_metric(f"peak in Hz of an atom that is strongest at {channel}", frequency)


def compile_kernels():
    for length in (16, 64):
        time_fit(make_recording(0, 0.1, length, 4)[0])


if __name__ == "__main__":
    main(run_planted, run_sizes, run_outliers, run_eeg, run_peer, warm_up=compile_kernels)
