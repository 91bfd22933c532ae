"""Size checks use the lowest memory limit of the process's cgroup and its ancestors."""

import numpy as np
import psutil
import pytest

from sktcsc import TensorCSCDictionaryLearning
from sktcsc._utils import checks


@pytest.fixture
def create_cgroups(tmp_path, monkeypatch):
    def create_files(membership, limits):
        for name, text in {"membership": membership, **limits}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(checks, "_CGROUP_MEMBERSHIP_FILE", tmp_path / "membership")
    monkeypatch.setattr(checks, "_CGROUP_ROOT", tmp_path)
    checks.get_memory_limit.cache_clear()
    yield create_files
    checks.get_memory_limit.cache_clear()


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/", {"memory.max": 1000}),
        ("0::/job/step", {"job/memory.max": 1000, "job/step/memory.max": "max", "x/memory.max": 1}),
        ("0::/job/step", {"job/memory.max": 2000, "job/step/memory.max": 1000}),
        ("5:cpu:/other\n4:memory:/job/step", {"memory/job/memory.limit_in_bytes": 1000}),
        ("4:memory:/docker/unmounted", {"memory/memory.limit_in_bytes": 1000}),
    ],
    ids=["container", "parent", "leaf", "version_1", "version_1_container"],
)
def test_lowest_limit_applies(create_cgroups, membership, limits):
    create_cgroups(membership, limits)
    assert checks.get_memory_limit() == 1000


def test_physical_memory_applies_without_cgroups(create_cgroups):
    assert checks.get_memory_limit() == psutil.virtual_memory().total


def test_fit_rejects_a_sample_above_the_limit(create_cgroups):
    create_cgroups("0::/", {"memory.max": 10**8})
    with pytest.raises(ValueError, match=r"has 0\.1 GB"):
        TensorCSCDictionaryLearning().fit(np.zeros((1, 2000, 2000)))
