"""Warnings about labels that were probably meant to match, and do not."""

import re
import unicodedata
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

_LARGE_BATCH = 100
_PACKAGE_DIRECTORY = str(Path(__file__).parents[1])


def warn_near_duplicates(name: Any, labels: np.ndarray, known: Iterable[str] = ()) -> bool:
    """Warn of labels with one canonical form. They are not merged: IDs can be case-sensitive."""
    if len(labels) == 0 or not isinstance(labels[0], str):
        return False
    spellings = {canonicalize_label(label): label for label in filter(None, known)}
    for label in filter(None, labels):
        if (other := spellings.setdefault(canonicalize_label(label), label)) != label:
            warn_caller(
                f"In column {name!r} of X, {other!a} and {label!a} count as two labels. If they "
                "mean the same, clean the column first, as with .str.casefold(), or read it as "
                "numbers."
            )
            return True
    return False


def warn_unknown_labels(
    names: Sequence[Any],
    unknown: Sequence[np.ndarray],
    known: Sequence[np.ndarray],
    unknown_masks: Sequence[np.ndarray],
) -> None:
    """Warn if unknown labels resemble known ones, or fill a column or most rows of a batch.

    Each argument has an element per column: its name, its labels, and a mask over the rows.
    """
    if any(map(warn_near_duplicates, names, unknown, known)):
        return
    is_unknown = np.array(unknown_masks)
    fraction = is_unknown.any(axis=0).mean()
    worst = int(is_unknown.sum(axis=1).argmax())
    is_all_new = is_unknown[worst].all() and len(unknown[worst]) > 1
    if is_all_new or (is_unknown.shape[1] >= _LARGE_BATCH and fraction > 0.5):
        warn_caller(
            f"{fraction:.0%} of these rows hold a label that fit did not see, most often in column "
            f"{names[worst]!r}, so they are predicted from the other columns alone. It holds "
            f"'{unknown[worst][0]}', where fit saw labels like '{known[worst][0]}'. Add new labels "
            "with partial_fit. For a future period, see 'Predicting a future slice' in the guide."
        )


def warn_caller(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning at the first frame outside this package."""
    warnings.warn(message, category, stacklevel=2, skip_file_prefixes=(_PACKAGE_DIRECTORY,))


def canonicalize_label(label: str) -> str:
    """Return `label` without case, surrounding spaces, leading zeros or a final ".0"."""
    folded = unicodedata.normalize("NFKC", label).casefold().strip()
    return re.sub(r"^0+(?=\d)|\.0*$", "", folded)
