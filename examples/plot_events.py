"""
Events in a noisy recording
===========================

Three sources fire now and then, and each reaches twelve sensors with weights of its own. The
learner finds how many there are, what they look like, and when each one fired.
"""

# %%
# A recording
# -----------
# Two minutes at 100 Hz, of which nine tenths of the energy is noise.

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sktcsc import TensorCSCDictionaryLearning
from sktcsc.metrics import atom_recovery
from sktcsc.plotting import plot_activations, plot_atoms

rng = np.random.default_rng(0)
t = np.linspace(-1, 1, 50)
waveforms = np.array([np.cos(12 * t), np.sin(5 * t + 0.7), np.cos(22 * t)]) * np.exp(-5 * t**2)
weights = np.cos(np.outer([0.15, 0.4, 0.7], np.arange(12)))
atoms = waveforms[:, :, None] * weights[:, None, :]
atoms /= np.linalg.norm(atoms, axis=(1, 2), keepdims=True)

values = 0.25 * rng.normal(size=(12_000, 12))
for atom in atoms:
    for start in rng.integers(len(values) - 50, size=35):
        values[start : start + 50] += rng.uniform(2.5, 4) * atom
times = pd.date_range("2025-06-01 09:00", periods=len(values), freq="10ms")
recording = pd.DataFrame(values, times, [f"sensor {i}" for i in range(1, 13)])

# %%
# The atoms
# ---------
# ``atom_rank=1`` says that an atom is one waveform times a weight for each channel. The number of
# atoms and their length are left to the data.

model = TensorCSCDictionaryLearning(atom_rank=1).fit(recording)
print(f"{model.n_components_} atoms of {model.atom_shape_[0]} steps")
print(f"Correlation with the planted ones: {atom_recovery(atoms, model.components_):.3f}")
plot_atoms(model, sampling_rate=100)

# %%
# The events
# ----------

events = pd.DataFrame(model.find_events(recording))
print(events.head(), events.groupby("atom").size(), sep="\n\n")
plot_activations(model, recording[:1500])
plt.show()
