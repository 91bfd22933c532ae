"""The inpainter on images and videos, against the truth and biharmonic interpolation."""

import numpy as np
import pytest
from dense import DenseProblem, make_random_problem
from inpainting_helpers import compute_rms, make_inpainter, make_random_mask
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter
from skimage import data
from skimage.restoration import inpaint_biharmonic
from sklearn.model_selection import GridSearchCV

from sktcsc import TensorCSCDictionaryLearning, TensorCSCInpainter, mask_missing
from sktcsc._inpainting import pipeline, tiles
from sktcsc._inpainting.stages import cosine
from sktcsc.datasets import make_convolutional_data

PHOTO = data.coffee()[180:276, 160:256] / 255
SMALL_PHOTO = mask_missing(PHOTO[:32, :32], make_random_mask((32, 32), 0.3))


def fill_masked(sample, missing_mask, **parameters):
    return make_inpainter(**parameters).fit_transform([mask_missing(sample, missing_mask)])[0]


@pytest.mark.parametrize(
    ("image", "missing_mask", "min_gain_db"),
    [
        (PHOTO, make_random_mask((96, 96), 0.5), 1.0),
        (PHOTO, np.add.outer(np.arange(96), 2 * np.arange(96)) % 31 < 6, 0.0),
        (data.brick()[:96, :96, None] / 255, make_random_mask((96, 96), 0.5), 3.0),
    ],
)
def test_fill_is_better_than_biharmonic(image, missing_mask, min_gain_db):
    baseline = inpaint_biharmonic(image, missing_mask, channel_axis=-1)
    [filled] = TensorCSCInpainter().fit_transform([mask_missing(image, missing_mask)])
    assert 20 * np.log10(compute_rms(baseline - image) / compute_rms(filled - image)) > min_gain_db
    assert_array_equal(filled[~missing_mask], image[~missing_mask])


def test_bayer_pattern_uses_the_other_channels():
    missing_mask = np.tile(np.arange(3) != np.array([[0, 1], [1, 2]])[..., None], (48, 48, 1))
    planes = [inpaint_biharmonic(PHOTO[..., c], missing_mask[..., c].copy()) for c in range(3)]
    baseline_error = compute_rms(np.stack(planes, axis=-1) - PHOTO)
    assert compute_rms(fill_masked(PHOTO, missing_mask) - PHOTO) < baseline_error


def test_deviations_of_a_mosaic_are_calibrated():
    missing_mask = np.tile(np.arange(3) != np.array([[0, 1], [1, 2]])[..., None], (48, 48, 1))
    X = [np.where(missing_mask, np.nan, PHOTO)]
    [filled], [std] = make_inpainter().fit(X).transform(X, return_std=True)
    assert 0.82 < np.mean((abs(filled - PHOTO) <= 1.645 * std)[missing_mask]) < 0.97


def test_wide_hole_is_smooth_and_in_range():
    image = 10 + PHOTO
    filled = fill_masked(image, np.pad(np.ones((56, 56), bool), 20))
    assert image.min() <= filled.min() <= filled.max() <= image.max()
    assert abs(np.diff(filled[32:64, 32:64], axis=0)).max() < 0.05


def test_missing_frame_is_better_than_the_mean_of_its_neighbors():
    video = np.array([PHOTO[:32, shift : shift + 32] for shift in range(12)])
    missing_mask = np.broadcast_to((np.arange(12) == 5)[:, None, None], (12, 32, 32))
    [filled] = make_inpainter().fit_transform(mask_missing(video, missing_mask)[None])
    baseline_error = compute_rms(video[[4, 6]].mean(axis=0) - video[5])
    assert compute_rms(filled[5] - video[5]) < 0.8 * baseline_error


def test_frames_of_low_rank_fill_each_other():
    rng = np.random.default_rng(0)
    field = np.tensordot(rng.normal(size=(16, 2)), rng.normal(size=(2, 16, 20)), 1)
    clouds = gaussian_filter(rng.normal(size=field.shape), (0, 2, 2)) > 0.08
    filled = fill_masked(field, clouds, channel_axis=None, max_iter=0)
    assert compute_rms((filled - field)[clouds]) < 0.1 * field.std()


def test_hole_in_one_channel_follows_the_others():
    missing_mask = np.pad(np.ones((40, 40, 1), bool), [(28, 28), (28, 28), (1, 1)])
    baseline = inpaint_biharmonic(PHOTO[..., 1], missing_mask[..., 1].copy())
    errors = (fill_masked(PHOTO, missing_mask) - PHOTO)[..., 1]
    assert compute_rms(errors) < 0.3 * compute_rms(baseline - PHOTO[..., 1])


