"""The kernel cache never returns stale machine code, and never fails a call."""

import shutil
import sys
from pathlib import Path

import pytest
from subprocesses import run_program

import sktcsc

KERNEL_SOURCE = """
from sktcsc._utils.jit import jit_kernel
from sktcsc.constants import FACTOR

@jit_kernel
def scale(x):
    return FACTOR * x
"""
# Prints the result and the number of cache hits.
CALL_KERNEL = "from sktcsc.scaling import scale; print(scale(3), len(scale.stats.cache_hits))"


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A minimal package that uses the real `jit` module, and re-exports a constant."""
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    root = tmp_path / "sktcsc"
    sources = {
        "__init__.py": "",
        "_utils/__init__.py": "",
        "_utils/jit.py": (Path(sktcsc.__file__).parent / "_utils" / "jit.py").read_text(),
        "constants/__init__.py": "from sktcsc.constants.factor import FACTOR",
        "constants/factor.py": "FACTOR = 2",
        "scaling.py": KERNEL_SOURCE,
    }
    for name, source in sources.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(source)
    return root


def test_change_in_imported_module_recompiles(package):
    assert run_program(CALL_KERNEL, package.parent) == ["6", "0"]
    (package / "constants" / "factor.py").write_text("FACTOR = 5")
    assert run_program(CALL_KERNEL, package.parent) == ["15", "0"]


@pytest.mark.skipif(sys.platform != "linux", reason="Requires XDG_CACHE_HOME.")
def test_change_inside_zip_file_recompiles(package, tmp_path_factory):
    directory = tmp_path_factory.mktemp("zipped")
    program = f"import sys; sys.path.insert(0, 'library.zip'); {CALL_KERNEL}"
    for factor in (2, 5):
        (package / "constants" / "factor.py").write_text(f"FACTOR = {factor}")
        shutil.make_archive(directory / "library", "zip", package.parent)
        output = run_program(program, directory, XDG_CACHE_HOME=str(directory))
        assert output == [str(3 * factor), "0"]
        assert list(directory.rglob("*.nbc"))


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_truncated_cache_file_is_rewritten(package, pattern):
    run_program(CALL_KERNEL, package.parent)
    [path] = package.rglob(pattern)
    path.write_bytes(path.read_bytes()[:40])
    assert run_program(CALL_KERNEL, package.parent) == ["6", "0"]
    assert run_program(CALL_KERNEL, package.parent) == ["6", "1"]


def test_data_file_of_another_signature_is_not_loaded(package):
    run_program(f"{CALL_KERNEL}; scale(0.5)", package.parent)
    integer_path, float_path = sorted(package.rglob("*.nbc"))
    shutil.copy(float_path, integer_path)
    assert run_program(CALL_KERNEL, package.parent) == ["6", "0"]


@pytest.mark.skipif(sys.platform == "win32", reason="Requires RLIMIT_FSIZE.")
def test_full_disk_does_not_fail_the_call(package):
    forbid_writes = "import numba, resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))"
    assert run_program(f"{forbid_writes}; {CALL_KERNEL}", package.parent) == ["6", "0"]
    assert not list(package.rglob("*.nbc"))


def test_kernel_runs_without_a_cache_directory(package):
    # This locator accepts only modules inside zip files.
    output = run_program(CALL_KERNEL, package.parent, NUMBA_CACHE_LOCATOR_CLASSES="ZipCacheLocator")
    assert output == ["6", "0"]


def test_disabled_jit_raises_on_fit_and_names_the_variable():
    program = """
        import numpy, sktcsc
        try:
            sktcsc.TensorCSCDictionaryLearning(2, max_iter=1).fit(numpy.eye(9)[None])
        except RuntimeError as error:
            print(error)
    """
    assert "NUMBA_DISABLE_JIT." in run_program(program, NUMBA_DISABLE_JIT="1")
