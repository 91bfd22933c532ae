"""``denoise=True`` beside the bm3d package, which is given the true noise level or spectrum.

    python denoising.py --data DATA [SECTION ...]

DATA holds set11.npz, images.npz and ccsc_inpaint.npz. The defaults were tuned on all four Kodak
crops, and on the other images that are marked with a star.
"""

import io

import bm3d
import numpy as np
from common import call_cached, main, report_metric, time_call
from image_data import compute_psnr, crop_center, load_kodak, load_photos, load_set11, report_scores
from PIL import Image
from scipy.ndimage import gaussian_filter, median_filter
from skimage import data

from sktcsc import TensorCSCInpainter

# bm3d calls this function by a name that NumPy has removed.
np.trapz = np.trapezoid  # noqa: NPY201
PROFILE = bm3d.BM3DProfile()
PROFILE.num_threads = 1


def denoise_image(noisy):
    return TensorCSCInpainter(denoise=True).fit_transform([noisy])[0]


def generate_noisy_set11(args, std):
    rng = np.random.default_rng(1)
    for name, image in load_set11(args):
        yield name, image, image + rng.normal(0, std / 255, image.shape)


def run_set11_strong_noise(args):
    scores = {}
    peer_scores = {}
    seconds = np.zeros(2)
    denoise_image(np.random.default_rng(0).random((48, 48)))  # Loads the kernels.
    for name, image, noisy in generate_noisy_set11(args, 25):
        sktcsc_seconds, denoised = time_call(denoise_image, noisy)
        peer_seconds, peer_result = time_call(bm3d.bm3d, noisy, 25 / 255, PROFILE)
        scores[name] = compute_psnr(image, denoised)
        peer_scores[name] = compute_psnr(image, peer_result)
        seconds += sktcsc_seconds, peer_seconds
    report_scores("bm3d: mean dB", peer_scores)
    report_scores("mean dB", scores, f">= {np.mean(list(peer_scores.values())):.2f}")
    report_metric(f"{seconds[0]:.1f} s in all; over bm3d's time", seconds[0] / seconds[1], "<= 0.5")


def run_set11_faint_noise(args):
    gains = {
        name: compute_psnr(image, denoise_image(noisy)) - compute_psnr(image, noisy)
        for name, image, noisy in generate_noisy_set11(args, 5)
    }
    report_scores("dB above the input, mean", gains)
    report_metric("worst image", min(gains.values()), ">= 0")


def add_white_noise(image, rng, std=25 / 255):
    """Like the functions below, return the noisy image and the peer's result for it."""
    noisy = image + rng.normal(0, std, image.shape)
    return noisy, bm3d.bm3d_rgb(noisy, std, PROFILE)


def add_faint_noise(image, rng):
    return add_white_noise(image, rng, 2 / 255)


def add_correlated_noise(image, rng):
    impulse = np.zeros(image.shape[:2])
    impulse[0, 0] = 1
    kernel = gaussian_filter(impulse, 0.8, mode="wrap")
    gain = 15 / 255 / np.linalg.norm(kernel)
    noise = gaussian_filter(rng.normal(size=image.shape), 0.8, mode="wrap", axes=(0, 1))
    noisy = image + gain * noise
    spectrum = kernel.size * abs(np.fft.fft2(gain * kernel)) ** 2
    return noisy, bm3d.bm3d_rgb(noisy, spectrum, PROFILE)


def add_jpeg_compressed_noise(image, rng):
    pixels = (255 * image + rng.normal(0, 15, image.shape)).round().clip(0, 255).astype(np.uint8)
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=75)
    noisy = np.asarray(Image.open(buffer)) / 255
    return noisy, bm3d.bm3d_rgb(noisy, 15 / 255, PROFILE)


def add_poisson_noise(image, rng):
    noisy = rng.poisson(64 * image) / 64
    return noisy, bm3d.bm3d_rgb(noisy, np.std(noisy - image), PROFILE)


def add_impulse_noise(image, rng):
    """The peer is a median filter at the pixels that are black or white."""
    draws = rng.random((*image.shape[:2], 1))
    noisy = np.select([draws < 0.015, draws > 0.985], [0.0, 1.0], image)
    is_extreme = (noisy == 0).all(axis=-1, keepdims=True) | (noisy == 1).all(axis=-1, keepdims=True)
    return noisy, np.where(is_extreme, median_filter(noisy, 3, axes=(0, 1)), noisy)


def compare_noise_types(images):
    for add_noise in (
        add_white_noise,
        add_faint_noise,
        add_correlated_noise,
        add_jpeg_compressed_noise,
        add_poisson_noise,
        add_impulse_noise,
    ):
        print(add_noise.__name__)
        scores = {"input": {}, "peer": {}, "sktcsc": {}}
        for name, image in images.items():
            noisy, peer_result = call_cached(add_noise, image, np.random.default_rng(1))
            for method, result in zip(scores, (noisy, peer_result, denoise_image(noisy))):
                scores[method][name] = compute_psnr(image, result)
        for method, image_scores in scores.items():
            report_scores(f"{method}: mean dB", image_scores)


def run_noise_types(args):
    compare_noise_types(load_kodak(args))


def run_held_out_photos(args):
    photos = dict(load_photos(args))
    compare_noise_types({name: photos[name] for name in ("im1", "im5", "coffee")})


def run_textures(args):
    rng = np.random.default_rng(1)
    for name in ("grass", "gravel", "brick"):
        texture = crop_center(getattr(data, name)(), 512)[..., 0]
        change = 255 * np.sqrt(np.mean((denoise_image(texture) - texture) ** 2))
        report_metric(f"{name}, clean: RMS change in gray levels", change, "<= 0.5")
        for std in (1, 2, 5):
            noisy = texture + rng.normal(0, std / 255, texture.shape)
            gain = compute_psnr(texture, denoise_image(noisy)) - compute_psnr(texture, noisy)
            report_metric(f"{name}, noise of {std}: dB above the input", gain, ">= 0")


if __name__ == "__main__":
    main(
        run_set11_strong_noise,
        run_set11_faint_noise,
        run_noise_types,
        run_held_out_photos,
        run_textures,
    )
