import os
from fnmatch import fnmatchcase

import pytest

os.environ.setdefault("MPLBACKEND", "Agg")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark as slow the cases that `slow_except` does not name."""
    for item in items:
        quick = item.get_closest_marker("slow_except")
        if quick and not any(fnmatchcase(item.callspec.id, pattern) for pattern in quick.args):
            item.add_marker(pytest.mark.slow)
