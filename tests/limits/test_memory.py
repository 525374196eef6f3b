"""Under a real cap on memory, a job that is too large is refused before it allocates."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on the address space")
REFUSAL = re.compile(r"MemoryError: .+ needs about [\d,.]+ GB and [\d.]+ GB is free\. \w.+\.$")


def test_each_refusal_gives_the_job_its_size_and_a_remedy():
    from tests.limits.jobs import JOBS

    command = [sys.executable, "-m", "tests.limits.jobs"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    outcomes = json.loads(done.stdout.splitlines()[-1])
    assert list(outcomes) == list(JOBS)
    assert {name: x for name, x in outcomes.items() if not REFUSAL.match(x)} == {}
