"""
Anomalies in a recording
========================

``score_anomalies`` compares each position of a sample with the training data. It responds to rare
shapes, and also to what is absent or displaced.
"""

# %%
# A machine that knocks
# ---------------------
# Each knock is the same damped oscillation, about every 100 steps. The new recording has four
# faults: a knock at another frequency, two missing knocks, a level shift and a flat line.

import matplotlib.pyplot as plt
import numpy as np

from sktcsc import TensorCSCDictionaryLearning
from sktcsc.plotting import plot_anomalies

rng = np.random.default_rng(0)
lags = np.arange(60)


def simulate_knocks(count, detuned=(), missing=()):
    signal = 0.03 * rng.normal(size=100 * count)
    for index in np.setdiff1d(np.arange(count), missing):
        knock = np.sin((0.95 if index in detuned else 0.55) * lags) * np.exp(-lags / 14)
        signal[100 * index + rng.integers(30) + lags] += rng.uniform(0.8, 1.2) * knock
    return signal


normal = simulate_knocks(200)
faulty = simulate_knocks(60, detuned=[8], missing=[22, 23])
faulty[3600:3800] += 0.5
faulty[5000:5200] = 0

# %%
# The scores
# ----------
# The threshold is 1.5 times the largest score of another normal recording.

model = TensorCSCDictionaryLearning().fit([normal])
[validation_scores] = model.score_anomalies([simulate_knocks(60)])
plot_anomalies(model, faulty, threshold=1.5 * validation_scores.max())
plt.show()
