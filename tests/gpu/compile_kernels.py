"""Compile, for one compute capability, every kernel that a workspace launches. Needs no GPU.

    python compile_kernels.py 90

Prints the name of each kernel that gave machine code.
"""

import sys
from types import SimpleNamespace

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from sktcsc._csc.backends.gpu.backend import GpuBackend
from sktcsc._csc.cd.sweeps import sweep_working_set
from sktcsc._csc.problem import Problem


def compile_instead_of_launching(capability):
    """Keep Triton's binding and specialization of the arguments, but supply a mock driver."""
    driver = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
    )
    triton.runtime.driver.set_active(driver)
    run_kernel = triton.JITFunction.run

    def compile_kernel(kernel, *arguments, warmup, **options):
        if run_kernel(kernel, *arguments, warmup=True, **options).asm["cubin"]:
            print(kernel.__name__)

    triton.JITFunction.run = compile_kernel


def launch_all_kernels(atoms_shape, dtype, has_options):
    """`has_options` selects a mask, the tube norm and non-negative codes."""
    gpu = GpuBackend(torch.device("cpu"))
    atoms = np.ones(atoms_shape)
    target = torch.zeros((1, *atoms_shape[1:]), dtype=dtype)
    mask = target == 0 if has_options else None
    problem = Problem(target, mask, np.ones(1), np.ones(1) * has_options, has_options, False, gpu)
    coords = [torch.zeros(1, dtype=torch.int32)] * (atoms.ndim - 1)
    codes = problem.get_layout(atoms).build_codes(0, coords, target.new_ones(1))
    workspace = problem.create_workspace(atoms, codes)
    with np.errstate(all="ignore"):  # No kernel runs, so the statistics are arbitrary.
        workspace.scan_residual(1)
        sweep_working_set(workspace, 2, multiplier_decay=np.full(1, 0.5))
        workspace.accumulate_gradient(np.ones(len(atoms)))
    gpu.apply_spline_basis(target.view(1, -1, atoms_shape[-1]), 4, 8.0, adjoint=has_options)


if __name__ == "__main__":
    compile_instead_of_launching(int(sys.argv[1]))
    launch_all_kernels((64, 8, 8, 3), torch.float32, has_options=False)
    launch_all_kernels((1, 600, 1), torch.float64, has_options=True)  # Triton specializes on 1.