def test_callback_can_fill():
    errors = []

    def record_error(model):
        errors.append(compute_rms(model.transform([SMALL_PHOTO])[0] - PHOTO[:32, :32]))

    make_inpainter(callback=record_error).fit([SMALL_PHOTO])
    assert len(errors) == 2
    assert max(errors) < 0.03


def test_spectral_cube_uses_its_low_rank():
    rng = np.random.default_rng(0)
    cube = rng.random((24, 24, 3)) @ rng.random((3, 60))
    filled = fill_masked(cube, make_random_mask(cube.shape, 0.7), channel_axis=-1)
    assert compute_rms(filled - cube) < 0.02


def test_sparse_data_selects_the_sparse_stage():
    X, _ = make_convolutional_data(random_state=0)
    missing_mask = make_random_mask(X.shape[:-1], 0.3)
    model = TensorCSCInpainter(4, atom_shape=(6, 6), max_iter=10)
    filled = model.fit_transform(mask_missing(X, missing_mask))
    assert model.stage_weights_["sparse"] > 0.9
    assert compute_rms((filled - X)[missing_mask]) < 0.35 * X.std()


@pytest.mark.parametrize("solver", ["cd", "admm"])
def test_unrefined_fill_is_the_lasso_solution(solver):
    atoms, sample = make_random_problem(0, (8, 7), (3, 3), n_channels=4, missing=0.3)
    problem = DenseProblem(atoms, sample, 0.3)
    problem.compute_optimum()
    solution = (problem.matrix @ problem.z.value).reshape(sample.shape)
    model = TensorCSCInpainter(
        dict_init=atoms, max_iter=0, alpha=0.3, background=None, refine=False, code_tol=1e-9
    )
    [filled] = model.set_params(solver=solver).fit_transform([sample])
    assert_allclose(filled, np.where(np.isnan(sample), solution, sample), atol=1e-4)


def test_atoms_from_complete_images_fill_samples_of_any_size_and_scale():
    learner = TensorCSCDictionaryLearning(16, max_iter=3).fit([PHOTO[48:]])
    model = TensorCSCInpainter(dict_init=learner.components_, max_iter=0).fit([PHOTO[48:]])
    truths = [PHOTO[:37, :41], PHOTO[:9, :50]]
    samples = [mask_missing(truth, make_random_mask(truth.shape[:2], 0.4)) for truth in truths]
    filled = model.transform([*samples, 1e4 * samples[0], PHOTO])
    for estimate, sample, truth in zip(filled, samples, truths):
        baseline = inpaint_biharmonic(truth, np.isnan(sample[..., 0]), channel_axis=-1)
        assert compute_rms(estimate - truth) < 1.1 * compute_rms(baseline - truth)
    assert_allclose(filled[2], 1e4 * filled[0], rtol=1e-4)
    assert_array_equal(filled[3], PHOTO)


@pytest.mark.parametrize("refine", [True, False])
def test_grid_search_on_one_image_compares_different_models(refine):
    grid = {"alpha": [0.01, 0.3], "rho": [1.0, 4.0]}
    search = GridSearchCV(make_inpainter(refine=refine), grid, cv=[([0], [0])], refit=False)
    search.fit([SMALL_PHOTO[:24, :24]])
    assert search.best_params_["alpha"] == 0.01
    assert len(set(search.cv_results_["mean_test_score"])) == 4


def test_random_state_governs_the_holdout_masks():
    atoms = np.random.default_rng(0).normal(size=(2, 4, 4, 3))
    models = [
        TensorCSCInpainter(dict_init=atoms, max_iter=0, random_state=seed).fit([SMALL_PHOTO])
        for seed in (1, 1, 2)
    ]
    scores = [model.score([SMALL_PHOTO]) for model in models]
    assert scores[0] == scores[1] != scores[2]
    # The deviations are fitted to the held-out entries; weights may round to the same values.
    stds = [model.transform([SMALL_PHOTO], return_std=True)[1][0].sum() for model in models]
    assert stds[0] == stds[1] != stds[2]
    assert models[0].stage_weights_ == models[1].stage_weights_


@pytest.mark.parametrize(
    ("module", "limit"),
    [
        (cosine, "_MAX_TILE_COEFFICIENTS"),
        (tiles, "_MAX_TILE_ENTRIES"),
        (pipeline, "_MAX_REGION_ENTRIES"),
    ],
)
def test_tiles_leave_no_seams(monkeypatch, module, limit):
    X = [mask_missing(PHOTO, make_random_mask((96, 96), 0.5))]
    model = make_inpainter(max_iter=1).fit(X)
    [untiled] = model.transform(X)
    monkeypatch.setattr(module, limit, 1)
    [tiled] = model.transform(X)
    error = compute_rms(untiled - PHOTO)
    assert compute_rms(tiled - untiled) > 0
    if module is not pipeline:  # Regions have their own means and their own grid of patches.
        assert compute_rms(tiled - untiled) < 0.2 * error
    assert compute_rms(tiled - PHOTO) < 1.03 * error
    assert_array_equal(model.set_params(n_jobs=2).transform(X)[0], tiled)


