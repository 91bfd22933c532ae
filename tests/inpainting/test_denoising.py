"""Denoising against the ground truth, and against total variation and the median filter."""

import io

import numpy as np
import pytest
from inpainting_helpers import compute_rms, make_random_mask
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter, median_filter
from skimage import data
from skimage.restoration import denoise_tv_chambolle

from sktcsc import TensorCSCInpainter
from sktcsc._inpainting.denoising.denoiser import remove_estimated_noise, remove_white_noise
from sktcsc._inpainting.denoising.impulses import find_impulses

IMAGE = data.astronaut()[80:160, 180:260].astype(float)
GRAY_IMAGE = data.camera()[70:150, 190:270, None].astype(float)


def make_noise(shape, std, filter_width=0):
    """Gaussian noise that is correlated along all axes but the last."""
    white = np.random.default_rng(0).normal(size=shape)
    noise = gaussian_filter(white, filter_width, axes=range(len(shape) - 1))
    return std * noise / noise.std()


def compress_as_jpeg(image, quality):
    buffer = io.BytesIO()
    pixels = image.clip(0, 255).round().astype(np.uint8)
    Image.fromarray(pixels).save(buffer, "JPEG", quality=quality)
    return np.asarray(Image.open(buffer), float)


def make_denoiser(denoise=True, **parameters):
    return TensorCSCInpainter(2, max_iter=0, denoise=denoise, channel_axis=-1, **parameters)


def denoise_sample(sample, denoise=True, **parameters):
    return make_denoiser(denoise, **parameters).fit_transform([sample])[0]


def denoise_blindly(sample, seed=0):
    """Skip the estimator, whose validation of the inpainting stages takes most of the time."""
    filled_mask = np.zeros((1, *sample.shape), bool)
    default_std = np.full(sample.shape[-1], np.nan)
    return remove_estimated_noise(sample[None], filled_mask, default_std, False, seed, 1)[0]


def denoise_as_white(sample, std):
    return remove_white_noise(sample[None], np.full(sample.shape[-1], std), False, 1)[0]


@pytest.mark.parametrize("std", [5, 25])
@pytest.mark.parametrize("image", [IMAGE, IMAGE[..., 1:2]], ids=["color", "gray"])
def test_white_noise_error_is_below_tuned_total_variation(image, std):
    noisy = image + make_noise(image.shape, std)
    baselines = [denoise_tv_chambolle(noisy, std * k, channel_axis=-1) for k in (0.3, 0.6, 1)]
    baseline_error = min(compute_rms(baseline - image) for baseline in baselines)
    assert compute_rms(denoise_sample(noisy) - image) < 0.95 * baseline_error


@pytest.mark.parametrize("std", [0.3, 1])
def test_noise_is_separated_from_the_increments_of_a_random_walk(std):
    walk = np.random.default_rng(1).standard_normal((8000, 1)).cumsum(axis=0)
    model = make_denoiser()
    [denoised] = model.fit_transform([walk + np.random.default_rng(0).normal(0, std, walk.shape)])
    assert_allclose(model.noise_level_, std, rtol=0.25)
    assert compute_rms(denoised - walk) < std


@pytest.mark.parametrize("shape", [(3000, 1), (1, 3000, 1), (72, 72, 2), (20, 24, 24, 1)])
def test_correlated_noise_is_removed_along_any_number_of_axes(shape):
    clean = np.sin(np.indices(shape).sum(axis=0) / 12)
    noisy = clean + make_noise(shape, 0.2, filter_width=0.8)
    assert compute_rms(denoise_blindly(noisy) - clean) < 0.12


def test_noise_shared_by_all_channels_is_removed_as_in_a_gray_image():
    noisy = GRAY_IMAGE + make_noise(GRAY_IMAGE.shape, 20)
    denoised = denoise_blindly(noisy.repeat(3, axis=-1))
    assert_allclose(denoised, denoise_blindly(noisy).repeat(3, axis=-1), atol=0.5)
    assert compute_rms(denoised - GRAY_IMAGE) < 10


def test_noise_partly_shared_by_the_channels_is_removed():
    shared = np.random.default_rng(1).normal(0, 8, (*IMAGE.shape[:2], 1))
    noisy = IMAGE + shared + make_noise(IMAGE.shape, 8)
    baseline_error = compute_rms(denoise_as_white(noisy, 8) - IMAGE)
    assert compute_rms(denoise_blindly(noisy) - IMAGE) < 0.8 * baseline_error


