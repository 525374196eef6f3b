"""What the library raises when it will not answer, and how it warns."""

import difflib
import math
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from importlib import import_module
from pathlib import Path
from typing import Any

from pymc_ig.core.notes import Code

_SILENCED = ContextVar("silenced", default=False)


class NotDefinedError(ValueError):
    """The quantity does not exist for this model. The message gives variable, cause and remedy."""

    def __init__(
        self, message: str, code: Code | None = None, elements: Iterable[str] = ()
    ) -> None:
        super().__init__(message)
        self.code, self.elements = code, tuple(elements)


class MethodFailed(NotDefinedError):
    """One method could not compute a quantity that may well exist. Another may be tried."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line that called the library."""
    if not _SILENCED.get():
        package = str(Path(__file__).parents[1]) + os.sep
        warnings.warn(message, category, stacklevel=2, skip_file_prefixes=(package,))


@contextmanager
def silenced() -> Iterator[None]:
    """Drop the library's warnings in this thread. A warnings filter would act on all threads."""
    token = _SILENCED.set(True)
    try:
        yield
    finally:
        _SILENCED.reset(token)


def unknown_name(name: object, known: Iterable[str], where: str) -> ValueError:
    """Return the error for a name that is not among `known`, with the nearest one."""
    names = list(known)
    near = difflib.get_close_matches(str(name), names, n=1, cutoff=0.5)
    hint = f"Did you mean {near[0]!r}?" if near else f"Choose from {listing(names)}."
    return ValueError(f"Unknown name {name!r} in {where}. {hint}")


def listing(names: Iterable[str], most: int = 6) -> str:
    """Join names for a message, cutting a long list short."""
    names = list(names)
    if len(names) > most:
        return f"{', '.join(names[: most - 1])} and {len(names) - most + 1:,} more"
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]])) or "none"


def optional(library: str, extra: str) -> Any:
    """Import a library that only an extra installs."""
    try:
        return import_module(library)
    except ImportError as error:
        raise ImportError(f"This needs the extra {extra!r}: pip install {library}.") from error


def _free_memory() -> int:
    """Return the bytes left on the machine, in the container and under `ulimit -v`."""
    import psutil

    free, process = psutil.virtual_memory().available, psutil.Process()
    if not psutil.LINUX:
        return free
    cap, used = process.rlimit(psutil.RLIMIT_AS)[0], process.memory_info()
    limits = _container_limits(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))
    return min(free, free if cap < 0 else cap - used.vms, *(x - used.rss for x in limits))


def _container_limits(membership: Path, root: Path) -> Iterator[int]:
    """Yield the memory limits of this process's control groups, of version 1 or 2."""
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, kinds, path = line.split(":", 2)
        name, group = "memory.limit_in_bytes" if kinds else "memory.max", Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # no such limit, or "max"
                yield int((root / kinds / folder / name).read_text())


def require_memory(n_bytes: float, job: str, remedy: str) -> None:
    """Refuse a job before it allocates more memory than is free."""
    if n_bytes < 2**27:
        return
    free = _free_memory()
    if n_bytes > free:
        # Each is rounded away from the other, so that they never print alike.
        needed, left = math.ceil(n_bytes / 1e8) / 10, max(free, 0) // 10**8 / 10
        raise _memory_refusal(
            f"{job} needs about {needed:,.1f} GB and {left:,.1f} GB is free", remedy
        )


@contextmanager
def naming_memory(job: str) -> Iterator[None]:
    """Give a job's name and a remedy to a failed allocation that no check foresaw."""
    try:
        yield
    except MemoryError as error:
        if hasattr(error, "remedy"):
            raise
        raise _memory_refusal(
            f"{job} needs more memory than is free",
            "Use fewer rows, draws or parameters, or a model in which fewer of them interact: a "
            "Gaussian process or a dense covariance costs the square of its size.",
        ) from error


def _memory_refusal(cause: str, remedy: str) -> MemoryError:
    error = MemoryError(f"{cause}. {remedy}")
    vars(error)["remedy"] = remedy
    return error
