"""Low-latency dispatch of tasks to the threads of one `joblib.Parallel` call.

joblib polls for results every 10 ms, which is longer than most of a solver's parallel steps. So
joblib's tasks here are long-running workers, which read the actual tasks from a queue.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError, Future, wait
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from threading import RLock
from typing import Any

from joblib import Parallel, delayed
from sklearn import config_context, get_config

from sktcsc._utils.blas import limit_thread_local_blas

# None tells one worker to exit.
type _Queue = SimpleQueue[tuple[Future[None], Callable[[], None]] | None]


class WorkerPool:
    """``thread_count - 1`` workers that assist the calling thread. They start on first use."""

    def __init__(self, thread_count: int) -> None:
        self.thread_count = thread_count
        self._lock = RLock()
        self._queue: _Queue = SimpleQueue()
        self._joblib_results: Generator[None] | None = None

    def map[T](self, function: Callable[[Any], T], items: Iterable[Any], n_threads: int) -> list[T]:
        """Apply `function` to `items` on the calling thread and up to ``n_threads - 1`` workers.

        The caller waits only for workers that have begun a task, so nested calls cannot deadlock.
        """
        pending = deque(enumerate(items))
        results: list[Any] = [None] * len(pending)

        def run_pending_tasks() -> None:
            try:
                while task := _pop_task(pending):
                    index, item = task
                    results[index] = function(item)
            finally:
                pending.clear()  # After an error, no further task begins.

        worker_count = min(n_threads, len(pending)) - 1
        futures = [self._submit(run_pending_tasks) for _ in range(worker_count)]
        try:
            run_pending_tasks()
        except Exception:  # KeyboardInterrupt does not wait for the tasks in progress.
            wait([future for future in futures if not future.cancel()])
            raise
        for future in futures:
            if not future.cancel():
                future.result()
        return results

    def stop_workers(self) -> None:
        """End the joblib call until the next `map`. Each worker exits after its current task."""
        with self._lock:
            if self._joblib_results is None:
                return
            for _ in range(self.thread_count - 1):
                self._queue.put(None)
            # An exception ends the call at once. Exhausting the generator would poll for 10 ms.
            with suppress(CancelledError):
                self._joblib_results.throw(CancelledError())
            self._joblib_results = None
            self._queue = SimpleQueue()

    def close(self) -> None:
        """Stop the workers permanently. Later calls of `map` run on the calling thread."""
        with self._lock:
            self.stop_workers()
            self.thread_count = 1

    def _submit(self, function: Callable[[], None]) -> Future[None]:
        """Queue `function`, with the caller's context variables (such as `numpy.errstate`)."""
        future: Future[None] = Future()
        with self._lock:
            if self._joblib_results is None and self.thread_count > 1:
                self._start_workers()
            self._queue.put((future, partial(copy_context().run, function)))
        return future

    def _start_workers(self) -> None:
        worker = delayed(_run_worker)(self._queue, get_config())
        parallel = Parallel(self.thread_count, require="sharedmem", return_as="generator")
        self._joblib_results = parallel([worker] * (self.thread_count - 1))


def _pop_task[T](pending: deque[T]) -> T | None:
    try:
        return pending.popleft()
    except IndexError:
        return None


def _run_worker(queue: _Queue, sklearn_config: dict[str, Any]) -> None:
    with config_context(**sklearn_config), limit_thread_local_blas():
        while job := queue.get():
            _complete_future(*job)
            del job  # An idle worker must not keep the task's arrays alive.


def _complete_future(future: Future[None], function: Callable[[], None]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            function()
            future.set_result(None)
        except BaseException as error:
            future.set_exception(error)
