"""DataFrames and Series are read as time series, and returned in their own container."""

import io

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from sktcsc import TensorCSCDictionaryLearning, TensorCSCInpainter, mask_missing
from sktcsc._inputs.adapters import create_adapter
from sktcsc._inputs.samples import Samples

rng = np.random.default_rng(0)
HOURS = pd.date_range("2024-03-25", periods=300, freq="h", name="time")
EPOCH_SECONDS = 1_700_000_000 + 3600 * np.arange(300)
WAVES = np.sin(np.arange(300)[:, None] / [3, 4, 5, 6, 7, 8])
TRUTH = pd.DataFrame(WAVES, HOURS, list("abcdef"))
MISSING = rng.random(WAVES.shape) < 0.2
INCOMPLETE = TRUTH.mask(MISSING)


def impute_samples(X, **parameters):
    return TensorCSCInpainter(4, max_iter=1, **parameters).fit_transform(X)


@pytest.fixture(scope="module")
def expected():
    [filled] = impute_samples([INCOMPLETE.to_numpy()], channel_axis=-1)
    assert np.std(filled - WAVES) < 0.02
    return filled


def to_pandas(table):
    return table if isinstance(table, pd.DataFrame) else table.to_pandas()


def make_index_setter(index):
    return lambda table: table.set_axis(index)


CONVERTERS = {
    "time index": lambda table: table,
    "time zone with DST": make_index_setter(HOURS.tz_localize("UTC").tz_convert("Europe/Paris")),
    "periods": make_index_setter(pd.period_range("2000-01", periods=300, freq="M")),
    "durations": make_index_setter(HOURS - HOURS[0]),
    "dates": make_index_setter(pd.date_range("2000", periods=300).date),
    "ISO text": make_index_setter(HOURS.astype(str)),
    "jitter": make_index_setter(HOURS + pd.to_timedelta(rng.uniform(-8, 8, 300), "min")),
    "months as text": make_index_setter(
        pd.period_range("2000-01", periods=300, freq="M").astype(str)
    ),
    "compact text": make_index_setter(HOURS.strftime("%Y%m%dT%H%M%S")),
    "years before 1677": make_index_setter(pd.date_range("1500", periods=300, freq="YS", unit="s")),
    "seconds": make_index_setter(pd.Index(np.arange(300) / 128, name="time")),
    "MultiIndex level": make_index_setter(pd.MultiIndex.from_product([["north"], HOURS])),
    "period column": lambda table: table.to_period("h").reset_index(),
    "nullable": lambda table: table.astype("Float64"),
    "objects": lambda table: table.astype(object).where(table.notna(), pd.NA),
    "date column": pd.DataFrame.reset_index,
    "text column": lambda table: table.reset_index().astype({"time": str}),
    "timestamp index": make_index_setter(pd.Index(EPOCH_SECONDS, name="timestamp")),
    "numeric column": lambda table: table.set_axis(EPOCH_SECONDS).reset_index(names="time"),
    "polars numeric column": lambda table: pl.from_pandas(table).with_row_index("time"),
    "Arrow dtypes": lambda table: (
        table.tz_localize("UTC").reset_index().convert_dtypes(dtype_backend="pyarrow")
    ),
    "polars": lambda table: pl.from_pandas(table.reset_index()),
    "arrow": lambda table: pa.Table.from_pandas(table.reset_index()),
}


@pytest.mark.parametrize("is_unwrapped", [False, True])
@pytest.mark.parametrize("convert", CONVERTERS.values(), ids=CONVERTERS)
def test_table_with_time_labels_is_one_series(convert, is_unwrapped, expected):
    table = convert(INCOMPLETE)
    filled = impute_samples(table) if is_unwrapped else impute_samples([table])[0]
    assert type(filled) is type(table)
    before = to_pandas(table)
    after = to_pandas(filled)
    assert after.index.equals(before.index) and after.columns.equals(before.columns)
    assert_array_equal(after[list("abcdef")].to_numpy(float), expected)
    assert before["a"].isna().any()
    if "time" in before:
        assert after["time"].equals(before["time"])


def test_table_without_labels_in_a_list(expected):
    assert_array_equal(impute_samples([pd.DataFrame(INCOMPLETE.to_numpy())])[0], expected)


