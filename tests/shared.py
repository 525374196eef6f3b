"""Outside models and data, kept beside the checkout. Tests that need them skip without them."""

import importlib.util
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2] / "shared"


@cache
def _module(name):
    spec = importlib.util.spec_from_file_location(name, ROOT / "models" / f"{name}.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def module(name):
    """Return `zoo` or `posteriors`."""
    if not ROOT.is_dir():
        pytest.skip("needs the outside models and data in ../shared")
    return _module(name)


def zoo_names():
    """Name the zoo's models, less one that pymc-extras cannot build on this PyMC."""
    return [n for n in _module("zoo").MODELS if n != "marginalised"] if ROOT.is_dir() else []
