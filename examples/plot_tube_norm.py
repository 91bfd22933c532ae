"""
The tube norm chooses atoms
===========================

``alpha`` weights an L1 penalty, which sets single codes to zero. ``tube_alpha`` weights a group
lasso penalty, which sets entire code maps to zero, so that each sample uses a subset of the atoms.
"""

# %%
# One dictionary for two textures
# -------------------------------

import matplotlib.pyplot as plt
import numpy as np
from skimage import data

from sktcsc import TensorCSCDictionaryLearning
from sktcsc.plotting import plot_activations, plot_atoms

textures = {"brick": data.brick()[:160, :160] / 255, "grass": data.grass()[:160, :160] / 255}
model = TensorCSCDictionaryLearning(24, atom_shape=(9, 9)).fit(list(textures.values()))


def find_used_atoms(sample, tube_alpha):
    [encoding] = model.set_params(tube_alpha=tube_alpha).encode([sample])
    return np.unique(encoding.coefficients.coords[0])


tube_alphas = np.geomspace(0.02, 12, 13)
fig, ax = plt.subplots(figsize=(6, 3.5), layout="constrained")
for name, sample in textures.items():
    counts = [len(find_used_atoms(sample, tube_alpha)) for tube_alpha in tube_alphas]
    ax.semilogx(tube_alphas, counts, "o-", label=name)
ax.set(xlabel="tube_alpha", ylabel="atoms used", ylim=(0, None))
_ = ax.legend()

# %%
# The atoms of each texture
# -------------------------
# The markers show the largest codes, in one colour per atom.

fig, axes = plt.subplots(2, 2, figsize=(7, 7), layout="constrained")
for (left, right), (name, sample) in zip(axes, textures.items()):
    plot_atoms(model.components_[find_used_atoms(sample, 8)], ax=right)
    plot_activations(model, sample, ax=left)
    left.set_title(name)
    right.set_title("its atoms")
plt.show()
