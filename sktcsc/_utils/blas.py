"""Restriction of BLAS to one thread, so that results do not depend on its thread count."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from threading import Lock
from typing import Any

from threadpoolctl import ThreadpoolController


class _ProcessWideLimit:
    """A reference-counted limit: the first thread to enter sets it, and the last restores it."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._reference_count = 0
        self._limiter: Any = None

    def __enter__(self) -> None:
        with self._lock:
            if self._reference_count == 0:
                self._limiter = _find_libraries(thread_local=False).limit(limits=1)
                self._release_ownership()
            self._reference_count += 1

    def __exit__(self, *exception_info: object) -> None:
        with self._lock:
            self._reference_count -= 1
            if self._reference_count == 0:
                self._limiter.restore_original_limits()
                self._release_ownership()

    @staticmethod
    def _release_ownership() -> None:
        # threadpoolctl ignores all other threads until the one that last set a limit exits a
        # `with` block.
        with _find_libraries(thread_local=False).limit():
            pass


_process_wide_limit = _ProcessWideLimit()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit every BLAS library to one thread. Blocks may overlap across threads, in any order."""
    with _process_wide_limit, limit_thread_local_blas():
        yield


def limit_thread_local_blas() -> AbstractContextManager[Any]:
    """Limit the BLAS libraries whose thread count is a setting of the calling thread."""
    return _find_libraries(thread_local=True).limit(limits=1)


@cache
def _find_libraries(*, thread_local: bool) -> ThreadpoolController:
    """Select the loaded BLAS libraries by the scope of their thread count."""
    libraries = ThreadpoolController().select(user_api="blas")
    paths = [
        library["filepath"]
        for library in libraries.info()
        if (library["internal_api"] == "mkl" or library.get("threading_layer") == "openmp")
        == thread_local
    ]
    return libraries.select(filepath=paths)
