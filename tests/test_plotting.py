import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from dense import make_coder
from matplotlib.dates import date2num
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

from sktcsc import OneBitTensorCompleter, TensorCSCDictionaryLearning, plotting
from sktcsc.datasets import make_convolutional_data, make_one_bit_tensor

SPECIAL_LABEL = r"$\not math$ & _100%"


@pytest.fixture(scope="module")
def completer():
    X, y, _ = make_one_bit_tensor((12, 15, 3), 2000, random_state=0)
    days = pd.date_range("2024-01-01", periods=3)
    table = pd.DataFrame({SPECIAL_LABEL: X[:, 0], "item": X[:, 1], "day": days[X[:, 2]]})
    table["item"] = [f"{SPECIAL_LABEL}{item:02}" for item in table["item"]]
    return OneBitTensorCompleter().fit(table, np.where(y > 0, SPECIAL_LABEL, "!"))


def test_atoms_are_sorted_by_usage():
    X, _ = make_convolutional_data(3, random_state=0)
    model = TensorCSCDictionaryLearning(4, atom_shape=(6, 6), max_iter=3).fit(X)
    _, ax = plt.subplots()
    image = plotting.plot_atoms(model, ax=ax)
    assert image.axes is ax
    for corner, index in [(0, model.usage_.argmax()), (7, model.usage_.argmin())]:
        atom = model.components_[index]
        pixels = image.get_array()[corner : corner + 6, corner : corner + 6, :3]
        assert_allclose(pixels, 0.5 + atom / abs(atom).max() / 2)


@pytest.mark.parametrize(
    ("shape", "n_pixels"),
    [
        ((9, 6), 54),
        ((4, 5, 1), 20),
        ((4, 5, 200), 8 * 20),
        ((3, 4, 5, 3), 3 * 20),
        ((3, 4, 5, 2), 6 * 20),
        ((2, 3, 4, 5, 1), 3 * 20),
    ],
)
def test_mosaic_contains_every_pixel_of_each_atom(shape, n_pixels):
    atoms = np.random.default_rng(0).normal(size=(7, *shape))
    atoms[0] = 0
    mosaic = plotting.plot_atoms(atoms, max_atoms=5).get_array()
    assert mosaic[..., 3].sum() == 5 * n_pixels
    assert 0 <= mosaic.min() <= mosaic.max() <= 1


def get_texts(artists):
    return [artist.get_text() for artist in artists]


def test_signal_atoms_are_curves_on_a_time_axis():
    names = ["_a", SPECIAL_LABEL]
    first, second = plotting.plot_atoms([[[1, -2], [2, 0]]], channel_names=names, sampling_rate=10)
    assert_allclose([first.get_ydata(), second.get_ydata()], [[0.225, 0.45], [-0.45, 0]])
    ax = first.axes
    ax.figure.canvas.draw()
    assert get_texts(ax.get_legend().get_texts()) == names
    assert ax.get_xlabel() == "time (s)"
    assert ax.get_xticks()[-1] == 1
    assert get_texts(ax.get_xticklabels())[-1] == "0.1"
    with pytest.raises(ValueError, match="each of 2 channels"):
        plotting.plot_atoms(np.ones((1, 5, 2)), channel_names=["a"])


def test_atoms_and_events_of_a_table_share_indices_colors_and_names():
    waveforms = np.array([[1, 4, 2, 1, 0], [1, -1, 1, -3, 1]])
    weights = np.array([[1, 2], [2, -1]])
    atoms = waveforms[..., None] * weights[:, None] / 10
    signal = np.zeros((60, 2))
    signal[10:15] = 2 * atoms[0]
    signal[40:45] = 5 * atoms[1]
    table = pd.DataFrame(
        signal, pd.date_range("2024-01-01", periods=60, freq="h"), ["a", SPECIAL_LABEL]
    )
    model = make_coder(atoms, table, alpha=0.3, atom_rank=1).set_params(max_iter=1).fit(table)

    lines = plotting.plot_atoms(model)
    ax = lines[0].axes
    assert get_texts(ax.texts) == ["1", "0"]
    assert get_texts(ax.get_xticklabels(minor=True)) == ["a", SPECIAL_LABEL]
    assert_allclose(
        [bar.get_height() for bar in ax.patches], [0.45, -0.225, 0.225, 0.45], atol=1e-3
    )

    markers = plotting.plot_activations(model, table)
    assert_allclose(markers.get_offsets()[:, 0], date2num(table.index[[43, 11]]), rtol=1e-12)
    assert_allclose(markers.get_facecolors(), [line.get_color() for line in lines])
    assert get_texts(markers.axes.get_yticklabels()) == ["a", SPECIAL_LABEL, "atom 0", "atom 1"]
    assert_array_equal(markers.get_offsets()[:, 1], markers.axes.get_yticks()[[3, 2]])
    panels = plotting.plot_inpainting(table.drop(table.index[20:30]), table)
    assert np.isnan(panels[1][0].get_ydata()).sum() == 10
    with pytest.raises(ValueError, match="columns in one order"):
        plotting.plot_inpainting(table, table.iloc[:, ::-1])
    for artist in (ax, markers, panels[0][0]):
        artist.figure.canvas.draw()


