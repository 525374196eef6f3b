"""Progress of long calls. Loops record their stages, and a thread shows those that last."""

import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import timedelta

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

DELAY = 2.0  # seconds before anything is shown, so that a quick call prints nothing
_REFRESH = 0.2  # seconds between pictures; a stage younger than this would only flicker
_LONGEST_PAUSE = 60.0  # seconds between lines of a log


@dataclass(eq=False)
class Stage:
    """A part of a call: `done` of `total` units, or an unknown number of `iterations`."""

    title: str
    total: int | None
    done: int = 0
    iterations: int = 0
    started: float = field(default_factory=time.monotonic)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    def advance(self, units: int) -> None:
        self.done += units

    def status(self) -> str:
        """Say how much is done, in what time, and how much time is left."""
        elapsed = _clock(self.seconds)
        if not self.total:
            return f"iteration {self.iterations:,}, {elapsed}" if self.iterations else elapsed
        status = f"{self.done:,}/{self.total:,}, {elapsed}"
        if not 0 < self.done < self.total:
            return status
        left = self.seconds * (self.total - self.done) / self.done
        return f"{status}, {_clock(left)} left"


_STAGES: ContextVar[list[Stage] | None] = ContextVar("stages", default=None)


@contextmanager
def stage(title: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Record a stage of the running call. Yield a function that adds to the units done."""
    stages, new = _STAGES.get() or [], Stage(title, total)
    stages.append(new)
    try:
        yield new.advance
    finally:
        stages.remove(new)


def counted[T](title: str, items: Collection[T]) -> Iterator[T]:
    """Yield the items, as a stage with a unit for each."""
    with stage(title, len(items)) as advance:
        for item in items:
            yield item
            advance(1)


def count_iteration() -> None:
    """Record one iteration of a loop whose length is unknown."""
    stages = _STAGES.get()
    if stages:
        stages[-1].iterations += 1


@contextmanager
def progress(title: str, shown: bool) -> Iterator[None]:
    """Run a call and show its stages. Within another call it is a stage, and that call decides."""
    if _STAGES.get() is not None:
        with stage(title):
            yield
        return
    stages, finished = [Stage(title, None)], threading.Event()
    display = threading.Thread(target=_display, args=(stages, finished), daemon=True)
    token = _STAGES.set(stages)
    try:
        if shown:
            display.start()
        yield
    finally:
        finished.set()
        _STAGES.reset(token)
        if display.is_alive():
            display.join()


def _display(stages: list[Stage], finished: threading.Event) -> None:
    """After the delay, draw bars in a terminal or a notebook, and write lines anywhere else."""
    if finished.wait(DELAY):
        return
    console = Console(stderr=True)
    if console.is_interactive or console.is_jupyter:
        _draw_bars(console, stages, finished)
    else:
        _write_lines(console, stages, finished)


def _draw_bars(console: Console, stages: list[Stage], finished: threading.Event) -> None:
    # The streams are left alone: they belong to all threads.
    live = Live(
        console=console,
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    with live:
        while not finished.is_set():
            table = Table.grid(padding=(0, 1))
            for one in _lasting(stages):
                bar = ProgressBar(one.total, one.done, width=20)
                table.add_row(Text(one.title), bar, one.status())
            live.update(table, refresh=True)
            finished.wait(_REFRESH)


def _write_lines(console: Console, stages: list[Stage], finished: threading.Event) -> None:
    while not finished.is_set():
        line = " > ".join(f"{one.title} ({one.status()})" for one in _lasting(stages))
        console.out(line, highlight=False)
        finished.wait(min(stages[0].seconds, _LONGEST_PAUSE))


def _lasting(stages: list[Stage]) -> list[Stage]:
    call, *parts = stages
    return [call, *(one for one in parts if one.seconds > _REFRESH)]


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
