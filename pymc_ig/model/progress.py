"""PyMC's progress bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pymc.progress_bar import create_simple_progress

_PLAIN = str.maketrans("[]<>", "()‹›")  # a bar reads its title as markup


@contextmanager
def progress(title: str, total: int | None, shown: bool) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances a bar by a number of steps."""
    bar, done = create_simple_progress(progressbar=shown), 0
    with bar:
        task = bar.add_task(title.translate(_PLAIN), completed=0, total=total)

        def advance(steps: int) -> None:
            nonlocal done
            done += steps
            bar.advance(task, steps)

        yield advance
        bar.update(task, completed=done, refresh=True, **({} if total else {"total": done}))
