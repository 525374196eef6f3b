"""Local identifiability: the null space of an information matrix, put into words."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from scipy import sparse

from pymc_ig.core.display import Parts, Shown
from pymc_ig.core.errors import listing
from pymc_ig.core.layout import Layout, blocks, labels
from pymc_ig.core.notes import Note
from pymc_ig.model.inputs.points import is_imputed
from pymc_ig.model.reading import Reading, Var
from pymc_ig.model.structure.dag import children, sources
from pymc_ig.numerics.linalg.gram import Inverse
from pymc_ig.numerics.linalg.schur_complement import ComplementRank

_MOST_FINDINGS = 12  # groups of confounded elements that are described; the rest are counted


@dataclass(frozen=True, repr=False, eq=False)
class Identifiability(Shown):
    """What the data determine near one point. It is true if they determine everything.

    Attributes
    ----------
    unidentified
        The labels of the elements with no finite bound.
    findings
        The reasons, in words.
    null_space
        Sparse columns, a row per label of the matrix: directions in which the data do not change.
    """

    rank: int
    unidentified: list[str]
    findings: list[Note]
    null_space: sparse.csc_array

    @property
    def identified(self) -> bool:
        return not self.unidentified

    def __bool__(self) -> bool:
        return self.identified

    def _parts(self) -> Parts:
        size = self.null_space.shape[0]
        if self.identified:
            return f"The data determine every parameter at this point (rank {size:,}).", None, ()
        heading = (
            f"Not every parameter is identified at this point (rank {self.rank:,} of {size:,}):"
        )
        return heading, None, [f"- {finding}" for finding in self.findings]


def identify(
    layouts: Sequence[Layout],
    diagonal: np.ndarray,
    inverse: Inverse | ComplementRank,
    why: Callable[[str, str | None], str],
) -> Identifiability:
    """Describe a matrix's null space. `why(variable, elements)` explains rows that are zero.

    It is given None for the elements where all the variable's rows are.
    """
    null, scale = inverse.null_space, np.sqrt(diagonal)
    if not null.shape[1]:
        return Identifiability(inverse.rank, [], [], null)
    names = np.array(labels(layouts), dtype=object)
    findings = []
    for name, span in blocks(layouts).items():
        empty = scale[span] == 0
        if empty.any():
            who = None if empty.all() else listing(names[span][empty])
            findings.append(Note(why(name, who), elements=[name]))
    sizes = [layout.size for layout in layouts]
    owners = np.repeat(np.array([layout.name for layout in layouts], object), sizes)
    confounded = sparse.csr_array(null[:, scale[inverse.dependent] > 0])
    dependent = inverse.dependent[scale[inverse.dependent] > 0]
    group = np.zeros(0, int)
    if len(dependent):
        graph = sparse.block_array([[None, confounded], [confounded.T, None]])
        group = sparse.csgraph.connected_components(graph, directed=False)[1]
    distinct = list(dict.fromkeys(group[len(names) :]))
    for g in distinct[:_MOST_FINDINGS]:
        rows, columns = (np.flatnonzero(part == g) for part in np.split(group, [len(names)]))
        pivots = np.searchsorted(rows, dependent[columns])
        block = confounded[rows][:, columns]
        if len(rows) * len(columns) ** 2 < 10**8:
            block, pivots = _pivot(block.toarray(), scale[rows], np.repeat(sizes, sizes)[rows])
        text = _determined(names[rows], sparse.csr_array(block), pivots)
        findings.append(Note(text, elements=dict.fromkeys(owners[rows])))
    if len(distinct) > _MOST_FINDINGS:
        findings.append(Note(f"and {len(distinct) - _MOST_FINDINGS:,} more such groups"))
    return Identifiability(inverse.rank, list(names[np.unique(null.indices)]), findings, null)


def why_unseen(reading: Reading, v: Var, who: str | None) -> str:
    """Explain why the rows of a variable, or those of the elements `who`, are zero."""
    who = who or v.name
    if is_imputed(reading, v):
        return f"{who} is imputed, and a missing value carries no information"
    if sources(reading, [reading.factors[o.name].logp for o in reading.observed], [v]):
        return f"no observation responds to {who} at this point"
    below = [child.name for child in children(reading, v)]
    if below:
        return f"{who} reaches the data only through {listing(below)}"
    return f"{who} does not reach the data"


def _pivot(null: np.ndarray, scale: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Eliminate the smallest variables, so that findings read "mu + a[0]", not "a[0] - a[7]"."""
    null, pivots = null * scale[:, None], []
    for j in range(null.shape[1]):
        weight = abs(null[:, j])
        usable = np.flatnonzero(weight > 1e-4 * weight.max())[::-1]
        pivots.append(usable[np.argmin(sizes[usable])])
        column = null[:, j] / null[pivots[-1], j]
        before = abs(null)
        null -= np.outer(column, null[pivots[-1]])
        null[abs(null) < 1e-8 * before] = 0
        null[:, j] = column
    return null / scale[:, None] * scale[pivots], np.array(pivots)


def _determined(names: np.ndarray, null: sparse.csr_array, pivots: np.ndarray) -> str:
    """Word the combinations orthogonal to the null vectors, each of which is 1 at its pivot."""
    free = np.setdiff1d(np.arange(len(names)), pivots)

    def combinations() -> Iterator[str]:
        for i in free:
            row = null[[i]].tocoo()
            terms = sorted([(i, 1.0), *zip(pivots[row.coords[1]], -row.data, strict=True)])
            yield _combination([(names[j], weight) for j, weight in terms])

    if len(free) == 1:
        return f"only {next(combinations())} is determined"
    shown = list(islice(combinations(), 4 if len(free) == 4 else 3))
    more = [f"{len(free) - 3:,} more combinations"] if len(free) > 4 else []
    return f"of {listing(names, 4)}, only {listing(shown + more)} are determined"


def _combination(terms: Sequence[tuple[str, float]]) -> str:
    words = []
    for name, weight in terms[:6]:
        size = f"{abs(weight):.4g}"
        words += [
            "-" if weight * terms[0][1] < 0 else "+",
            name if size == "1" else f"{size} {name}",
        ]
    return " ".join(words[1:]) + (f" + ({len(terms) - 6} more terms)" if len(terms) > 6 else "")