@pytest.mark.parametrize("convert", [lambda s: s, pl.from_pandas, pa.chunked_array])
def test_series_keeps_its_type_and_name(convert):
    column = INCOMPLETE["a"]
    series = convert([column] if convert is pa.chunked_array else column)
    [filled] = impute_samples([series])
    assert type(filled) is type(series)
    assert getattr(filled, "name", "a") == "a"
    assert_array_equal(np.asarray(filled), impute_samples([column.to_numpy()])[0])


def test_empty_lines_of_a_file_stay_empty(expected):
    header, *lines = INCOMPLETE.to_csv().splitlines()
    text = "\n".join([header, ",,,,,,", *lines, "", ""])
    imputed = impute_samples(pl.read_csv(io.StringIO(text)))
    assert_array_equal(imputed[1:301].drop("time").to_numpy(), expected)
    assert imputed.null_count().row(0) == (2,) * 7


def test_absent_rows_are_missing_in_any_row_order():
    rows = np.r_[0, 299, rng.permutation(np.arange(1, 299))[:220]]
    reindexed = impute_samples(INCOMPLETE.iloc[rows].reindex(HOURS))
    pd.testing.assert_frame_equal(impute_samples(INCOMPLETE.iloc[rows]), reindexed.iloc[rows])


def test_missing_values_matches_a_float32_column():
    marked = INCOMPLETE.fillna(-999.9).astype({"a": "float32"})
    assert_allclose(impute_samples(marked, missing_values=-999.9), WAVES, atol=0.2)


def test_complete_columns_keep_their_dtype():
    filled = impute_samples(INCOMPLETE.assign(count=np.arange(300) % 24, is_on=True))
    assert filled.dtypes[["count", "is_on"]].tolist() == [np.int64, bool]


@pytest.mark.parametrize("output", ["default", "pandas", "polars"])
def test_time_series_in_a_pipeline(output, expected):
    steps = TensorCSCInpainter(4, max_iter=1), Ridge(1e-6)
    pipeline = make_pipeline(*steps).set_output(transform=output).fit(INCOMPLETE, WAVES[:, 0])
    assert list(pipeline[-1].feature_names_in_) == list("abcdef")
    assert_allclose(pipeline.predict(INCOMPLETE), expected[:, 0], atol=0.02)


@pytest.mark.parametrize("estimator_class", [TensorCSCDictionaryLearning, TensorCSCInpainter])
@pytest.mark.parametrize("wrap", [lambda table: table, lambda table: [table]])
def test_columns_are_checked_by_name(estimator_class, wrap):
    model = estimator_class(2, max_iter=0).fit(wrap(TRUTH))
    assert (model.n_channels_, model.channel_names_) == (6, list("abcdef"))
    for other in (TRUTH[list("bacdef")], TRUTH.rename(columns={"a": "z"})):
        with pytest.raises(ValueError, match="same names, in the same order"):
            model.score(wrap(other))


