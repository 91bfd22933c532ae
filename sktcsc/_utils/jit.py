"""Compilation of Numba kernels, and their disk cache.

Numba's own cache ignores changes in imported modules, and fails the call on a corrupt file or a
full disk. It has no public extension point, so ``pyproject.toml`` bounds Numba's version.
"""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from importlib.resources import files
from typing import Any, NoReturn

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

# Sums may be reordered for vectorization; NaN and infinity keep their semantics.
_OPTIONS = {"fastmath": {"reassoc", "contract", "nsz", "arcp"}, "error_model": "numpy"}
_IMPORT_PATTERN = re.compile(r"^from (sktcsc\S*) import (\([^)]*\)|.*)", re.MULTILINE)


def jit_kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` on its first call, release the GIL, and cache the result on disk."""
    if numba.config.DISABLE_JIT:
        return _make_disabled_kernel(function)
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    # RuntimeError: no cache directory is writable. KeyError: a zip file lacks the source.
    with suppress(RuntimeError, KeyError):
        dispatcher._cache = _KernelCache(function)
    return dispatcher


def jit_inline(function: Callable[..., Any]) -> Any:
    """Compile `function` inline into each kernel that calls it."""
    return numba.njit(forceinline=True, **_OPTIONS)(function)


def _make_disabled_kernel(function: Callable[..., Any]) -> Callable[..., NoReturn]:
    @wraps(function)
    def raise_error(*args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError(
            "sktcsc's kernels use SIMD intrinsics that run only when compiled. Unset the "
            "environment variable NUMBA_DISABLE_JIT."
        )

    return raise_error


@cache
def _read_source(module: str) -> str:
    """Return the source of a module of this package, or "" if `module` names no module."""
    path = "/".join(module.split(".")[1:])
    for name in (f"{path}.py", f"{path}/__init__.py".lstrip("/")):
        if (resource := files("sktcsc").joinpath(name)).is_file():
            return resource.read_text("utf-8")
    return ""


@cache
def _hash_sources(module: str) -> str:
    """Hash the source of `module` and of everything that it imports from this package."""
    sources: dict[str, str] = {}
    pending = [module]
    while pending:
        if (name := pending.pop()) not in sources:
            sources[name] = _read_source(name)
            for origin, members in _IMPORT_PATTERN.findall(sources[name]):
                pending.append(origin)
                pending.extend(f"{origin}.{member}" for member in re.findall(r"\w+", members))
    return hashlib.sha256("".join(sources.values()).encode()).hexdigest()


class _KernelCache(FunctionCache):
    """A cache that is invalidated by a change in any source file that the kernel imports."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        locator = self._impl.locator
        stamp = (locator.get_source_stamp(), _hash_sources(function.__module__), numba.__version__)
        self._cache_file = _VerifiedCacheFile(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, *args: Any) -> Any:
        return self._call_or_flush(super().load_overload, *args)

    def save_overload(self, *args: Any) -> None:
        self._call_or_flush(super().save_overload, *args)

    def _call_or_flush(self, method: Callable[..., Any], *args: Any) -> Any:
        """Turn a corrupt file or a full disk into a cache miss."""
        try:
            return method(*args)
        except Exception:  # Unpickling a corrupt file can raise any exception.
            with suppress(OSError):
                self.flush()
            return None


class _VerifiedCacheFile(IndexDataCacheFile):
    """Stores each entry with its key and source stamp, and checks both on loading.

    Numba writes its index before the data file. After an interrupted or concurrent write, the
    index can point to machine code for another signature, processor or source.
    """

    def save(self, key: Any, data: Any) -> None:
        super().save(key, ((key, self._source_stamp), data))

    def load(self, key: Any) -> Any:
        header, data = super().load(key) or (None, None)
        return data if header == (key, self._source_stamp) else None
