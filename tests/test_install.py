"""The README's example runs in a clean environment, outside the checkout, with no extras.

Slow, and it needs the package index: `make test-install`. A git URL installs the last commit.
"""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.test_docs import BLOCK, ROOT

pytestmark = pytest.mark.install
UV = Path(sys.executable).with_name("uv")
WITHOUT_EXTRAS = """
import pymc_ig
assert "site-packages" in pymc_ig.__file__
ig.plot_crb(idata).savefig("bound.png")
pm.sample(20, tune=20, chains=1, model=model)  # with its progress bar
for extra, call in [
    ("graph", ig.factor_graph(model).to_networkx),
    ("graph", ig.factor_graph(model).to_graphviz),
    ("nutpie", lambda: ig.mse_study(model, sample_kwargs={"nuts_sampler": "nutpie"})),
]:
    try:
        call()
    except ImportError as error:
        assert f"extra '{extra}'" in str(error), error
    else:
        raise AssertionError(extra)
[getattr(ig, name) for name in ig.__all__]
"""


def run(*command, folder=ROOT):
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, (result.stdout + result.stderr)[-3000:]
    return result.stdout.strip()


def environment(version, folder):
    python = run(f"python{version}", "-c", "import sys; print(sys.executable)")
    run(python, "-m", "venv", folder / "venv")
    return folder / "venv/bin/python"


@pytest.mark.parametrize("version", ["3.12", "3.13"])
@pytest.mark.parametrize("tool", ["pip", "uv"])
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_readme(source, tool, version, tmp_path):
    python, package = environment(version, tmp_path), f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(UV, "build", "--out-dir", tmp_path)
        (package,) = tmp_path.glob("*.whl")
    install = (
        [python, "-m", "pip", "install"] if tool == "pip" else [UV, "pip", "install", "-p", python]
    )
    run(*install, package, folder=tmp_path)
    example = "\n".join(BLOCK.findall((ROOT / "README.md").read_text("utf-8")))
    (tmp_path / "example.py").write_text(example + WITHOUT_EXTRAS, "utf-8")
    assert "efficiency" in run(python, "example.py", folder=tmp_path)
    assert "<h1>" in (tmp_path / "report.html").read_text("utf-8")
    assert (tmp_path / "bound.png").stat().st_size


def floors():
    """Pin each dependency, and those of the extras, at the least version that is declared."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = [line for lines in project["optional-dependencies"].values() for line in lines]
    for requirement in map(Requirement, project["dependencies"] + extras):
        (least,) = (s.version for s in requirement.specifier if s.operator == ">=")
        yield f"{requirement.name}=={least}"


def test_oldest(tmp_path):
    """The declared floors install together on the oldest Python, and the tests pass there."""
    python, pins = environment("3.12", tmp_path), tmp_path / "floors.txt"
    pins.write_text("\n".join(floors()))
    everything = [".[plot,graph,dask,nutpie]", "--group=dev"]
    run(UV, "pip", "install", "-p", python, "-c", pins, *everything)
    run(python, "-m", "pytest", "-q", "-n", "2", "-p", "no:cacheprovider")