def test_learner_transform_requires_a_list_for_one_series():
    model = TensorCSCDictionaryLearning(2, max_iter=0).fit(TRUTH)
    assert model.inverse_transform(model.transform([TRUTH])).shape == (1, 300, 6)
    with pytest.raises(ValueError, match=r"\[table\].*sample_shape"):
        model.transform(TRUTH)
    assert len(model.set_params(sample_shape=(6,)).fit_transform(TRUTH)) == 300


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([TRUTH.assign(site="north")], "'site' holds text"),
        (TRUTH.reset_index(drop=True).assign(site="007"), "'site' holds text"),
        ([pl.DataFrame({"a": [1.0, 2], "site": ["x", "y"]})], "'site' holds text"),
        (TRUTH.set_axis(HOURS.strftime("%d/%m/%Y %H:%M")), "ISO 8601.*to_datetime"),
        (TRUTH.set_axis(HOURS.strftime("%d %b %Y %H:%M")), "25 Mar 2024.*ISO 8601"),
        (TRUTH.set_axis([*HOURS[1:].astype(str), "Total"]), "'Total' is text"),
        (pd.concat([TRUTH, TRUTH[5:6]]), "duplicate timestamp 2024-03-25 05:00:00"),
        (TRUTH.set_axis([pd.NaT, *HOURS[1:]]), "missing timestamp"),
        (TRUTH.set_axis([pd.Timestamp(0), *HOURS[1:]]), "pause after 1970"),
        ([TRUTH, TRUTH[list("bacdef")]], "Sample 1 has the columns"),
        (TRUTH[:0], "empty"),
        (TRUTH.set_axis(HOURS.strftime("%H:%M:%S")), "'00:00:00' is text"),
        (TRUTH.set_axis(HOURS.strftime("%j of %Y").rename("Date")), "'085 of 2024' is text"),
        (pd.DataFrame({"a": ["1", "2,5"]}), "'a'.*'2,5'.*decimal comma"),
        (pd.DataFrame({"a": [1.5, "1.002,5"]}, dtype=object), "'a'.*decimal comma"),
        (pl.DataFrame({"a": [None, "-2,5"]}), "'a'.*decimal_comma=True"),
        (pd.read_csv(io.StringIO("a;b\n1,5;2,5\n3,5;4,5")), "separator ';'.*decimal commas"),
        (pd.DataFrame({"a": 1.0}, pd.Index(["0,5", "1,0"], name="t")), "decimal comma"),
        (pl.DataFrame({"t": [0.0, 1, np.nan, 3], "a": 1.0}), "missing timestamp"),
        (TRUTH.set_axis(["UTC", *HOURS[1:].astype(str)]), "'UTC' is text"),
        (np.array([["1,5", "2,5"]]), "decimal comma"),
        (pd.DataFrame({"a": ["1.5", "?", "2"]}), r"'\?' among numbers.*na_values"),
    ],
)
def test_invalid_table_raises(X, message):
    with pytest.raises(ValueError, match=message):
        impute_samples(X)


def test_lazy_table_raises():
    with pytest.raises(TypeError, match=r"Sample 0 is a lazy table.*collect"):
        impute_samples([pl.LazyFrame({"a": [1.0]})])


def test_mask_table_is_aligned_by_label():
    mask = pd.DataFrame(MISSING, HOURS, TRUTH.columns).iloc[::-1, ::-1]
    pd.testing.assert_frame_equal(mask_missing(TRUTH, mask), INCOMPLETE)
    pd.testing.assert_frame_equal(mask_missing(TRUTH, MISSING), INCOMPLETE)
    in_polars = mask_missing(*(pl.from_pandas(frame.reset_index()) for frame in (TRUTH, mask)))
    assert_array_equal(in_polars.drop("time").to_numpy(), INCOMPLETE)
    for other in (mask[["a"]], mask.shift(freq="5h")):
        with pytest.raises(ValueError, match="labels of X"):
            mask_missing(TRUTH, other)
    outage = mask_missing(TRUTH.reset_index(), MISSING[:, 0])
    assert_array_equal(outage.isna().sum(), [0, *[MISSING[:, 0].sum()] * 6])


def test_mask_missing_keeps_labels_and_unchanged_columns():
    columns = pd.MultiIndex.from_tuples([("b", 2), ("a", 1), ("b", 1)], names=["site", "depth"])
    frame = pd.DataFrame(np.arange(12).reshape(4, 3), [1, 1, 2, 0], columns)
    frame.attrs["unit"] = "m"
    missing = np.eye(4, 3, dtype=bool) & [True, False, True]
    masked = mask_missing(frame, missing)
    pd.testing.assert_frame_equal(masked, frame.mask(missing))
    assert masked.attrs == frame.attrs


def test_array_mask_may_include_the_time_column():
    table = TRUTH.set_axis(EPOCH_SECONDS).reset_index(names="seconds")
    masked = mask_missing(table, np.c_[np.ones(300), MISSING])
    assert_array_equal(masked, np.c_[EPOCH_SECONDS, INCOMPLETE])


@pytest.mark.parametrize("create_table", [pl.DataFrame, pa.table])
def test_missing_entries_are_null_in_polars_and_arrow(create_table):
    masked = mask_missing(create_table({"a": [1.0, 2.0], "b": [3, 4]}), np.eye(2))
    assert pl.DataFrame(masked).rows() == [(None, 3.0), (2.0, None)]


@pytest.mark.parametrize("dtype", ["Int64", "UInt64", "int64[pyarrow]"])
@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_observed_64_bit_integers_are_exact(dtype, convert):
    start = 2**60 + 1
    integers = pd.array([start, None, start + 2, None], dtype)
    adapter = create_adapter(convert(pd.DataFrame({"a": integers, "b": [0.5, None, 1, 2]})))
    values = adapter.read_values().copy()
    values[1] = 2**61
    result = nw.from_native(adapter.wrap_values(values))
    assert result["a"].drop_nulls().to_list() == [start, 2**61, start + 2]
    assert result["b"].to_list() == [0.5, 2**61, 1, 2]


