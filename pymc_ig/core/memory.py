"""Memory limits: refuse a job that would not fit, with its size and a remedy."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_ALWAYS_FITS = 2**27  # bytes, below which asking the system costs more than it could save


def require_memory(n_bytes: float, job: str, remedy: str) -> None:
    """Refuse a job before it allocates more memory than is free."""
    if n_bytes < _ALWAYS_FITS:
        return
    free = _free_memory()
    if n_bytes > free:
        # Each is rounded away from the other, so that they never print alike.
        needed, left = math.ceil(n_bytes / 1e8) / 10, max(free, 0) // 10**8 / 10
        raise _refusal(f"{job} needs about {needed:,.1f} GB and {left:,.1f} GB is free", remedy)


@contextmanager
def naming_memory(job: str) -> Iterator[None]:
    """Give a job's name and a remedy to a failed allocation that no check foresaw."""
    try:
        yield
    except MemoryError as error:
        if hasattr(error, "remedy"):
            raise
        raise _refusal(
            f"{job} needs more memory than is free",
            "Use fewer rows, draws or parameters, or a model in which fewer of them interact: a "
            "Gaussian process or a dense covariance costs the square of its size.",
        ) from error


def _refusal(cause: str, remedy: str) -> MemoryError:
    error = MemoryError(f"{cause}. {remedy}")
    vars(error)["remedy"] = remedy
    return error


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
    if not membership.exists():
        return
    for line in membership.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # no such limit, or "max"
                yield int((root / controllers / folder / name).read_text())
