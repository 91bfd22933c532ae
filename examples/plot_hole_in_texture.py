"""
A hole in a texture
===================

Interpolation blurs a wide hole. Kriging and groups of similar patches continue the pattern.
"""

# %%
# ``fit`` holds out regions of the same shape elsewhere in the image, and weights the stages by
# their error there.

import matplotlib.pyplot as plt
import numpy as np
from skimage import data
from skimage.metrics import peak_signal_noise_ratio
from skimage.restoration import inpaint_biharmonic

from sktcsc import TensorCSCInpainter, mask_missing

wall = data.brick()[256:, 256:] / 255
missing_mask = np.zeros(wall.shape, bool)
for top, left in [(40, 50), (60, 170), (160, 40), (180, 150)]:
    missing_mask[top : top + 32, left : left + 32] = True
incomplete = mask_missing(wall, missing_mask)

model = TensorCSCInpainter()
[filled] = model.fit_transform([incomplete])
print(model.stage_weights_, model.patch_shape_)

fig, axes = plt.subplots(1, 3, figsize=(11, 4), layout="constrained")
images = {
    "incomplete": incomplete,
    "biharmonic": inpaint_biharmonic(wall, missing_mask),
    "sktcsc": filled,
}
for ax, (name, image) in zip(axes, images.items()):
    ax.imshow(image, cmap="gray", vmin=wall.min(), vmax=wall.max())
    if name != "incomplete":
        psnr = peak_signal_noise_ratio(wall[missing_mask], image[missing_mask])
        name += f": {psnr:.1f} dB in the holes"
    ax.set(title=name, xticks=[], yticks=[])
plt.show()
