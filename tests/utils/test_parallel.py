"""`parallel_map` on threads: ordering, nesting, errors, and its use of joblib."""

import multiprocessing
import threading
import time
from functools import partial
from multiprocessing.pool import ThreadPool
from unittest.mock import Mock

import joblib
import numpy as np
import pytest
from sklearn import config_context, get_config

from sktcsc._utils import parallel
from sktcsc._utils.parallel import get_thread_count, parallel_map, parallel_scope

TIMEOUT = 60
map_on_two_threads = partial(parallel_map, n_jobs=2, shared_memory=True)


def run_concurrently(function, thread_count=2):
    """Call `function` in `thread_count` tasks that must all be running at the same time."""
    barrier = threading.Barrier(thread_count, timeout=TIMEOUT)

    def wait_and_call(_):
        barrier.wait()
        return function()

    return parallel_map(wait_and_call, range(thread_count), thread_count, shared_memory=True)


class CountingBackend(joblib.parallel.ThreadingBackend):
    task_count = 0

    def submit(self, *args, **kwargs):
        self.task_count += 1
        return super().submit(*args, **kwargs)


@pytest.mark.parametrize("thread_count", [2, 16])
def test_scope_submits_each_worker_to_joblib_once(thread_count, monkeypatch):
    monkeypatch.setattr(parallel, "_count_local_cores", lambda: 16)
    backend = CountingBackend()
    with joblib.parallel_config(backend=backend), parallel_scope(thread_count):
        threads = set()
        for _ in range(5):
            threads.update(run_concurrently(threading.current_thread, thread_count))
    assert backend.task_count == thread_count - 1
    assert len(threads) == thread_count
    threads.remove(threading.current_thread())
    for thread in threads:
        thread.join(TIMEOUT)
        assert not thread.is_alive()


def test_scope_reuses_the_processes_of_the_multiprocessing_backend(monkeypatch):
    start_pool = Mock(side_effect=lambda n_jobs, **_: ThreadPool(n_jobs))
    monkeypatch.setattr("joblib._parallel_backends.MemmappingPool", start_pool)
    with joblib.parallel_config(backend="multiprocessing"), parallel_scope(2):
        assert parallel_map(abs, [-1, -2], 2) == [1, 2]
        assert parallel_map(abs, iter([-3, -4]), 2) == [3, 4]
    start_pool.assert_called_once()


def test_nested_calls_return_in_order():
    table = map_on_two_threads(lambda i: map_on_two_threads(lambda j: i * j, range(50)), range(50))
    assert table == [[i * j for j in range(50)] for i in range(50)]


def test_lazy_and_eager_calls_share_a_configured_backend():
    with joblib.parallel_config(backend="threading"), parallel_scope(2):
        for _ in range(2):
            assert len(set(run_concurrently(threading.get_ident))) == 2
            assert list(parallel_map(abs, iter([-1, -2, -3]), 2)) == [1, 2, 3]


def test_iterator_is_consumed_lazily():
    items = iter(range(1000))
    results = parallel_map(lambda i: time.sleep(0.01) or i, items, 2)
    assert next(results) == 0
    with pytest.warns(UserWarning, match="cancelled"):
        results.close()
    assert len(list(items)) > 100


def test_workers_inherit_numpy_and_sklearn_settings():
    with np.errstate(over="raise"), config_context(working_memory=7):
        settings = run_concurrently(lambda: (np.geterr()["over"], get_config()["working_memory"]))
    assert settings == [("raise", 7)] * 2


@pytest.mark.parametrize("fails_in_caller", [True, False])
def test_error_propagates_and_leaves_the_scope_usable(fails_in_caller):
    caller = threading.get_ident()

    def raise_on_one_thread():
        if (threading.get_ident() == caller) == fails_in_caller:
            raise KeyError("failed")

    with parallel_scope(2):
        with pytest.raises(KeyError, match="failed"):
            run_concurrently(raise_on_one_thread)
        assert len(set(run_concurrently(threading.get_ident))) == 2


def test_keyboard_interrupt_does_not_wait_for_running_tasks():
    caller = threading.get_ident()
    interrupt_received = threading.Event()
    finished_tasks = []

    def interrupt_or_block():
        if threading.get_ident() == caller:
            raise KeyboardInterrupt
        finished_tasks.append(interrupt_received.wait(TIMEOUT))

    with pytest.raises(KeyboardInterrupt):
        run_concurrently(interrupt_or_block)
    assert not finished_tasks
    interrupt_received.set()


@pytest.mark.parametrize("shared_memory", [False, True])
@pytest.mark.parametrize("container", [list, iter])
def test_configured_n_jobs_is_capped_at_the_local_cores(shared_memory, container):
    def get_thread_name(_):
        time.sleep(0.01)
        return threading.current_thread().name

    with joblib.parallel_config(n_jobs=500):
        names = parallel_map(
            get_thread_name, container(range(40)), None, shared_memory=shared_memory
        )
        assert 2 <= len(set(names)) <= max(2, joblib.cpu_count())


@pytest.mark.parametrize(
    ("config", "n_jobs", "expected"),
    [
        ({}, None, 1),
        ({}, -2, 7),
        ({}, -20, 1),
        ({"n_jobs": 3}, None, 3),
        ({"n_jobs": 3}, 5, 5),
        ({"backend": "loky", "n_jobs": -1}, None, 8),
        ({"backend": "sequential"}, 4, 1),
    ],
)
def test_thread_count_follows_joblib_conventions(config, n_jobs, expected, monkeypatch):
    monkeypatch.setattr(parallel, "_count_local_cores", lambda: 8)
    with joblib.parallel_config(**config):
        assert get_thread_count(n_jobs) == expected


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="Requires fork.")
def test_daemonic_process_uses_threads():
    context = multiprocessing.get_context("fork")
    child = context.Process(target=run_concurrently, args=(threading.get_ident,), daemon=True)
    child.start()
    child.join()
    assert child.exitcode == 0
