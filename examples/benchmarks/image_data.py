"""The images and the measures that the inpainting and denoising benchmarks share."""

import numpy as np
from common import report_metric
from skimage import data

# The defaults were tuned on the images marked with a star. The others are held out.
KODAK_NAMES = ("kodim01*", "kodim05*", "kodim13", "kodim19*")


def compute_psnr(truth, estimate):
    """Both arrays are in 0 to 1."""
    return -10 * np.log10(np.mean((truth - np.clip(estimate, 0, 1)) ** 2))


def crop_center(image, size=256):
    top, left = (np.array(image.shape[:2]) - size) // 2
    return np.atleast_3d(image[top : top + size, left : left + size] / 255)


def load_photos(args):
    archive = np.load(args.data / "ccsc_inpaint.npz")
    yield from ((f"im{i}{'' if i % 2 else '*'}", archive[f"im{i}"] / 255) for i in range(10))
    for name in ("astronaut*", "camera*", "chelsea*", "coffee", "rocket", "coins"):
        yield name, crop_center(getattr(data, name.rstrip("*"))())


def load_set11(args):
    for name, image in np.load(args.data / "set11.npz").items():
        yield name + "*" * (name in ("barbara", "boat", "house", "cameraman", "hill")), image / 255


def load_kodak(args):
    archive = np.load(args.data / "images.npz")
    return {name: archive[name.rstrip("*")] / 255 for name in KODAK_NAMES}


def report_scores(title, scores, target=""):
    """Print each image's score, and report their mean."""
    print(" ", ", ".join(f"{name} {value:.2f}" for name, value in scores.items()))
    report_metric(title, np.mean(list(scores.values())), target)
