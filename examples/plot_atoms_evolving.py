"""
Atoms as they evolve
====================

``callback`` receives the estimator after each iteration. Here it records the atoms, from a random
initialization to convergence.
"""

# %%
# By default, atoms are initialized with tapered patches of the data. Noise makes the changes easier
# to see.

import matplotlib.pyplot as plt
import numpy as np
from skimage import data

from sktcsc import TensorCSCDictionaryLearning
from sktcsc.plotting import plot_atoms, plot_convergence

photos = [data.astronaut()[::2, ::2], data.coffee()[::2, ::2], data.chelsea()[::2, ::2]]
history = [np.random.default_rng(0).normal(size=(36, 11, 11, 3))]
model = TensorCSCDictionaryLearning(
    dict_init=history[0], callback=lambda fitted: history.append(fitted.components_)
).fit(photos)

iterations = [0, 1, 3, 10, model.n_iter_]
fig, axes = plt.subplots(1, len(iterations), figsize=(12, 2.8), layout="constrained")
for ax, iteration in zip(axes, iterations):
    plot_atoms(history[iteration], ax=ax)
    ax.set_title(f"iteration {iteration}")

# %%
# The objective never increases. The fit stops when its relative change falls below ``tol``.

fig, ax = plt.subplots(figsize=(6, 3.5), layout="constrained")
plot_convergence(model, label="from noise", ax=ax)
default_model = TensorCSCDictionaryLearning(36, atom_shape=(11, 11)).fit(photos)
plot_convergence(default_model, label="from patches", ax=ax)
plt.show()
