"""The code on each page of the manual runs, from top to bottom."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def run(code, folder):
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=folder, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "import pymc_ig" in p.read_text()], ids=lambda p: p.name
)
def test_snippets(page, tmp_path):
    run("\n".join(BLOCK.findall(page.read_text())), tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([\w./-]+\.\w+)", page.read_text())
    assert [t for t in targets if not (page.parent / t).exists()] == []


def test_import_loads_nothing_heavy(tmp_path):
    loaded = run("import sys, pymc_ig; print(*sys.modules)", tmp_path).split()
    assert {"arviz", "matplotlib", "numba", "networkx", "nutpie"}.isdisjoint(loaded)
