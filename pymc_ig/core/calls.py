"""The decorator of public calls: a progress display, a lock among threads, and Ctrl-C."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import wraps
from typing import Any

from pymc_ig.core.memory import naming_memory
from pymc_ig.core.progress import progress

_LOCKS: dict[int, AbstractContextManager] = {}


@contextmanager
def building() -> Iterator[None]:
    """Hold the lock under which a thread may build graphs or tables.

    PyTensor, pandas and ArviZ change flags and warning filters as they work, and then put back
    what they saw, so two threads at once leave each other's changes behind. A forked process has
    a lock of its own, since its parent's may be held by a thread that it lacks.
    """
    with _LOCKS.setdefault(os.getpid(), threading.RLock()):
        yield


@contextmanager
def interruptible() -> Iterator[None]:
    """End in KeyboardInterrupt after Ctrl-C, even if code within caught it, as `pm.sample` does."""
    previous = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(previous):
        yield
        return
    interrupts: list[KeyboardInterrupt] = []

    def record(number: int, frame: Any) -> None:
        try:
            previous(number, frame)
        except KeyboardInterrupt as interrupt:
            interrupts.append(interrupt)
            raise

    try:
        signal.signal(signal.SIGINT, record)
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
        if interrupts:
            raise interrupts[0]


def public[**P, T](title: str) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Make a function hold the lock, stop at Ctrl-C, and obey its keyword `progressbar`."""

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        @wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> T:
            shown = bool(kwargs.get("progressbar", True))
            with progress(title, shown), building(), interruptible(), naming_memory(title):
                return function(*args, **kwargs)

        return call

    return decorate