def test_poisson_noise_is_removed_without_bias():
    rows, columns = np.indices((80, 80, 1))[:2]
    rates = 0.5 + 30 * np.exp(-((rows % 27 - 13) ** 2 + (columns % 23 - 11) ** 2) / 16)
    counts = np.random.default_rng(0).poisson(rates).astype(float)
    denoised = denoise_blindly(counts)
    baseline = denoise_as_white(counts, np.std(counts - rates))
    assert compute_rms(denoised - rates) < 0.8 * compute_rms(baseline - rates)
    assert denoised[rates < 0.6].mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("quality", [60, 70])
def test_noise_is_removed_after_jpeg_compression_and_cropping(quality):
    image = data.camera()[60:180, 180:300]
    noisy = image + make_noise(image.shape, 10)
    decoded = compress_as_jpeg(noisy, quality)[3:, 5:, None]
    image = image[3:, 5:, None]
    baseline_error = compute_rms(denoise_as_white(decoded, 10) - image)
    assert compute_rms(denoise_blindly(decoded) - image) < 1.04 * baseline_error


def test_noise_added_after_jpeg_compression_is_removed_from_all_channels():
    image = compress_as_jpeg(data.astronaut()[:128, 150:278], 75)
    noisy = image + make_noise(image.shape, 2)
    baseline_error = compute_rms(denoise_as_white(noisy, 2) - image)
    assert compute_rms(denoise_blindly(noisy) - image) < 1.04 * baseline_error


@pytest.mark.parametrize("load_texture", [data.grass, data.gravel, data.brick])
def test_faintly_noisy_texture_is_not_degraded(load_texture):
    texture = load_texture()[200:328, 200:328, None].astype(float)
    assert compute_rms(denoise_blindly(texture) - texture) < 0.5  # Half of a gray level.
    noisy = texture + make_noise(texture.shape, 2)
    assert compute_rms(denoise_blindly(noisy) - texture) <= compute_rms(noisy - texture)


@pytest.mark.parametrize(
    ("size", "row", "column"),
    [(80, 200, 0), (80, 297, 289), (80, 319, 4), (80, 317, 35), (80, 321, 386), (128, 334, 5)],
)
def test_small_clean_texture_is_not_taken_for_noise(size, row, column):
    texture = data.grass()[row : row + size, column : column + size, None].astype(float)
    assert compute_rms(denoise_blindly(texture) - texture) < 0.5


def test_widely_correlated_noise_in_a_small_photo_is_removed():
    image = data.coffee()[100:228, 200:328, 1:2].astype(float)
    draws = gaussian_filter(
        np.random.default_rng(0).normal(size=(5, *image.shape)), 1.2, axes=(1, 2)
    )
    errors = [
        compute_rms(denoise_blindly(image + 15 * draw / draw.std()) - image) for draw in draws
    ]
    assert max(errors) < 12


@pytest.mark.parametrize(
    "clean",
    [
        make_noise((64, 64, 1), 1, filter_width=1),
        np.random.default_rng(0).normal(size=(4000, 1)).cumsum(axis=0) / 30,
        np.indices((64, 64, 1)).prod(axis=0) + np.indices((64, 64, 1))[:2].sum(axis=0) // 21 % 2.0,
    ],
    ids=["gaussian_field", "random_walk", "two_level_stripes"],
)
def test_clean_sample_is_nearly_unchanged(clean):
    assert compute_rms(denoise_blindly(clean) - clean) < 0.01


def test_seed_selects_the_patches_of_a_long_signal():
    noisy = np.sin(np.arange(9000)[:, None] / 9) + make_noise((9000, 1), 0.2)
    assert 0 < compute_rms(denoise_blindly(noisy, seed=0) - denoise_blindly(noisy, seed=1)) < 0.005


def test_isolated_feature_survives():
    clean = np.zeros((48, 48, 1))
    clean[20:22, 30:32] = 10
    denoised = denoise_as_white(clean + make_noise(clean.shape, 1), 1)
    assert denoised[20:22, 30:32].mean() > 8


def test_salt_and_pepper_is_inpainted():
    impulse_mask = make_random_mask(IMAGE.shape[:2], 0.04)[..., None]
    noisy = np.where(impulse_mask, 255.0 * make_random_mask(impulse_mask.shape, 0.5, seed=1), IMAGE)
    baseline = np.where(impulse_mask, median_filter(noisy, 3, axes=(0, 1)), IMAGE)
    errors = (denoise_sample(noisy) - IMAGE)[impulse_mask[..., 0]]
    assert compute_rms(errors) < 0.8 * compute_rms((baseline - IMAGE)[impulse_mask[..., 0]])


