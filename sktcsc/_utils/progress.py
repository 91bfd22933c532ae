"""Progress bars for terminals and notebooks."""

from threading import RLock
from typing import Any

from tqdm import tqdm


class _ProgressBar(tqdm):
    """A bar with no side effects on the process.

    tqdm's default lock sets the multiprocessing start method, and its monitor thread never exits.
    """

    monitor_interval = 0


_ProgressBar.set_lock(RLock())


def make_progress_bar(verbose: int, description: str, total: int | None) -> Any:
    """Return a text bar, which needs no notebook widgets. It prints nothing unless `verbose`."""
    return _ProgressBar(desc=description, total=total, disable=not verbose)