@pytest.mark.parametrize("boundary", ["open", "circular"])
@pytest.mark.parametrize("frames", [(), (7,)])
def test_markers_are_at_the_atom_center(boundary, frames):
    atom = np.random.default_rng(0).normal(size=(3,) * (len(frames) + 2))
    sample = np.zeros((*frames, 12, 14))
    sample[*[slice(1, 4)] * len(frames), 4:7, 8:11] = atom
    model = make_coder(atom[None, ..., None], [sample], alpha=0.1, boundary=boundary)
    markers = plotting.plot_activations(model, sample, max_codes=1, frame=2 if frames else None)
    assert_array_equal(markers.get_offsets(), [[9, 5]])


def test_inpainting_panels_show_the_fill_and_its_error():
    truth = np.random.default_rng(0).random((3, 5, 6, 7))
    filled = truth.copy()
    filled[:, 2, 1, 4] += 0.25
    incomplete = np.where(filled == truth, truth, np.nan)
    before, after, error = (
        panel.get_array()
        for panel in plotting.plot_inpainting(incomplete, filled, truth, channel_axis=0)
    )
    assert np.argwhere((before != after).any(axis=-1)).tolist() == [[1, 4]]
    assert error.sum() == pytest.approx(0.25) == error[1, 4]
    assert len(plotting.plot_inpainting(incomplete[0, 2, 1], filled[0, 2, 1])) == 1
    with pytest.raises(ValueError, match="2 Axes"):
        plotting.plot_inpainting(incomplete[0, 2], filled[0, 2], ax=plt.gca())


def test_series_panels_mark_the_fills_and_their_bands():
    filled = pd.DataFrame(np.arange(30.0).reshape(10, 3), columns=["a", SPECIAL_LABEL, "c"])
    incomplete = filled.mask(filled.isin([13, 16, 5]))
    panels = plotting.plot_inpainting(
        incomplete, filled, std=2.0 * incomplete.isna(), max_channels=2
    )
    assert [lines[0].axes.get_ylabel() for lines in panels] == [SPECIAL_LABEL, "c"]
    _, fill = panels[0]
    assert fill.get_ydata()[fill.get_markevery()].tolist() == [13, 16]
    [band] = fill.axes.collections[0].get_paths()
    assert_allclose(band.get_extents().bounds, [3, 13 - 3.29, 3, 3 + 2 * 3.29], atol=0.01)
    fill.figure.canvas.draw()


def test_completion_shows_the_slice_and_keeps_labels_plain(completer):
    image = plotting.plot_completion(completer, pd.Timestamp("2024-01-02"), max_labels=8)
    assert_allclose(image.get_array(), completer.complete()[::2, ::2, 1])
    image.figure.canvas.draw()  # This raises if a label is parsed as mathtext.
    assert image.axes.get_xticklabels()[1].get_text() == f"{SPECIAL_LABEL}02"
    assert image.axes.get_title() == "day = 2024-01-02"
    with pytest.raises(ValueError, match="no label of day"):
        plotting.plot_completion(completer, pd.Timestamp("2025-01-01"))


def test_curves_match_the_fitted_attributes(completer):
    line = plotting.plot_convergence(completer, label="_" + SPECIAL_LABEL)
    line.figure.canvas.draw()
    assert_array_equal(line.get_ydata(), completer.objective_history_)
    assert [text.get_text() for text in line.axes.get_legend().get_texts()] == ["_" + SPECIAL_LABEL]
    sums = [line.get_ydata().sum() for line in plotting.plot_singular_values(completer)]
    assert_allclose(sums, completer.singular_values_.sum(axis=1), rtol=1e-6)


def test_unfitted_model_raises():
    with pytest.raises(NotFittedError):
        plotting.plot_atoms(TensorCSCDictionaryLearning())


def test_anomaly_scores_are_drawn_at_their_times():
    index = pd.date_range("2025-01-01", periods=600, freq="s")
    table = pd.DataFrame({"$a$": np.random.default_rng(0).normal(size=600)}, index)
    model = TensorCSCDictionaryLearning(2, atom_shape=8, max_iter=0).fit(table)
    table.iloc[300:400] = 0
    line = plotting.plot_anomalies(model, table, threshold=2)
    assert_allclose(line.get_xdata(), date2num(index))
    assert_array_equal(line.get_ydata(), model.score_anomalies(table)[0])


def test_anomaly_overlay_covers_only_pixels_above_the_threshold():
    image = np.random.default_rng(0).normal(size=(32, 32))
    model = TensorCSCDictionaryLearning(2, atom_shape=4, max_iter=0).fit([image])
    image[20:24, 4:8] += 10
    [scores] = model.score_anomalies([image])
    overlay = plotting.plot_anomalies(model, image, threshold=scores.max() / 2)
    assert_array_equal(overlay.get_alpha() > 0, scores > scores.max() / 2)