def test_spikes_of_random_height_are_found():
    signal = np.sin(np.arange(2000)[:, None] / 15) + make_noise((2000, 1), 0.05)
    spike_mask = np.arange(2000)[:, None] % 97 == 50
    signal[spike_mask] += np.random.default_rng(1).uniform(1.5, 3, spike_mask.sum())
    assert_array_equal(find_impulses(signal[None])[0], spike_mask)


@pytest.mark.parametrize(
    "sample",
    [
        IMAGE,
        (IMAGE + make_noise(IMAGE.shape, 40)).clip(0, 255),
        np.random.default_rng(0).poisson(IMAGE / 100).astype(float),
        np.where(make_random_mask(IMAGE.shape, 0.4), np.nan, IMAGE),
    ],
    ids=["clean", "clipped", "low_counts", "incomplete"],
)
def test_valid_entries_are_not_impulses(sample):
    assert find_impulses(sample[None]).mean() < 0.003


@pytest.mark.parametrize(
    "clean",
    [
        np.sin(1.3 * np.arange(1500)),
        np.sin(np.arange(1500) ** 2 / 2000),
        np.resize([0.0, 1, 1, 1, 1, 1, 1], 1500),
        np.where(np.eye(48) + (np.arange(48) % 16 == 5), 0.0, 1.0),
    ],
    ids=["tone", "chirp", "weekly_dip", "thin_lines"],
)
def test_short_cycles_and_thin_lines_are_not_removed_as_impulses(clean):
    noisy = clean[..., None] + make_noise((*clean.shape, 1), 0.05)
    assert compute_rms(denoise_sample(noisy)[..., 0] - clean) < 0.05


@pytest.mark.parametrize(("length", "density"), [(500, 0.05), (2000, 0.01), (2000, 0.3)])
def test_clean_sparse_series_is_unchanged_beside_a_noisy_channel(length, density):
    is_event = make_random_mask((length,), density)
    rain = is_event * np.random.default_rng(1).exponential(3, length)
    wave = np.sin(np.arange(length) / 9)
    series = np.column_stack([rain, 10.0 * np.roll(is_event, 50), wave + make_noise([length], 0.3)])
    series[::37] = np.nan
    denoised = denoise_sample(series)
    is_observed = ~np.isnan(series[:, 0])
    assert_array_equal(denoised[is_observed, :2], series[is_observed, :2])
    assert compute_rms(denoised[:, 2] - wave) < 0.2


def test_spike_train_loses_its_noise_and_keeps_its_spikes():
    spikes = 10.0 * make_random_mask((2000, 1), 0.01)
    errors = denoise_sample(spikes + make_noise(spikes.shape, 0.2)) - spikes
    assert compute_rms(errors) < 0.8 * 0.2
    assert abs(errors[spikes > 0]).max() < 1


@pytest.mark.parametrize("density", [0.1, 0.25, 0.4])
def test_dense_spike_train_is_not_taken_for_noise(density):
    spikes = 10.0 * make_random_mask((2000, 1), density, seed=1)
    noisy = spikes + make_noise(spikes.shape, 0.5)
    assert not find_impulses(noisy[None]).any()
    assert compute_rms(denoise_blindly(noisy) - spikes) < 0.51


@pytest.mark.parametrize("filter_width", [1.5, 2, 3])
def test_smooth_random_signal_loses_only_its_white_noise(filter_width):
    clean = make_noise((4000, 1), 1, filter_width)
    noisy = clean + np.random.default_rng(1).normal(0, 0.2, clean.shape)
    assert compute_rms(denoise_blindly(noisy) - clean) < 0.17


@pytest.mark.parametrize("length", [200, 256])
def test_short_series_is_denoised(length):
    wave = np.sin(np.arange(length)[:, None] / 15)
    assert compute_rms(denoise_sample(wave + make_noise(wave.shape, 0.2)) - wave) < 0.12


@pytest.mark.parametrize("seed", [0, 1])
def test_series_of_low_counts_is_denoised(seed):
    rates = 1 + np.sin(np.arange(2000)[:, None] / 30)
    counts = np.random.default_rng(seed).poisson(rates).astype(float)
    assert find_impulses(counts[None]).mean() < 0.003
    assert compute_rms(denoise_blindly(counts) - rates) < 0.25


