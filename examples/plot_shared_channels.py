"""
One code for all channels
=========================

A tensor atom spans all channels, so one code represents an edge in red, green and blue at once.
Standard convolutional sparse coding (CSC) treats each channel separately, and needs three codes
for that edge.
"""

# %%
# Two models with dictionaries of one size
# ----------------------------------------
# Per-channel CSC is the same estimator, fitted to each channel as a grey image.

import matplotlib.pyplot as plt
import numpy as np
from skimage import data
from skimage.metrics import peak_signal_noise_ratio

from sktcsc import TensorCSCDictionaryLearning

training = np.array([data.astronaut()[::2, ::2], data.coffee()[50:306, 170:426]]) / 255
photo = data.chelsea()[30:230, 100:340] / 255

channel_slices = {"tensor CSC": [slice(3)], "per-channel CSC": [slice(c, c + 1) for c in range(3)]}
models = {
    name: [TensorCSCDictionaryLearning(32).fit(training[..., channels]) for channels in slices]
    for name, slices in channel_slices.items()
}


def reconstruct_photo(name, alpha):
    """Return the reconstruction, the number of non-zero codes, and the number of all codes."""
    layers = []
    n_nonzero = 0
    n_codes = 0
    for model, channels in zip(models[name], channel_slices[name]):
        [encoding] = model.set_params(alpha=alpha).encode([photo[..., channels]])
        layers += model.decode([encoding])
        n_nonzero += encoding.coefficients.nnz
        n_codes += np.prod(encoding.coefficients.shape)
    return np.dstack(layers).clip(0, 1), n_nonzero, n_codes


for name in models:
    n_weights = sum(model.components_.size for model in models[name])
    *_, n_codes = reconstruct_photo(name, 0.1)
    print(f"{name}: {n_weights:,} numbers in the atoms, {n_codes:,} in the code maps")

# %%
# At equal sparsity
# -----------------
# A smaller alpha gives a higher PSNR and more non-zero codes. Both images have about 8,000.

alphas = np.geomspace(0.4, 0.02, 10)
fig, (curves, *panels) = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained")
for name, panel in zip(models, panels):
    results = [reconstruct_photo(name, alpha) for alpha in alphas]
    counts = [n_nonzero for _, n_nonzero, _ in results]
    scores = [peak_signal_noise_ratio(photo, image) for image, *_ in results]
    curves.plot(counts, scores, "o-", label=name)

    image, n_nonzero, _ = reconstruct_photo(name, np.interp(8000, counts, alphas))
    panel.imshow(image)
    panel.set_title(f"{name}: {n_nonzero:,} codes, {peak_signal_noise_ratio(photo, image):.1f} dB")
    panel.set_axis_off()
curves.set(xlabel="non-zero codes", ylabel="PSNR (dB)")
curves.locator_params(axis="x", nbins=5)
curves.legend()
plt.show()
