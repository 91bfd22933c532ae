"""
Video completion
================

A colour clip is one sample with three convolution axes. Patches are matched across frames, so a
pixel that is missing in one frame can be found in the frames around it.
"""

# %%
# The clip is a camera's slow pan and turn over a photo, of which a fifth of the pixels remain.

import matplotlib.pyplot as plt
import numpy as np
from skimage import data
from skimage.metrics import peak_signal_noise_ratio
from skimage.restoration import inpaint_biharmonic
from skimage.transform import rescale, rotate

from sktcsc import TensorCSCInpainter, mask_missing
from sktcsc.plotting import plot_inpainting

photo = rescale(data.astronaut(), 0.4, channel_axis=-1)
clip = np.array(
    [rotate(photo, index / 4, order=3)[12:92, 30 + index : 126 + index] for index in range(16)]
)
missing_mask = np.random.default_rng(0).random(clip.shape[:-1]) < 0.8
incomplete = mask_missing(clip, missing_mask)

model = TensorCSCInpainter()
[filled] = model.fit_transform([incomplete])
print(model.stage_weights_, model.patch_shape_)
_ = plot_inpainting(incomplete, filled, clip)

# %%
# Filling each frame separately is less accurate.

results = {
    "the clip as a whole": filled,
    "frame by frame": TensorCSCInpainter().fit_transform(incomplete),
    "biharmonic, frame by frame": np.array(
        [inpaint_biharmonic(*pair, channel_axis=-1) for pair in zip(clip, missing_mask)]
    ),
}
for name, result in results.items():
    print(f"{name}: {peak_signal_noise_ratio(clip, result):.1f} dB")
plt.show()