def test_small_text_is_not_removed_as_impulses():
    canvas = Image.new("L", (128, 96), 240)
    ImageDraw.Draw(canvas).multiline_text((2, 0), "Total: 3.14 kg, in 27 boxes.\n" * 7, fill=20)
    text = np.asarray(canvas, float)[..., None]
    assert not find_impulses(text[None]).any()
    assert find_impulses((text + make_noise(text.shape, 8))[None]).mean() < 0.001
    impulse_mask = make_random_mask(text.shape, 0.03)
    detected_mask = find_impulses(np.where(impulse_mask, 0.0, text)[None])[0]
    assert detected_mask[impulse_mask].mean() > 0.3
    assert detected_mask[~impulse_mask].mean() < 0.003


def test_pairs_of_specks_are_impulses():
    impulse_mask = make_random_mask(GRAY_IMAGE.shape, 0.005)
    impulse_mask |= np.roll(impulse_mask, 1, axis=1)
    detected_mask = find_impulses(np.where(impulse_mask, 255.0, GRAY_IMAGE)[None])[0]
    assert detected_mask[impulse_mask].mean() > 0.8


def test_zero_padded_signal_is_denoised():
    wave = np.sin(np.arange(1000)[:, None] / 9)
    padded = np.pad(wave + make_noise(wave.shape, 0.3), [(700, 700), (0, 0)])
    assert compute_rms(denoise_sample(padded)[700:-700] - wave) < 0.2


@pytest.mark.parametrize(("filter_width", "max_error"), [(0, 10), (0.8, 13)])
def test_incomplete_sample_is_filled_and_denoised(filter_width, max_error):
    noisy = IMAGE + make_noise(IMAGE.shape, 20, filter_width)
    noisy[make_random_mask((80, 80), 0.4, seed=1)] = np.nan
    assert compute_rms(denoise_sample(noisy) - IMAGE) < max_error


def test_circular_boundary_improves_the_borders():
    rows, columns = np.indices((48, 48, 1))[:2] * 2 * np.pi / 48
    clean = np.sin(rows) * np.cos(2 * columns)
    noisy = clean + make_noise(clean.shape, 0.5)
    border_errors = [
        compute_rms((denoise_sample(noisy, 0.5, boundary=boundary) - clean)[[0, -1]])
        for boundary in ("circular", "open")
    ]
    assert border_errors[0] < 0.9 * border_errors[1]


def test_each_channel_has_its_own_noise_level_and_unit():
    series = np.sin(np.arange(3000)[:, None] / [5, 9]) * [1, 1e6]
    model = make_denoiser()
    [denoised] = model.fit_transform([series + make_noise(series.shape, 1) * [0.3, 1e5]])
    assert_allclose(model.noise_level_, [0.3, 1e5], rtol=0.1)
    assert (np.std(denoised - series, axis=0) < [0.1, 4e4]).all()


def test_each_sample_has_its_own_noise_level():
    model = make_denoiser().fit([IMAGE + make_noise(IMAGE.shape, 40)])
    [denoised] = model.transform([IMAGE + make_noise(IMAGE.shape, 3)])
    assert compute_rms(denoised - IMAGE) < 3


def test_small_samples_use_the_noise_level_of_fit():
    phases = np.random.default_rng(1).uniform(0, 6, (40, 1, 1))
    signals = np.sin(np.arange(200)[:, None] / 8 + phases)
    noisy = signals + make_noise(signals.shape, 0.3)
    model = make_denoiser().fit(noisy)
    assert compute_rms(model.transform(noisy[:2]) - signals[:2]) < 0.15


def test_number_is_the_standard_deviation_of_white_noise():
    noisy = GRAY_IMAGE + make_noise(GRAY_IMAGE.shape, 20)
    model = make_denoiser().fit([noisy])
    results = {std: model.set_params(denoise=std).transform([noisy])[0] for std in (0, 1, 20, 80)}
    errors = {std: compute_rms(result - GRAY_IMAGE) for std, result in results.items()}
    assert errors[20] < 0.5 * errors[1]
    assert errors[20] < 0.8 * errors[80]
    assert_array_equal(results[0], noisy)


def test_constant_sample_is_unchanged():
    assert_array_equal(denoise_sample(np.full((40, 40, 1), 3.0)), 3)


@pytest.mark.parametrize("value", [-1, np.nan, "auto", None])
def test_invalid_denoise_raises(value):
    with pytest.raises(ValueError, match="denoise"):
        denoise_sample(IMAGE, value)
