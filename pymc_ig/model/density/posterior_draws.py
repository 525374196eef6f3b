"""Posterior draws: their unconstrained coordinates, kinks and jumps near them, and `Quantity`."""

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from scipy import sparse

from pymc_ig.engine.analysis.branches import Branches
from pymc_ig.engine.analysis.dependence import dependence
from pymc_ig.engine.batches import Values, count, select
from pymc_ig.engine.derivatives.jacobian import Jacobian
from pymc_ig.engine.program import Program, rows
from pymc_ig.engine.queries import depends, is_float
from pymc_ig.model.cache import per_reading
from pymc_ig.model.density.log_density import (
    LogDensity,
    in_coordinates,
    log_density,
    posterior_branches,
    posterior_terms,
)
from pymc_ig.model.distributions.transforms import is_angle, wraps_around
from pymc_ig.model.inputs.draws import OTHER_MODEL
from pymc_ig.model.reading import Reading
from pymc_ig.numerics.passes import PASS_SIZE, passes

_EDGE = 30  # stands for an infinite log or logit: e⁻³⁰ from the edge, which doubles still resolve


def locate(reading: Reading, draws: Values) -> tuple[dict[Variable, np.ndarray], np.ndarray]:
    """Return draws in `u`, and which coordinates have a draw that was rounded onto an edge."""
    located = {v.x: draws[v.x] for v in reading.free if not v.continuous}
    results = rows(reading.forward, {**reading.data, **draws})
    shapes = log_density(reading).vector.shapes
    for v, shape, u in zip(reading.parameters, shapes, results, strict=True):
        if np.isnan(u).any():
            raise _outside(v.name)
        inside = np.where(np.isinf(u), np.sign(u) * _EDGE, u) if np.isinf(u).any() else u
        located[v.u] = inside.reshape(count(draws), *shape)
    return located, np.hstack([np.isinf(u).any(axis=0) for u in results])


def require_possible(reading: Reading, values: Values) -> None:
    """Refuse draws at which the model has no density."""
    passed = log_density(reading).run(_possible(reading), values, derivatives=True).all(axis=0)
    if not passed.all():
        raise _outside(posterior_terms(reading)[np.argmin(passed)].name)


@per_reading
def _possible(reading: Reading) -> Program:
    tests = [[term.logp > -np.inf, *term.checks] for term in posterior_terms(reading)]
    return Program([pt.all([pt.all(test) for test in own]) for own in tests])


def _outside(name: str) -> ValueError:
    return ValueError(f"Some draws are outside the support of {name!r}. {OTHER_MODEL}")


def irregularities(reading: Reading, sample: Values) -> tuple[frozenset[int], np.ndarray]:
    """Return the terms with a kink, and for each coordinate why the bound fails ("" if not)."""
    density = log_density(reading)
    nearby = posterior_branches(reading).near(sample)
    why = np.full(density.size, "", object)
    for i, coordinates in nearby.broken.items():
        why[coordinates] = (
            f"The density of {density.terms[i].name!r} jumps or drops to zero within reach of the "
            "draws. Write a limit as a bounded prior, and a step as a sigmoid."
        )
    for v, block in zip(reading.parameters, density.vector.blocks, strict=True):
        if v.transform is None and v.support is not None:
            why[block] = f"{v.name!r} is bounded and has no transform. Restore the default one."
        elif is_angle(v):
            wraps = wraps_around(v, sample[v.u]).any(axis=0).ravel()
            why[block][wraps] = f"{v.name!r} wraps around at ±π. Rotate it away from there."
    return frozenset(nearby.kinked), why


def beside_discrete(reading: Reading, example: Values) -> np.ndarray:
    """Return which coordinates share a term with a discrete variable."""
    density = log_density(reading)
    discrete = [v.x for v in reading.free if not v.continuous]
    graphs = [term.logp for term in density.terms.values() if depends([term.logp], discrete)]
    counts = [pattern.column_counts() for pattern in dependence(graphs, density.wrt, example)]
    return sum(counts, np.zeros(density.size)) > 0


class Quantity:
    """A free variable or Deterministic as a function of `u`.

    `coordinates` marks those that stand for each element: its own, or all that it is made of.
    """

    def __init__(self, density: LogDensity, name: str, sample: Values) -> None:
        reading, wrt = density.reading, density.wrt
        (graph,) = in_coordinates(reading, [reading.quantity(name)])
        (pattern,) = dependence([graph], wrt, sample)
        self.layout = reading.layout(name, pattern.index.shape)
        self._program = Program([graph])
        self._jacobian = Jacobian([graph], wrt, sample, reading.backend)
        self.stepped = not is_float(graph)
        if not self.stepped and name in reading.deterministics:
            self.stepped = bool(Branches([graph], [[]], wrt).near(sample).broken)
        self.coordinates = pattern.matrix()
        for v, block in zip(density.variables, density.vector.blocks, strict=True):
            if v.name == name and block.stop - block.start == self.layout.size:
                shape = self.coordinates.shape
                self.coordinates = sparse.eye_array(*shape, k=block.start, dtype=bool, format="csr")

    def unchecked(self, excluded: np.ndarray) -> np.ndarray:
        """Return why each element has no bound ("" if it has), given that for each coordinate."""
        why = np.full(self.layout.size, "", object)
        elements, coordinates = self.coordinates[:, excluded != ""].tocoo().coords
        why[elements] = excluded[excluded != ""][coordinates]
        if self.stepped:
            why[:] = f"{self.layout.name!r} is discrete or has steps, so it has no gradient."
        return why

    def __call__(self, values: Values) -> np.ndarray:
        """Return the elements, a row per draw."""
        return rows(self._program, values)[0].astype(float, copy=False)

    def mean_gradient(self, values: Values) -> sparse.csr_array:
        """Return the mean over draws of the Jacobian."""
        if self._jacobian.is_constant:
            return self._jacobian(values).mean()
        n, total = count(values), sparse.csr_array(self._jacobian.shape)
        for part in passes(n, min(self._jacobian.width(values) // 4, PASS_SIZE // 2)):
            total += self._jacobian(select(values, part)).mean() * ((part.stop - part.start) / n)
        return total
