"""What the library raises when it will not answer, and how it warns."""

import difflib
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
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
