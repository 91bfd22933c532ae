"""
Denoising
=========

With ``denoise=True``, :class:`~sktcsc.TensorCSCInpainter` estimates each sample's noise and removes
it from the observed entries too. See :ref:`denoising`.
"""

# %%
# One estimator handles four kinds of noise, and is told about none of them. The baseline is total
# variation, with the weight that is best for each image.

import matplotlib.pyplot as plt
import numpy as np
from scipy.ndimage import gaussian_filter
from skimage import data
from skimage.metrics import peak_signal_noise_ratio
from skimage.restoration import denoise_tv_chambolle

from sktcsc import TensorCSCInpainter

rng = np.random.default_rng(0)
clean = data.astronaut()[30:190, 140:300] / 255
white_noise = rng.normal(size=clean.shape)
correlated_noise = gaussian_filter(white_noise, 0.8, axes=(0, 1))
impulse_mask = rng.random((160, 160, 1)) < 0.05
noisy_images = {
    "white": clean + 0.1 * white_noise,
    "correlated": clean + 0.06 * correlated_noise / correlated_noise.std(),
    "Poisson": rng.poisson(30 * clean) / 30,
    "salt and pepper": np.where(impulse_mask, white_noise[..., :1] > 0, clean),
}


def compute_psnr(image):
    return peak_signal_noise_ratio(clean, image.clip(0, 1))


denoised_images = TensorCSCInpainter(denoise=True).fit_transform(list(noisy_images.values()))

fig, axes = plt.subplots(3, 4, figsize=(12, 9.6), layout="constrained")
for column, (name, noisy), denoised in zip(axes.T, noisy_images.items(), denoised_images):
    baselines = [denoise_tv_chambolle(noisy, w, channel_axis=-1) for w in (0.04, 0.08, 0.16, 0.32)]
    images = {name: noisy, "total variation": max(baselines, key=compute_psnr), "sktcsc": denoised}
    for ax, (title, image) in zip(column, images.items()):
        ax.imshow(image.clip(0, 1))
        ax.set(title=f"{title}: {compute_psnr(image):.1f} dB", xticks=[], yticks=[])
plt.show()
