"""What the library raises when it will not answer."""

import difflib
from collections.abc import Iterable
from importlib import import_module
from typing import Any

import psutil


class NotDefinedError(ValueError):
    """The quantity does not exist for this model. The message gives variable, cause and remedy."""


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
    """Return the bytes left to this process, on the machine and under `ulimit -v`."""
    free, process = psutil.virtual_memory().available, psutil.Process()
    cap = process.rlimit(psutil.RLIMIT_AS)[0] if psutil.LINUX else -1
    return free if cap < 0 else min(free, cap - process.memory_info().vms)


def require_memory(n_bytes: float, job: str, remedy: str) -> None:
    """Refuse a job before it allocates more memory than is free."""
    if n_bytes < 2**27:
        return
    free = _free_memory()
    if n_bytes > free:
        raise MemoryError(
            f"{job} needs about {n_bytes / 1e9:,.1f} GB and {free / 1e9:,.1f} GB is free. {remedy}"
        )
