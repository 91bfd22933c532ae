"""Demosaicing and kriging against the ground truth, dense algebra and biharmonic inpainting."""

import numpy as np
import pytest
from inpainting_helpers import compute_rms, fill_sample, make_inpainter, make_random_mask
from numpy.testing import assert_allclose, assert_array_equal
from scipy.fft import dctn, idctn
from scipy.ndimage import gaussian_filter
from skimage import data
from skimage.restoration import inpaint_biharmonic

from sktcsc import mask_missing
from sktcsc._inpainting.missing_pattern import describe_missing_pattern
from sktcsc._inpainting.stages import cosine, kriging

IMAGE = data.astronaut()[80:145, 180:247].astype(float)
# The observed channel of each pixel in a cell.
BAYER = np.array([[1, 2], [0, 1]])
QUAD_BAYER = BAYER.repeat(2, axis=0).repeat(2, axis=1)
X_TRANS = np.block(
    [
        [np.array([[1, 1, 0], [1, 1, 2], [2, 0, 1]]), np.array([[1, 1, 2], [1, 1, 0], [0, 2, 1]])],
        [np.array([[1, 1, 2], [1, 1, 0], [0, 2, 1]]), np.array([[1, 1, 0], [1, 1, 2], [2, 0, 1]])],
    ]
)


def make_mosaic_mask(cell):
    height, width, n_channels = IMAGE.shape
    return np.tile(cell, (height, width))[:height, :width, None] != np.arange(n_channels)


def inpaint_channelwise(image, missing_mask):
    channels = [inpaint_biharmonic(image[..., c], missing_mask[..., c].copy()) for c in range(3)]
    return np.stack(channels, axis=-1)


@pytest.mark.parametrize("cell", [BAYER, QUAD_BAYER, X_TRANS], ids=["bayer", "quad", "x_trans"])
def test_mosaic_error_is_half_that_of_channelwise_interpolation(cell):
    missing_mask = make_mosaic_mask(cell)
    model = make_inpainter(max_iter=0)
    [filled] = model.fit_transform([mask_missing(IMAGE, missing_mask)])
    baseline = inpaint_channelwise(IMAGE, missing_mask)
    assert model.stage_weights_ == {"mosaic": 1.0}
    assert_array_equal(filled[~missing_mask], IMAGE[~missing_mask])
    assert compute_rms(filled - IMAGE) < 0.6 * compute_rms(baseline - IMAGE)


def test_mosaic_fill_is_independent_of_white_balance():
    mosaic = mask_missing(IMAGE - 100, make_mosaic_mask(BAYER))
    gains = np.array([2, 1, 0.01])
    filled = fill_sample(mosaic * gains, max_iter=0)
    assert_allclose(filled / gains, fill_sample(mosaic, max_iter=0), atol=0.1)


def test_unrelated_channels_of_a_mosaic_do_not_leak():
    image = np.stack([IMAGE[..., 0], IMAGE[::-1, :, 1], IMAGE[:, ::-1, 2]], axis=-1)
    missing_mask = make_mosaic_mask(BAYER)
    filled = fill_sample(mask_missing(image, missing_mask), max_iter=0)
    baseline = inpaint_channelwise(image, missing_mask)
    assert compute_rms(filled - image) < 1.1 * compute_rms(baseline - image)


def test_circular_boundary_keeps_the_phase_of_an_odd_sized_mosaic():
    mosaic = mask_missing(IMAGE, make_mosaic_mask(BAYER))
    filled = fill_sample(mosaic, max_iter=0, boundary="circular")
    assert_allclose(filled, fill_sample(mosaic, max_iter=0), atol=1e-3)


@pytest.mark.parametrize(
    ("missing_mask", "expected_period"),
    [
        (make_mosaic_mask(BAYER) | make_random_mask(IMAGE.shape, 0.05), 2),
        (make_mosaic_mask(X_TRANS), 6),
        (make_mosaic_mask(np.array([[0, 1, 2]])), 3),
        (make_random_mask(IMAGE.shape, 0.95), 0),
        (make_mosaic_mask(BAYER)[..., [1, 1, 1]], 0),
        (make_mosaic_mask(BAYER) | [False, False, True], 0),
    ],
    ids=["dead_pixels", "x_trans", "stripes", "random", "shared_by_channels", "absent_channel"],
)
def test_mosaic_period(missing_mask, expected_period):
    assert describe_missing_pattern(missing_mask[None]).mosaic_period == expected_period


def test_conditional_mean_matches_dense_algebra():
    rng = np.random.default_rng(0)
    shape = (7, 9)
    field = rng.normal(size=shape)
    precision = 1 + np.indices(shape).sum(axis=0) ** 2.0
    missing_mask = make_random_mask(shape, 0.3)
    basis = dctn(np.eye(field.size).reshape(-1, *shape), axes=(1, 2), norm="ortho")
    basis = basis.reshape(field.size, -1)
    covariance = basis / precision.ravel() @ basis.T
    is_observed = ~missing_mask.ravel()
    weights = np.linalg.solve(covariance[np.ix_(is_observed, is_observed)], field[~missing_mask])
    mask = missing_mask[None]
    [actual] = kriging._compute_conditional_mean(field[None], mask, precision, 1.0 * mask)
    assert_allclose(actual.ravel(), covariance[:, is_observed] @ weights, atol=0.02)


