"""Parallel execution through joblib.

Public methods open a `parallel_scope`, and solvers call `parallel_map` within it. scikit-learn's
wrapper of joblib is not used: it enters `warnings.catch_warnings` in each worker thread, which
corrupts the process's warning filters.
"""

import multiprocessing
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from copy import copy
from functools import cache
from threading import RLock
from typing import Any

import joblib
from joblib.parallel import get_active_backend
from sklearn import config_context, get_config

from sktcsc._utils.blas import limit_blas_threads
from sktcsc._utils.checks import check_n_jobs
from sktcsc._utils.worker_pool import WorkerPool

_active_pool: ContextVar[WorkerPool | None] = ContextVar("active_pool", default=None)
# Maps a backend and a worker count to a Parallel. A scope replaces it with a cached version.
_parallel_factory: ContextVar[Callable[[Any, int], joblib.Parallel]] = ContextVar(
    "parallel_factory", default=lambda backend, n_jobs: joblib.Parallel(n_jobs, backend)
)
_count_local_cores = cache(joblib.cpu_count)  # Each uncached call takes milliseconds.
_start_method_lock = RLock()
_start_methods: list[str | None] = []  # One per open scope, all as the first scope found it.


@contextmanager
def parallel_scope(n_jobs: int | None) -> Iterator[None]:
    """Limit BLAS to one thread, and let the block's `parallel_map` calls reuse their workers.

    Workers start at the first call that needs them, and exit with the scope.
    """
    check_n_jobs(n_jobs)
    with (
        _preserve_start_method(),
        limit_blas_threads(),
        _acquire_pool(get_thread_count(n_jobs)),
        _reuse_processes(),
    ):
        yield


def parallel_map[T](
    function: Callable[[Any], T],
    items: Iterable[Any],
    n_jobs: int | None,
    *,
    shared_memory: bool = False,
) -> Iterable[T]:
    """Apply `function` to each item, on threads unless another joblib backend is configured.

    Parameters
    ----------
    function : callable
        Takes one item. It must be picklable unless `shared_memory` is True, and may itself call
        `parallel_map`.
    items : iterable
        An iterator is consumed only slightly ahead of the results, which bounds memory.
    n_jobs : int or None
        The number of workers, as in joblib.
    shared_memory : bool, default=False
        Whether `function` modifies the caller's arrays, and so must run on local threads.

    Returns
    -------
    iterable
        The results in the order of `items`: a list if `items` has a length.
    """
    is_lazy = not isinstance(items, Sized)
    if n_jobs == 1 or (isinstance(items, Sized) and len(items) < 2):
        return map(function, items) if is_lazy else list(map(function, items))

    require = "sharedmem" if shared_memory else None
    backend, _ = get_active_backend(prefer="threads", require=require)
    uses_threads = getattr(backend, "supports_sharedmem", False)
    worker_count = get_thread_count(n_jobs) if uses_threads else joblib.effective_n_jobs(n_jobs)
    if worker_count == 1:
        return parallel_map(function, items, n_jobs=1)
    if uses_threads and not is_lazy:
        with _acquire_pool(worker_count) as pool:
            return pool.map(function, items, worker_count)

    if uses_threads and (idle_pool := _active_pool.get()):
        idle_pool.stop_workers()  # A configured backend has one set of threads for all calls.
    if backend.supports_return_generator:
        return_as = "generator" if is_lazy else "list"
        parallel = joblib.Parallel(
            worker_count, prefer="threads", require=require, return_as=return_as
        )
    else:
        parallel = _parallel_factory.get()(backend, worker_count)
    sklearn_config = get_config()
    return parallel(joblib.delayed(_run_task)((function, item, sklearn_config)) for item in items)


def get_thread_count(n_jobs: int | None) -> int:
    """Resolve `n_jobs` to a number of local threads, under the active joblib configuration.

    `joblib.effective_n_jobs` would count the cores of a whole cluster, or 1 in a daemonic process.
    """
    if n_jobs == 1:
        return 1
    if n_jobs is None:
        backend, n_jobs = get_active_backend()
        n_jobs = n_jobs or backend.default_n_jobs
    if n_jobs < 0:
        n_jobs = max(1, _count_local_cores() + 1 + n_jobs)
    thread_backend, _ = get_active_backend(prefer="threads", require="sharedmem")
    return min(thread_backend.effective_n_jobs(n_jobs), max(2, _count_local_cores()))


def allocate_jobs(n_tasks: int, n_jobs: int | None) -> tuple[int | None, int | None]:
    """Return the `n_jobs` across tasks and within each task. A single task gets all workers."""
    return (1, n_jobs) if n_tasks == 1 else (n_jobs, 1)


@contextmanager
def _preserve_start_method() -> Iterator[None]:
    """Restore an unset start method, which joblib's threading backend sets as a side effect."""
    with _start_method_lock:
        current = multiprocessing.get_start_method(allow_none=True)
        _start_methods.append(_start_methods[0] if _start_methods else current)
    try:
        yield
    finally:
        with _start_method_lock:
            if _start_methods.pop() is None and not _start_methods:
                multiprocessing.set_start_method(None, force=True)


@contextmanager
def _acquire_pool(thread_count: int) -> Iterator[WorkerPool]:
    """Yield the active pool if it has `thread_count` threads, or else a new one for this block."""
    outer_pool = _active_pool.get()
    if outer_pool is not None and outer_pool.thread_count >= thread_count:
        yield outer_pool
        return
    pool = WorkerPool(thread_count)
    _active_pool.set(pool)
    try:
        yield pool
    finally:
        # `reset` would raise if this scope is in a generator that another thread finalizes.
        _active_pool.set(outer_pool)
        pool.close()


@contextmanager
def _reuse_processes() -> Iterator[None]:
    """Keep the processes of the "multiprocessing" backend, which otherwise exit after each call."""
    outer_factory = _parallel_factory.get()
    with ExitStack() as stack:
        stack.callback(_parallel_factory.set, outer_factory)

        @cache
        def open_parallel(backend: Any, n_jobs: int) -> joblib.Parallel:
            # A copy, since any other call on the configured backend would close its processes.
            return stack.enter_context(joblib.Parallel(n_jobs, copy(backend)))

        _parallel_factory.set(open_parallel)
        yield


def _run_task[T](task: tuple[Callable[[Any], T], Any, dict[str, Any]]) -> T:
    """Run a task that joblib dispatched.

    The arguments come in a tuple because Dask scatters a bare array, and cannot resend it if the
    worker that holds it dies.
    """
    function, item, sklearn_config = task
    with config_context(**sklearn_config), limit_blas_threads():
        return function(item)
