"""Every example runs, and so does the code on each page of the manual, from top to bottom."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import pymc_ig as ig

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def run(folder, *args):
    result = subprocess.run([sys.executable, *args], cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout


@pytest.mark.slow_except("graphs.md", "information.md")
@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda p: p.name
)
def test_snippets(page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(BLOCK.findall(page.read_text())))
    run(tmp_path, "page.py")


@pytest.mark.slow_except("geometry.py", "fisher_kernel.py")
@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda p: p.name)
def test_examples(example, tmp_path):
    assert run(tmp_path, example, "out").strip()


def test_no_snippet_escapes_by_another_name():
    assert [page.name for page in PAGES if re.search(r"```py(?!thon\n)", page.read_text())] == []


def test_the_reference_lists_every_public_name():
    listed = re.findall(r"^   (\w+)$", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(ig.__all__)


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([\w./-]+\.\w+)", page.read_text())
    assert [t for t in targets if not (page.parent / t).exists()] == []


def test_import_loads_nothing_heavy(tmp_path):
    loaded = run(tmp_path, "-c", "import sys; from pymc_ig import *; print(*sys.modules)").split()
    assert {"arviz", "matplotlib", "numba", "networkx", "nutpie", "jinja2"}.isdisjoint(loaded)
