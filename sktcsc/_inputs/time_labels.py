"""Detection of time labels, and their conversion to numbers."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DAY = "[0-3]?[0-9]"
_YEAR = "([12][0-9])?[0-9][0-9]"
_FULL_YEAR = "[12][0-9]{3}"
_DATE_FORMATS = [
    f"{_FULL_YEAR}(-[01][0-9]|-?Q[1-4]|-W[0-5][0-9])",
    f"{_FULL_YEAR}[0-9]{{4}}T[0-9]+Z?",
    f"{_FULL_YEAR}[-/.]{_DAY}[-/.]{_DAY}",
    f"{_DAY}(st|nd|rd|th)?[-/. ]({_DAY}|{_MONTH})[-/. ]{_YEAR}",
    f"{_MONTH}\\.?[- ]({_DAY}(st|nd|rd|th)?,? )?{_YEAR}",
    "[0-2]?[0-9]:[0-5][0-9](:[0-5][0-9]([.,][0-9]+)?)?( ?[ap]m)?",
]
_WEEKDAY = "(mon|tue|wed|thu|fri|sat|sun)[a-z]*"
_DATE_PATTERN = re.compile(
    f"({_WEEKDAY},? )?({'|'.join(_DATE_FORMATS)})(,?[ T][0-9].*)?", re.IGNORECASE
)

# A name denotes time if it has only these words, as "Time (s)" has and "response_time" has not.
_TIME_WORD = re.compile(
    "t|ts|elapsed|epoch|(unix|date)?time(stamp|point|step)?s?|date|(milli|micro|nano)?sec(ond)?s?"
    "|ms|millis|(minute|hour|day|week|month|year)s?"
)
_QUALIFIER_WORD = re.compile("s|us|ns|min|h|in|utc|local|unix|stamp|point|step|start|end|index")

_MIN_DISTINCT_FRACTION = 0.9
_MIN_MONOTONIC_FRACTION = 0.9


def is_time_name(name: Any) -> bool:
    """Return whether an index, column or dimension of this name holds time."""
    words = re.findall(r"[^\W_]+", re.sub(r"[(\[].*", "", str(name)).casefold())
    is_known = all(_TIME_WORD.fullmatch(word) or _QUALIFIER_WORD.fullmatch(word) for word in words)
    return is_known and any(map(_TIME_WORD.fullmatch, words))


def is_sampling_sequence(values: np.ndarray) -> bool:
    """Distinguish sampling times from a feature, such as a survival time or the hour of the day.

    Sampling times are almost all distinct, and either sorted or mostly evenly spaced.
    """
    values = values[np.isfinite(values)]
    intervals = np.diff(np.sort(values))
    if not len(intervals) or np.mean(intervals > 0) < _MIN_DISTINCT_FRACTION:
        return False
    is_sorted = abs(np.sign(np.diff(values)).mean()) >= _MIN_MONOTONIC_FRACTION
    is_even = np.isclose(intervals, np.median(intervals), rtol=0.25, atol=0).mean() > 0.5
    return bool(is_sorted or is_even)


def find_time_level(levels: Sequence[Any]) -> tuple[int, nw.Series[Any]] | None:
    """Return the position and the labels of the last pandas index in `levels` that holds time.

    The last one is the finest, as in ("date", "hour") or ("epoch", "time").
    """
    for position, level in reversed(list(enumerate(levels))):
        is_numeric = level.dtype.kind in "iuf"
        # Text counts if it has digits: a time in an unknown format must raise when it is parsed.
        has_digits = is_numeric or any(re.search(r"\d", str(label)) for label in level[:1])
        has_time_name = has_digits and is_time_name(level.name)
        if has_time_name or not is_numeric:
            labels = nw.from_native(level.to_series(), series_only=True)
            if has_time_name or contains_dates(labels):
                return position, labels
    return None


def contains_dates(labels: nw.Series[Any]) -> bool:
    """Return whether `labels` are datetimes, dates, periods, durations, or dates as text."""
    if labels.dtype.is_temporal():
        return True
    # The first row may hold units or be empty, so the middle one is tested too.
    examples = [labels[0], labels[len(labels) // 2]] if len(labels) else []
    return any(
        _is_period(label) or _is_cftime(label) or _DATE_PATTERN.fullmatch(str(label).strip())
        for label in examples
    )


def parse_times(labels: nw.Series[Any]) -> np.ndarray:
    """Convert time labels to datetime64 or timedelta64. Numbers that are not dates stay numbers."""
    if labels.is_null().any() or (labels.dtype.is_float() and not labels.is_finite().all()):
        raise ValueError("X has a row with an infinite or missing timestamp. Drop such rows.")
    if labels.dtype in (nw.Datetime, nw.Duration):
        return labels.to_numpy()
    if labels.dtype.is_numeric():
        # Differences would overflow in a narrower integer dtype.
        dtype = nw.Int64 if labels.dtype.is_signed_integer() else labels.dtype
        return _parse_integer_dates(labels.cast(dtype).to_numpy())
    if _is_period(labels[0]):
        return labels.to_native().dt.start_time.to_numpy()
    if _is_cftime(labels[0]):  # Only cftime knows the length of a month in its calendar.
        return (labels.to_numpy() - labels[0]).astype("timedelta64[us]")
    return np.array([_parse_timestamp(str(label).strip()) for label in labels], "datetime64[us]")


def _is_period(label: Any) -> bool:
    return hasattr(label, "ordinal")


def _is_cftime(label: Any) -> bool:
    return hasattr(label, "calendar")


def _parse_integer_dates(numbers: np.ndarray) -> np.ndarray:
    """Parse YYYYMM to YYYYMMDDhhmmss, if all `numbers` are such dates. Otherwise return them."""
    first = str(numbers[0])
    if not re.fullmatch("(19|20)([0-9][0-9]){2,6}", first):
        return numbers
    date_format = "%Y%m%d%H%M%S"[: len(first) - 2]
    try:
        dates = [datetime.strptime(str(number), date_format) for number in numbers]
    except ValueError:
        return numbers
    return np.array(dates, "datetime64[us]")


def _parse_timestamp(text: str) -> datetime:
    """Parse ISO 8601 text, and convert it to UTC if it has an offset."""
    is_month = re.fullmatch("[0-9]{4}-[0-9]{2}", text)
    try:
        timestamp = datetime.fromisoformat(f"{text}-01" if is_month else text)
    except ValueError:
        remedy = (
            "It has a decimal comma: read the file with decimal=','."
            if re.fullmatch("[0-9]+,[0-9]+", text)
            else "Parse the timestamps first, as with pd.to_datetime(times, format=...)."
        )
        raise ValueError(
            f"The timestamp {text!r} is text, and not a date in ISO 8601. {remedy}"
        ) from None
    return timestamp.astimezone(UTC).replace(tzinfo=None) if timestamp.tzinfo else timestamp
