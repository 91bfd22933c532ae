"""Data and shortcuts that the inpainter's tests share."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from sktcsc import TensorCSCInpainter


def compute_rms(values):
    return np.sqrt(np.mean(np.square(np.asarray(values, float))))


def make_random_mask(shape, fraction, seed=0):
    return np.random.default_rng(seed).random(shape) < fraction


def mask_entries(values, fraction=0.3):
    return np.where(make_random_mask(values.shape, fraction, seed=1), np.nan, values)


def make_inpainter(**parameters):
    """An inpainter that spends little time on its atoms."""
    return TensorCSCInpainter(**({"n_components": 8, "max_iter": 2} | parameters))


def fill_sample(sample, **parameters):
    return make_inpainter(**parameters).fit_transform([sample])[0]


def make_sensor_table(row_count, column_count, seed=0):
    """Hourly series with a daily cycle, an autoregressive drift and white noise."""
    rng = np.random.default_rng(seed)
    shape = (row_count, column_count)
    drift = lfilter([0.15], [1, -0.95], rng.standard_normal(shape), axis=0)
    cycles = np.sin(2 * np.pi * np.arange(row_count)[:, None] / 24 + np.arange(column_count))
    index = pd.date_range("2025-03-01", periods=row_count, freq="h")
    columns = [f"sensor_{index}" for index in range(column_count)]
    return pd.DataFrame(drift + cycles + 0.05 * rng.standard_normal(shape), index, columns)
