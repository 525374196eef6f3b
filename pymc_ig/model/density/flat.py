"""The log posterior as a function of plain vectors, a row per draw, for fitting to."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from scipy import sparse

from pymc_ig.core.layout import blocks
from pymc_ig.engine.batches import Values, count, select
from pymc_ig.engine.derivatives.reverse import grad, pullback
from pymc_ig.engine.program import Program, rows
from pymc_ig.model.cache import per_reading
from pymc_ig.model.checks.regularity import require_sound_gradients
from pymc_ig.model.density.posterior import posterior
from pymc_ig.model.reading import Reading, Var
from pymc_ig.numerics.passes import passes


class Density:
    """log p(u, y) in PyMC's unconstrained coordinates. It is −inf wherever it is not finite.

    The variables `hidden` get no coordinates, and the factors `without` are left out.
    """

    def __init__(
        self, reading: Reading, hidden: tuple[Var, ...] = (), without: tuple[str, ...] = ()
    ) -> None:
        self.reading, self.posterior = reading, posterior(reading)
        found, n_factors = self.posterior, len(reading.factors)
        layouts = dict(zip(reading.parameters, found.layouts, strict=True))
        self.variables = [v for v in reading.parameters if v not in hidden]
        self.layouts, self._wrt = (
            [layouts[v] for v in self.variables],
            [v.u for v in self.variables],
        )
        self.size = sum(layout.size for layout in self.layouts)
        self._held = {v.u: np.zeros(layouts.get(v, v.layout).shape, v.u.type.dtype) for v in hidden}
        gone = [v.name for v in hidden]
        self._terms = frozenset(
            i for i, n in enumerate(found.names) if n not in (without if i < n_factors else gone)
        )
        self.terms = [(found.names[i], found.terms[i]) for i in sorted(self._terms)]
        self._graphs = [term for _, term in self.terms]
        checks = [pt.all(check) for i in sorted(self._terms) for check in found.checks[i]]
        total = pt.add(np.array(0.0), *(term.sum() for term in self._graphs))
        self._logp = pt.switch(pt.all([np.array(True), *checks]), total, -np.inf)
        self._value = Program([self._logp], reading.backend)

    def values(self, u: np.ndarray, held: bool = True) -> dict[Variable, np.ndarray]:
        """Split rows of coordinates into the variables' arrays."""
        parts = zip(self._wrt, self.layouts, blocks(self.layouts).values(), strict=True)
        own = {v: u[:, at].reshape(len(u), *layout.shape) for v, layout, at in parts}
        return self._held | own if held else own

    def flatten(self, values: Values) -> np.ndarray:
        """Join the variables' arrays into rows of coordinates."""
        n = count(values)
        return np.hstack([np.zeros((n, 0)), *(values[v].reshape(n, -1) for v in self._wrt)])

    @cached_property
    def _elements(self) -> Program:
        return Program(self.posterior.on_u([v.x for v in self.variables]))

    def elements(self, u: np.ndarray) -> np.ndarray:
        """Return all elements of the variables on the user's scale."""
        return np.hstack(rows(self._elements, self.values(u))) if self.size else u

    def point(self, u: np.ndarray) -> dict[Variable, Any]:
        """Return the variables on the user's scale, and the data."""
        return self._split([v.x for v in self.variables], self.elements(u)) | self.reading.data

    def _split(self, keys: Sequence[Variable], flat: np.ndarray) -> dict[Variable, np.ndarray]:
        layouts = [v.layout for v in self.variables]
        parts = zip(keys, layouts, blocks(layouts).values(), strict=True)
        return {x: flat[:, at].reshape(len(flat), *layout.shape) for x, layout, at in parts}

    @cached_property
    def _pullback(self) -> tuple[list[Variable], Program]:
        slopes = [x.type() for x in self._elements.outputs]
        elements = self.posterior.on_u([v.x for v in self.variables])
        return slopes, Program(pullback(elements, self._wrt, slopes))

    def pull(self, u: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """Carry gradients in the `elements` to the coordinates."""
        symbols, program = self._pullback
        return np.hstack(rows(program, self.values(u) | self._split(symbols, slopes), True))

    @cached_property
    def cost(self) -> int:
        """The size of the largest array that one draw needs."""
        return max(self._value.width(self.values(np.zeros((1, self.size)))), self.size, 1)

    def _run(self, program: Program, u: np.ndarray, derivatives: bool) -> np.ndarray:
        parts = passes(len(u), self.cost * 4)
        found = [np.hstack(rows(program, self.values(u[part]), derivatives)) for part in parts]
        return np.vstack(found) if self.size else np.repeat(found[0], len(u), axis=0)

    def logp(self, u: np.ndarray) -> np.ndarray:
        """Return the log density of each row."""
        logp = self._run(self._value, u, derivatives=False)[:, 0]
        return np.where(np.isfinite(logp), logp, -np.inf)

    def joint(self, values: Values) -> np.ndarray:
        """Return the log density of draws that include the discrete variables."""
        parts = passes(count(values), 4 * self._value.width(values))
        return np.concatenate([rows(self._value, select(values, at))[0][:, 0] for at in parts])

    @cached_property
    def _both(self) -> Program:
        require_sound_gradients(self.reading)
        gradient = grad(self._graphs, self._wrt)
        return Program([self._logp, *gradient], self.reading.backend)

    def __call__(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log density and its gradient."""
        both = self._run(self._both, u, derivatives=True)
        return np.where(np.isfinite(both).all(axis=1), both[:, 0], -np.inf), both[:, 1:]

    def kinked(self, u: np.ndarray) -> frozenset[int]:
        """Return the terms with a kink near these draws."""
        return self._terms & self.posterior.irregularities(self.values(u))[0]

    def rough(self, u: np.ndarray) -> frozenset[int]:
        """Return the terms whose Hessian is missing, or hides a kink near these draws."""
        values, kinked = self.values(u), self.kinked(u)
        smooth = self._terms - kinked
        return kinked | (self.posterior.without_hessian(smooth, values) if smooth else smooth)

    def curvature(self, u: np.ndarray, without: frozenset[int]) -> sparse.csr_array:
        """Return the mean of minus the Hessian of all terms but some."""
        values, terms = self.values(u), self._terms - without
        if not terms:
            return sparse.csr_array((self.size, self.size))
        return self.posterior.hessian(terms, values).mean_negated(values)

    def score(self, u: np.ndarray, terms: frozenset[int]) -> np.ndarray:
        """Return the gradient of some terms."""
        return self.posterior.score(self.values(u), terms)

    def coupling(self, terms: frozenset[int] | None = None) -> sparse.csr_array:
        """Return which pairs of coordinates share a factor."""
        example = self.values(np.zeros((1, self.size)))
        return self.posterior.coupling(self._terms if terms is None else terms, example)

    def impossible(self, u: np.ndarray) -> Sequence[str]:
        """Name the factors that are not finite at a point."""
        found, values = self.posterior, self.values(u[None])
        return [
            found.names[i]
            for i in sorted(self._terms)
            if not _passes(found.terms[i], found.checks[i], values)
        ]


def _passes(term: Variable, checks: Sequence[Variable], values: Values) -> bool:
    value, *passed = Program([term, *checks])(values)
    return bool(np.isfinite(value).all() and all(np.all(x) for x in passed))


density = per_reading(Density)
