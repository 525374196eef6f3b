"""The progress display and the memory checks, whose clocks and system files a test must replace."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import pymc_ig as ig
from pymc_ig.core import progress
from pymc_ig.core.memory import _container_limits, require_memory
from tests.core.test_calls import AT, CALLS, mean, normal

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


def test_the_two_sizes_differ_as_printed(monkeypatch):
    memory = psutil.virtual_memory()._replace(available=410_000_000)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    with pytest.raises(MemoryError, match="needs about 0.5 GB and 0.4 GB is free"):
        require_memory(420_000_000, "This", "Use less.")


@pytest.fixture
def displays(monkeypatch):
    """Record each display that is started."""
    started = []
    monkeypatch.setattr(progress, "_display", lambda stages, finished: started.append(stages))
    return started


@pytest.mark.parametrize("name", CALLS)
def test_a_call_has_one_display_or_none(name, displays):
    model = normal()
    CALLS[name](model, progressbar=False)
    assert displays == []
    CALLS[name](model)
    assert len(displays) == 1


def test_a_quick_call_prints_nothing_and_leaves_no_thread(monkeypatch, capfd):
    monkeypatch.setattr(progress, "DELAY", 600)
    threads = set(threading.enumerate())
    ig.bayesian_crb(normal())
    assert capfd.readouterr() == ("", "")
    assert set(threading.enumerate()) <= threads


@pytest.mark.parametrize("terminal", ["0", "1"])
def test_a_study_shows_its_count_while_it_runs(terminal, monkeypatch, capsys):
    monkeypatch.setattr(progress, "DELAY", 0)
    monkeypatch.setattr(progress, "_LONGEST_PAUSE", 0.05)
    monkeypatch.setenv("TTY_COMPATIBLE", terminal)
    monkeypatch.setenv("TERM", "xterm")
    seen, calls = [], iter(range(10))

    def waits_to_be_shown(data):
        if next(calls) == 7:
            for _ in range(1000):
                time.sleep(0.02)
                seen.append(capsys.readouterr().err)
                if "7/10" in seen[-1]:
                    break
        return mean(data)

    ig.mse_study(normal(), waits_to_be_shown, at=AT, replicates=10)
    assert "Replicates" in seen[-1] and "7/10" in seen[-1]


def test_a_worker_of_a_silent_study_is_silent(displays):
    def estimator(data):
        return {"mu": ig.find_mle(normal()).point["mu"]}

    with ThreadPoolExecutor(2) as pool:
        study = ig.mse_study(
            normal(), estimator, at=AT, replicates=2, executor=pool, progressbar=False
        )
    assert study["counts"]["used"].item() == 2
    assert displays == []
