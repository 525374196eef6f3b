"""The tests use the public interface, so that the package can be rearranged beneath them."""

import ast
from pathlib import Path

TESTS = Path(__file__).parent
PUBLIC = {"pymc_ig", "pymc_ig.extend", "pymc_ig.geometry"}
LOW_LAYERS = {"core", "engine", "numerics"}  # which have no public calls of their own


def private_imports(path):
    nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)} - {None}
    modules |= {a.name for node in nodes if isinstance(node, ast.Import) for a in node.names}
    return {module for module in modules - PUBLIC if module.startswith("pymc_ig.")}


def test_private_modules_are_imported_only_where_a_file_says_why():
    paths = [path for path in TESTS.rglob("*.py") if path.parent.name not in LOW_LAYERS]
    users = {path.name for path in paths if private_imports(path)}
    assert users == {"test_internals.py"}