@pytest.mark.parametrize("shape", [(200,), (20, 40), (40, 48)])
def test_circular_boundary_fills_an_edge_like_the_interior(shape):
    noise = np.random.default_rng(0).normal(size=(2, *shape))
    fields = gaussian_filter(noise, 4, mode="wrap", axes=range(1, noise.ndim))
    fields = fields / fields.std() + 0.02 * noise
    missing_mask = np.broadcast_to(np.arange(shape[-1]) >= shape[-1] - 6, fields.shape)
    errors = []
    for shift in 0, shape[-1] // 2:
        X = np.roll(np.where(missing_mask, np.nan, fields), shift, axis=-1)
        model = make_inpainter(boundary="open" if shift else "circular", max_iter=0)
        filled = model.set_params(channel_axis=None).fit_transform(list(X))
        errors.append(compute_rms(np.roll(filled, -shift, axis=-1) - fields))
    assert errors[0] < 1.5 * errors[1]


def test_hole_in_a_pattern_continues_it():
    row, column = np.indices((128, 128))
    wall = np.where((row % 14 < 2) | ((column + 11 * (row // 14)) % 22 < 2), 0.2, 0.7)
    noisy = wall + np.random.default_rng(0).normal(0, 0.01, wall.shape)
    missing_mask = np.pad(np.ones((24, 24), bool), 52)
    model = make_inpainter(max_iter=1)
    [filled] = model.fit_transform([mask_missing(noisy, missing_mask)])
    assert min(model.patch_shape_) >= 24
    assert compute_rms((filled - wall)[missing_mask]) < 0.15 * wall.std()


def test_refine_can_be_set_after_fit():
    truth = PHOTO[:48, :48]
    X = [mask_missing(truth, make_random_mask((48, 48), 0.5))]
    model = TensorCSCInpainter(4, max_iter=1, refine=False)
    unrefined_error = compute_rms(model.fit_transform(X)[0] - truth)
    [refined] = model.set_params(refine=True).transform(X)
    assert compute_rms(refined - truth) < 0.8 * unrefined_error


def test_only_regions_around_missing_entries_are_processed(monkeypatch):
    image = np.tile(PHOTO[..., 0], (8, 8))
    model = TensorCSCInpainter(4, max_iter=0).fit([mask_missing(PHOTO[..., 0], np.eye(96) > 0)])
    np.fill_diagonal(image, np.nan)
    sizes = []
    run_pipeline = pipeline.run_pipeline

    def record_size(stages, stack, *arguments):
        sizes.append(stack.values.size)
        return run_pipeline(stages, stack, *arguments)

    monkeypatch.setattr(pipeline, "run_pipeline", record_size)
    [filled] = model.transform([image])
    assert 0 < sum(sizes) < 0.4 * image.size
    assert compute_rms(filled.diagonal() - np.tile(PHOTO[..., 0].diagonal(), 8)) < 0.03


@pytest.mark.parametrize(
    "shape", [(2,), (9,), (2, 2), (1, 40), (7, 300), (9, 10, 11), (3, 4, 5, 6)]
)
@pytest.mark.parametrize("denoise", [False, 0.01])
def test_unusual_shapes_follow_a_ramp(shape, denoise):
    ramp = np.indices(shape).sum(axis=0) / 10
    missing_mask = np.arange(ramp.size).reshape(shape) % 7 == 1
    model = TensorCSCInpainter(2, max_iter=1, channel_axis=None, denoise=denoise)
    X = [mask_missing(ramp, missing_mask)]
    [filled], [std] = model.fit(X).transform(X, return_std=True)
    assert compute_rms(filled - ramp) < 0.08
    assert_array_equal(std > 0, missing_mask)


@pytest.mark.parametrize("refine", [True, False])
def test_image_deviations_cover_the_truth_and_follow_the_texture(refine):
    image = data.camera()[60:156, 170:266].astype(float)
    missing_mask = make_random_mask(image.shape, 0.4)
    X = [mask_missing(image, missing_mask)]
    [filled], [std] = make_inpainter(refine=refine).fit(X).transform(X, return_std=True)
    errors = abs(filled - image)[missing_mask]
    std = std[missing_mask]
    assert 0.85 < np.mean(errors <= 1.645 * std) < 0.95
    assert errors[std > np.median(std)].mean() > 3 * errors[std < np.median(std)].mean()
