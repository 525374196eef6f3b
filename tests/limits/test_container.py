"""A container's limit counts, wherever its control group lies."""

import pytest

from pymc_ig.core.memory import _container_limits

LAYOUTS = {
    "0::/": {"memory.max": "2000\n"},
    "0::/jobs/7": {"jobs/7/memory.max": "max\n", "jobs/memory.max": "2000\n"},
    "5:cpu,cpuacct:/a\n4:memory:/docker/f3\n0::/": {"memory/memory.limit_in_bytes": "2000\n"},
}


@pytest.mark.parametrize("groups", LAYOUTS)
def test_the_limit_is_found(groups, tmp_path):
    for name, text in (LAYOUTS[groups] | {"cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(_container_limits(tmp_path / "cgroup", tmp_path)) == [2000]