def test_kriging_learns_the_anisotropy_of_a_field():
    rows, columns = np.indices((96, 96)) + 1
    amplitudes = (rows**2 + (8 * columns) ** 2) ** -1.0
    field = idctn(amplitudes * np.random.default_rng(0).normal(size=rows.shape))
    missing_mask = (rows % 32 > 20) & (columns % 32 < 14) & (rows < 90) & (columns > 16)
    model = make_inpainter(max_iter=0)
    [filled] = model.fit_transform([mask_missing(field, missing_mask)])
    baseline = inpaint_biharmonic(field, missing_mask)
    assert "kriging" in model.stage_weights_
    assert compute_rms(filled - field) < 0.7 * compute_rms(baseline - field)


@pytest.mark.parametrize("sign", [1, -1])
def test_wide_peak_that_was_cut_off_is_recovered(sign):
    peak = np.exp(-np.square(np.indices((72, 72)) - 35.3).sum(axis=0) / 200)
    filled = fill_sample(mask_missing(sign * peak, peak > 0.7), max_iter=0)
    assert (sign * filled).max() == pytest.approx(1, abs=0.1)


def test_hole_on_a_circular_border_is_filled_as_well_as_inside():
    noise = np.random.default_rng(0).normal(size=(48, 64))
    field = gaussian_filter(noise, 4, mode="wrap")
    missing_mask = np.zeros(field.shape, bool)
    missing_mask[12:36, :12] = True
    incomplete = mask_missing(field, missing_mask)
    filled = fill_sample(incomplete, max_iter=0, boundary="circular")
    baseline = np.roll(fill_sample(np.roll(incomplete, 26, axis=1), max_iter=0), -26, axis=1)
    assert compute_rms(filled - field) < 1.5 * compute_rms(baseline - field)


def test_circular_boundary_reaches_the_stages_after_the_column_stage():
    noise = gaussian_filter(np.random.default_rng(0).normal(size=(20, 48)), 3, mode="wrap", axes=1)
    signals = noise / noise.std() + 3 * np.random.default_rng(1).normal(size=48)
    model = make_inpainter(max_iter=0, boundary="circular", sample_shape=(48,)).fit(signals)
    X = np.where(np.arange(48) < 3, np.nan, noise)
    fills = []
    for weights in {"columns": 1.0}, {"cosine": 1.0}, {"columns": 1.0, "cosine": 0.5}:
        model.stage_weights_ = weights
        fills.append(model.transform(X))
    assert_allclose(fills[2], (fills[0] + fills[1]) / 2, atol=1e-4)


def test_very_smooth_field_with_small_voids_is_filled_better_than_biharmonic():
    rng = np.random.default_rng(0)
    field = gaussian_filter(rng.normal(size=(64, 64)), 6)
    missing_mask = gaussian_filter(rng.normal(size=field.shape), 2) > 0.18
    filled = fill_sample(mask_missing(field, missing_mask), max_iter=0)
    assert compute_rms(filled - field) < compute_rms(
        inpaint_biharmonic(field, missing_mask) - field
    )


def test_static_hole_in_a_panning_video_is_filled_from_other_frames():
    frames = np.array([data.grass()[:40, 4 * i : 4 * i + 56] for i in range(8)], float)
    missing_mask = np.zeros(frames.shape, bool)
    missing_mask[:, 14:26, 22:34] = True
    X = [mask_missing(frames, missing_mask)]
    [filled] = make_inpainter(max_iter=0, channel_axis=None).fit_transform(X)
    assert compute_rms((filled - frames)[missing_mask]) < 0.5 * frames.std()


def test_mosaic_is_cropped_for_learning(monkeypatch):
    sizes = []

    def record_size(stack, *arguments):
        sizes.append(stack.size)
        return np.zeros_like(stack)

    monkeypatch.setattr(cosine, "_fill_stack", record_size)
    mosaic_mask = np.tile(BAYER, (100, 100))[..., None] != np.arange(3)
    make_inpainter(max_iter=1).fit([mask_missing(data.astronaut()[:200, :200], mosaic_mask)])
    assert 0 < sum(sizes) < mosaic_mask.size / 4


@pytest.mark.parametrize("stage_name", ["cosine", "patch_groups"])
def test_stage_alone_restores_a_texture_better_than_biharmonic(stage_name):
    texture = data.brick()[:64, :64].astype(float)
    missing_mask = make_random_mask(texture.shape, 0.6)
    X = [mask_missing(texture, missing_mask)]
    model = make_inpainter(max_iter=0).fit(X)
    model.stage_weights_ = {stage_name: 1.0}
    baseline = inpaint_biharmonic(texture, missing_mask)
    assert compute_rms(model.transform(X)[0] - texture) < 0.75 * compute_rms(baseline - texture)
