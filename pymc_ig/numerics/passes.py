"""Cut a batch into passes that each fit in the processor's cache."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

# Elements in the largest array of one pass: large enough to hide Python, small enough for cache.
PASS_SIZE = 2**18


def passes(n: int, width: int) -> Iterator[slice]:
    """Cut `n` batch members, each `width` elements wide, into passes."""
    size = max(1, PASS_SIZE // max(width, 1))
    return (slice(i, min(i + size, n)) for i in range(0, n, size))


def grouped_passes(
    n: int, groups: int, width: int
) -> Iterator[tuple[slice, list[tuple[slice, float, bool]]]]:
    """Yield `passes`, each with its pieces of consecutive groups of about equal size.

    A piece is its place in the pass, its share of its group, and whether it ends that group.
    """
    ends = np.cumsum([0, *map(len, np.array_split(np.arange(n), groups))]).tolist()
    for part in passes(n, width):
        spans = [(max(a, part.start), min(b, part.stop), a, b) for a, b in pairwise(ends)]
        yield (
            part,
            [
                (slice(i - part.start, j - part.start), (j - i) / (b - a), j == b)
                for i, j, a, b in spans
                if i < j
            ],
        )
