"""Ctrl-C in tests."""

import signal
from contextlib import contextmanager


@contextmanager
def ctrl_c_enabled():
    """Install Python's own handler, which a process started in the background lacks."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
