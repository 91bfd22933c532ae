"""The kernels compile for Ampere and Hopper."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

KERNELS = {
    "accumulate_patches",
    "apply_spline_basis",
    "correlate_codes",
    "scan_slots",
    "set_multipliers",
    "sum_by_map",
    "update_tiles",
}


@pytest.mark.skipif(not find_spec("triton"), reason="Requires Triton.")
@pytest.mark.parametrize("capability", ["80", "90"])
def test_every_kernel_compiles(capability):
    command = [sys.executable, Path(__file__).with_name("compile_kernels.py"), capability]
    output = subprocess.check_output(command, env=os.environ | {"TRITON_INTERPRET": "0"}, text=True)
    assert set(output.split()) == KERNELS
