"""These tests run on CUDA where it exists, and otherwise in Triton's interpreter."""

import numpy as np
import pytest


@pytest.fixture
def gpu(monkeypatch):
    """The GPU backend."""
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        monkeypatch.setenv("TRITON_INTERPRET", "1")  # Triton reads it when it is imported.
    pytest.importorskip("triton")
    from sktcsc._csc.backends.dispatch import load_backend

    class RejectImplicitTransfers(torch.overrides.TorchFunctionMode):
        """Fail on what works for CPU tensors but not for CUDA tensors."""

        def __torch_function__(self, function, types, args=(), kwargs=None):
            assert function.__name__ != "__array__", "A tensor was passed to NumPy."
            if function.__name__ not in ("asarray", "as_tensor"):
                assert not any(isinstance(argument, np.ndarray) for argument in args)
            return function(*args, **(kwargs or {}))

    backend = load_backend("cuda", is_required=True)
    # A tensor that is created without a device gets one that matches no other.
    with torch.device("meta"), RejectImplicitTransfers():
        yield backend