def test_fit_determines_whether_a_numeric_column_is_time():
    table = INCOMPLETE.set_axis(EPOCH_SECONDS).reset_index(names="time")
    model = TensorCSCInpainter(2, max_iter=0)
    assert model.fit(table).transform(table[:1]).columns.equals(table.columns)
    assert model.channel_names_ == list("abcdef")
    survival = table.assign(time=np.random.default_rng(0).exponential(size=300))
    assert model.fit(survival).channel_names_ is None
    assert model.transform(survival.sort_values("time")).shape == (300, 7)


def test_dtype_range_of_each_column():
    table = pd.DataFrame({"time": HOURS, "a": np.uint8(1), "b": 0.5, "c": True})
    samples = Samples(table.astype({"a": "UInt8"}))
    samples.axes = samples.choose_axes(None)
    assert_array_equal(samples.get_dtype_range(0), [[[0, -np.inf, 0]], [[255, np.inf, 1]]])


def make_panel():
    """Return two instances with absent rows and different lengths, and their shuffled panel."""
    instances = {"north": INCOMPLETE[:100].drop(HOURS[40:45]), "south": 5 + INCOMPLETE[:70]}
    panel = pd.concat(instances, names=["site"]).sample(frac=1, random_state=0)
    return {site: instances[site] for site in panel.index.unique("site")}, panel


@pytest.mark.parametrize("levels", [["site", "time"], ["time", "site"]])
@pytest.mark.parametrize("columns", [list("abcdef"), "a"])
def test_panel_equals_the_list_of_its_instances(levels, columns):
    instances, panel = make_panel()
    imputed = impute_samples([instance[columns] for instance in instances.values()])
    expected = pd.concat(dict(zip(instances, imputed)), names=["site"]).loc[panel.index]
    actual = impute_samples(panel.reorder_levels(levels)[columns])
    assert actual.equals(expected.reorder_levels(levels))


def test_panel_has_one_feature_row_per_instance():
    instances, panel = make_panel()
    model = TensorCSCDictionaryLearning(2, max_iter=0, pooling=(1,)).fit(panel)
    expected = model.transform(list(instances.values()))
    assert_array_equal(model.transform(panel), expected)
    frame = model.set_output(transform="pandas").fit_transform(panel)
    assert frame.index.to_list() == list(instances)
    assert_array_equal(frame, expected)


def test_panel_mask_is_aligned_by_instance_and_time():
    _, panel = make_panel()
    mask = panel > 0.5
    pd.testing.assert_frame_equal(mask_missing(panel, mask.sort_index()), panel.mask(mask))


def test_row_number_level_does_not_make_a_panel():
    assert Samples(INCOMPLETE.reset_index().set_index("time", append=True)).shapes == [(300, 6)]


@pytest.mark.parametrize("table", [make_panel()[1], pl.from_pandas(INCOMPLETE.reset_index())])
def test_missing_indicators_follow_the_row_order(table):
    result = nw.from_native(Samples(table).append_missing_indicators(table, [1], ["indicator"]))
    assert_array_equal(result["indicator"].to_numpy(), result["b"].is_null().to_numpy())


def test_record_batch_is_read_as_a_table():
    batch = pa.RecordBatch.from_pandas(INCOMPLETE.reset_index())
    samples = Samples(batch)
    samples.axes = samples.choose_axes(None)
    assert samples.channel_names == list("abcdef")
    assert_array_equal(samples.load_stack([0])[0], INCOMPLETE)
    assert samples.assemble([WAVES[None]]).to_pandas().equals(TRUTH.reset_index())


@pytest.mark.parametrize(
    ("convert", "message"),
    [
        (lambda grouped: grouped, "X is a DataFrameGroupBy.*one sample per group"),
        (lambda grouped: [grouped["a"]], "Sample 0 is a SeriesGroupBy"),
        (list, "pairs.*pass only the samples"),
    ],
)
def test_grouped_table_raises_with_a_remedy(convert, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Samples(convert(TRUTH.groupby(HOURS.day)))
