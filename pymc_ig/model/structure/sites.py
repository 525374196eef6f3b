"""The sites of expectation propagation.

A posterior is written as a Gaussian times sites, each a function of one linear combination of `u`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort
from scipy import sparse

from pymc_ig.core.errors import NotDefinedError
from pymc_ig.engine.analysis.degree import degree
from pymc_ig.engine.analysis.dependence import dependence
from pymc_ig.engine.batches import Values, first
from pymc_ig.engine.derivatives.hessian import Hessian
from pymc_ig.engine.derivatives.jacobian import Jacobian
from pymc_ig.engine.derivatives.reverse import grad
from pymc_ig.engine.program import Program, evaluate, rows
from pymc_ig.engine.queries import depends, downstream, is_float
from pymc_ig.engine.rewrite import rebuild, summands
from pymc_ig.model.cache import per_reading
from pymc_ig.model.density.log_density import LogDensity
from pymc_ig.model.reading import Reading
from pymc_ig.numerics.passes import passes


class _SiteTerm(NamedTuple):
    """A term as a function of its linear predictor, `design @ u + offset`."""

    symbol: Variable
    program: Program
    owners: sparse.csr_array  # the predictor's element for each element of the term
    design: sparse.csr_array
    offset: np.ndarray


class Sites:
    """log p(u) = −½ uᵀ precision u + shift · u + Σ fᵢ((design @ u)ᵢ) + constant."""

    def __init__(self, reading: Reading, density: LogDensity) -> None:
        wrt = density.wrt
        self._origin = first(density.origin)
        quadratic, self._parts = [], []
        for term in density.terms.values():
            for part in summands(term.logp):
                if degree([part], wrt) <= 2:
                    quadratic.append(part)
                else:
                    self._parts.append(_as_site(term.name, part, wrt, self._origin))
        self.precision = sparse.csr_array((density.size,) * 2)
        if quadratic:
            self.precision = Hessian(quadratic, wrt, self._origin).negated(self._origin).matrix
        self.shift = np.concatenate(
            [g.ravel() for g in evaluate(grad(quadratic, wrt), self._origin)]
        )
        designs = [sparse.csr_array((0, density.size)), *(part.design for part in self._parts)]
        self.design = sparse.vstack(designs, format="csr")

    def logp(self, predictors: np.ndarray) -> np.ndarray:
        """Return fᵢ at rows of values of `design @ u`."""
        out, stop = np.empty(predictors.shape), 0
        for part in self._parts:
            start, stop = stop, stop + part.offset.size
            for some in passes(len(out), 4 * max(part.owners.shape)):
                eta = predictors[some, start:stop].reshape(-1, *part.offset.shape) + part.offset
                (terms,) = rows(part.program, self._origin | {part.symbol: eta})
                out[some, start:stop] = np.where(np.isfinite(terms), terms, -np.inf) @ part.owners
        return out


def _as_site(name: str, term: Variable, wrt: Sequence[Variable], origin: Values) -> _SiteTerm:
    """Split a term at the earliest affine value of which each of its elements needs just one."""
    varying = downstream([term], wrt)
    for v in [*wrt, *(out for node in toposort([term]) for out in node.outputs)]:
        if v not in varying or not is_float(v) or degree([v], wrt) > 1:
            continue
        symbol = v.type()
        (local,) = rebuild([term], {v: symbol})
        if depends([local], wrt):
            continue
        (offset,) = evaluate([v], origin)
        (pattern,) = dependence([local], [symbol], {**origin, symbol: offset})
        if pattern.counts().max(initial=0) <= 1:
            design = Jacobian([v], wrt, origin)(origin).mean()
            return _SiteTerm(
                symbol, Program([local]), pattern.matrix().astype(float), design, offset
            )
    raise NotDefinedError(
        "Expectation propagation needs each factor to be Gaussian, or to depend on one linear "
        f"combination of the variables, and that of {name!r} does neither. An unknown scale is the "
        "usual cause: name the latent variables in marginalize=, or pass draws as idata=."
    )


sites = per_reading(Sites)
