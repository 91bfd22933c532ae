"""
Image inpainting
================

:class:`~sktcsc.TensorCSCInpainter` fills a photo from its observed pixels, with no training set and
no tuning.
"""

# %%
# Half the pixels
# ---------------
# scikit-image's biharmonic interpolation, on the same mask, is the baseline.

import matplotlib.pyplot as plt
import numpy as np
from skimage import data
from skimage.metrics import peak_signal_noise_ratio
from skimage.restoration import inpaint_biharmonic

from sktcsc import TensorCSCInpainter, mask_missing
from sktcsc.plotting import plot_inpainting

rng = np.random.default_rng(0)


def inpaint_and_plot(image, missing_mask):
    incomplete = mask_missing(image, missing_mask)
    [filled] = TensorCSCInpainter().fit_transform([incomplete])
    plot_inpainting(incomplete, filled, image)

    baseline = inpaint_biharmonic(np.atleast_3d(image), missing_mask, channel_axis=-1).squeeze()
    for name, result in {"sktcsc": filled, "biharmonic": baseline}.items():
        print(f"{name}: {peak_signal_noise_ratio(image, result):.1f} dB")


photo = data.astronaut()[20:276, 100:356] / 255
inpaint_and_plot(photo, rng.random((256, 256)) < 0.5)

# %%
# Scratches and holes
# -------------------

rows, columns = np.indices((256, 256))
scratches = (rows + 30 * np.sin(columns / 40)) % 48 < 3
holes = (rows % 80 >= 64) & (columns % 80 >= 64)
inpaint_and_plot(data.coffee()[50:306, 170:426] / 255, scratches | holes)

# %%
# A texture, from a fifth of its pixels
# -------------------------------------

inpaint_and_plot(data.brick()[:256, :256] / 255, rng.random((256, 256)) < 0.8)

# %%
# Demosaicing
# -----------
# Masks may differ between channels. Under a camera's Bayer pattern, each pixel has only one.
# See :ref:`demosaicing`.

observed_mask = np.tile(np.eye(3, dtype=bool)[[[0, 1], [1, 2]]], (128, 128, 1))
mosaic = mask_missing(photo, ~observed_mask)
[filled] = TensorCSCInpainter().fit_transform([mosaic])
print(f"sktcsc: {peak_signal_noise_ratio(photo, filled):.1f} dB")
plot_inpainting(mosaic, filled, photo)
plt.show()
