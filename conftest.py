import os
import sys

import pytest

# SciPy reads this on import, and scikit-learn's array_api_dispatch requires it.
os.environ["SCIPY_ARRAY_API"] = "1"
os.environ["MPLBACKEND"] = "agg"

# The search for doctests would import Triton, which is optional, before its interpreter is enabled.
collect_ignore = ["sktcsc/_csc/backends/gpu", "tests/gpu/compile_kernels.py"]


def pytest_runtest_setup(item):
    # scikit-learn's checks assume a GPU whenever PyTorch was built with CUDA support.
    uses_torch_cuda = "torch" in item.name and "cuda" in item.name
    if uses_torch_cuda and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("Requires a CUDA device.")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
