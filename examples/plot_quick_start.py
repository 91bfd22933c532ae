"""
Quick start
===========

Learn colour atoms from three photos, then code a fourth with them.
"""

# %%
# Learn
# -----
# Samples may differ in size, and keep their own units. The first run on a machine also compiles the
# kernels, so a tiny fit comes first, to exclude that from the timing.

import time

import matplotlib.pyplot as plt
import numpy as np
from skimage import data
from skimage.metrics import peak_signal_noise_ratio

from sktcsc import TensorCSCDictionaryLearning
from sktcsc.plotting import plot_atoms

photos = [data.astronaut()[::2, ::2], data.coffee()[::2, ::2], data.rocket()[::2, ::2]]
TensorCSCDictionaryLearning(max_iter=3, tol=0).fit([photos[0][:20, :20]])

start = time.perf_counter()
model = TensorCSCDictionaryLearning(n_components=64).fit(photos)
print(f"Learned {model.n_components_} atoms in {time.perf_counter() - start:.1f} s")

# %%
# Code
# ----
# One code map per atom serves all three colours, and nearly all of it is zero.

photo = data.chelsea()
start = time.perf_counter()
[encoding] = model.encode([photo])
print(f"Coded a {photo.shape[0]} x {photo.shape[1]} photo in {time.perf_counter() - start:.2f} s")

[reconstruction] = model.decode([encoding])
codes = encoding.coefficients
print(f"Sparsity: {1 - codes.nnz / np.prod(codes.shape):.2%} of the codes are zero")
print(f"PSNR: {peak_signal_noise_ratio(1.0 * photo, reconstruction, data_range=255):.1f} dB")

# %%
# Plot
# ----

fig, axes = plt.subplots(1, 3, figsize=(12, 3.3), width_ratios=[2, 3, 3], layout="constrained")
plot_atoms(model, ax=axes[0])
axes[1].imshow(photo)
axes[2].imshow(reconstruction.clip(0, 255) / 255)
for ax, title in zip(axes, ["atoms, by usage", "a test photo", "its reconstruction"]):
    ax.set_title(title)
    ax.set_axis_off()
fig.savefig("quick_start.png")
print("Saved quick_start.png")
