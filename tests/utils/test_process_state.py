"""Calls leave the BLAS thread count, the threads and the start method as they found them."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from subprocesses import run_program
from threadpoolctl import threadpool_info, threadpool_limits

from sktcsc import TensorCSCDictionaryLearning
from sktcsc._utils.blas import limit_blas_threads


def get_blas_thread_counts():
    libraries = [info for info in threadpool_info() if info["user_api"] == "blas"]
    return {info["filepath"]: info["num_threads"] for info in libraries}


def set_blas_thread_counts(limits):
    threadpool_limits(limits)
    with threadpool_limits():  # Exiting a block lets other threads change the limit.
        pass


def test_last_of_two_overlapping_threads_restores_blas():
    original_counts = get_blas_thread_counts()
    set_blas_thread_counts(dict.fromkeys(original_counts, 2))
    expected = get_blas_thread_counts()
    first_limit = limit_blas_threads()
    second_limit = limit_blas_threads()
    try:
        with ThreadPoolExecutor(1) as first_thread, ThreadPoolExecutor(1) as second_thread:
            first_thread.submit(first_limit.__enter__).result()
            second_thread.submit(second_limit.__enter__).result()
            first_thread.submit(first_limit.__exit__, None, None, None).result()
            counts_during_second = second_thread.submit(get_blas_thread_counts).result()
            second_thread.submit(second_limit.__exit__, None, None, None).result()
        assert 2 in expected.values()
        assert 1 in counts_during_second.values()
        assert get_blas_thread_counts() == expected
    finally:
        set_blas_thread_counts(original_counts)


def test_parallel_fit_after_the_main_thread_leaves_no_thread_and_no_start_method():
    program = """
        import multiprocessing, threading
        import numpy as np
        from sktcsc import TensorCSCDictionaryLearning

        def fit_model():
            threading.main_thread().join()
            X = np.random.default_rng(0).normal(size=(2, 130, 130))
            model = TensorCSCDictionaryLearning(2, atom_shape=(3, 3), max_iter=1, tol=0, n_jobs=2)
            model.fit(X).encode(X)
            for thread in set(threading.enumerate()) - {threading.current_thread()}:
                thread.join(60)
            threads = [thread.name for thread in threading.enumerate() if thread.is_alive()]
            print(*threads, multiprocessing.get_start_method(allow_none=True))

        threading.Thread(target=fit_model, name="fit").start()
    """
    assert run_program(program) == ["fit", "None"]


def test_overlapping_scopes_leave_the_start_method_unset():
    program = """
        import multiprocessing
        from contextvars import Context
        from sktcsc._utils.parallel import parallel_map, parallel_scope

        first, second = parallel_scope(2), parallel_scope(2)
        first_context, second_context = Context(), Context()
        first_context.run(first.__enter__)
        first_context.run(parallel_map, abs, [1, 2], 2)
        second_context.run(second.__enter__)
        first_context.run(first.__exit__, None, None, None)
        second_context.run(parallel_map, abs, [1, 2], 2)
        second_context.run(second.__exit__, None, None, None)
        print(multiprocessing.get_start_method(allow_none=True))
    """
    assert run_program(program) == ["None"]


def test_an_error_while_collecting_results_restores_blas(monkeypatch):
    def raise_error(*arguments):
        raise MemoryError

    X = np.random.default_rng(0).normal(size=(2, 12, 12, 3))
    model = TensorCSCDictionaryLearning(2, max_iter=0, n_jobs=2).fit(X)
    monkeypatch.setattr("sktcsc._features.to_encodings", raise_error)
    with threadpool_limits(2, "blas"):
        expected = get_blas_thread_counts()
        with pytest.raises(MemoryError) as error_info:  # Its traceback keeps the frames alive.
            model.encode(X)
        assert error_info.tb and get_blas_thread_counts() == expected
