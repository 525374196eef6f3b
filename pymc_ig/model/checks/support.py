"""Edges of a likelihood's support that move with a parameter.

If the density falls like dᵏ at a distance d from such an edge, the information is finite and the
usual theory holds for k > 1 (Smith 1985), as for a shifted LogNormal. For a Uniform, k is 0.
"""

import numpy as np
import pytensor.scalar as ps
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort, walk

from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.engine.batches import Values, count, first, select
from pymc_ig.engine.program import evaluate
from pymc_ig.engine.queries import INEQUALITIES, affine, depends, is_impossible, scalar_op
from pymc_ig.model.checks.smoothness import logical_inputs
from pymc_ig.model.reading import Reading, Var
from pymc_ig.model.structure.dag import sources

_LEAST_POWER = 1.1  # of k: the theory needs more than 1, and k is measured roughly
_LEAST_SIMULATED = 3.5  # of k, to average over simulated data: up to 3, their variance is infinite


class SupportEdges:
    """The comparisons of one variable's value that lead to −inf and depend on a parameter."""

    def __init__(self, reading: Reading, v: Var, point: Values) -> None:
        self._var, self._logp = v, reading.factors[v.name].logp
        self.moving: dict[Variable, str] = {}  # a margin that is 0 at the edge, and what moves it
        checks = reading.factors[v.name].checks
        conditions = checks + [
            node.inputs[0]
            for node in toposort([self._logp])
            if isinstance(scalar_op(node), ps.Switch) and any(map(is_impossible, node.inputs[1:]))
        ]
        for test in walk(conditions, logical_inputs):
            if not isinstance(scalar_op(test.owner), INEQUALITIES):
                continue
            margin = test.owner.inputs[0] - test.owner.inputs[1]
            # The imputed part of the same distribution sits beside the data and moves nothing.
            parents = [m for m in sources(reading, [margin]) if m.rv.owner is not v.rv.owner]
            if not parents or not depends([margin], [v.x]) or test in checks:
                continue
            # A scale leaves an edge at zero where it is.
            nudged = {m.x: point[m.x] * 1.01 + 0.01 for m in parents} | {v.x: 0 * point[v.x]}
            if np.any(evaluate([margin], {**point, **nudged})[0]):
                self.moving[margin] = listing(m.name for m in parents)

    def require_fixed(self, draws: Values | None = None) -> None:
        """Refuse an edge that moves, unless it lies outside the support at all these draws."""
        for margin in self.moving:
            if draws is not None and all(
                np.isneginf(self._logp_near_edge(margin, select(draws, i))).all()
                for i in range(count(draws))
            ):
                continue
            raise self._refusal(
                margin,
                "and this call cannot allow for that. Fix the edge at a constant, or use "
                "ig.diagnose for the posterior bound.",
            )

    def require_gentle(self, point: Values, simulated: bool = False) -> None:
        """Refuse a moving edge at which the density does not vanish fast enough."""
        for margin in self.moving:
            power = self._power(margin, first(point))
            if simulated and _LEAST_POWER <= power < _LEAST_SIMULATED:
                raise self._refusal(
                    margin,
                    "and too much of the information lies at that edge to be averaged. Fix the "
                    "edge at a constant, or use ig.observed_information with no latents.",
                )
            if not power >= _LEAST_POWER:
                raise self._refusal(
                    margin,
                    "and the density does not fall gently to 0 there, so there is no Cramér-Rao "
                    "bound: estimators of such an edge beat any. Fix the edge at a constant, or "
                    "use ig.diagnose for the posterior bound.",
                )

    def _refusal(self, margin: Variable, rest: str) -> NotDefinedError:
        name = self._var.name
        return NotDefinedError(f"The support of {name!r} moves with {self.moving[margin]}, {rest}")

    @np.errstate(all="ignore")
    def _power(self, margin: Variable, point: Values) -> float:
        """Return the least k over the elements. An edge with no density beside it has k = ∞."""
        far, near = self._logp_near_edge(margin, point)
        power = np.where(near == -np.inf, np.inf, (far - near) / np.log(100))
        return float(power.min(initial=np.inf))

    @np.errstate(all="ignore")
    def _logp_near_edge(self, margin: Variable, point: Values) -> np.ndarray:
        """Return the log density near each edge and 100 times nearer; 0 if it cannot be measured.

        A count's density is read between the integers, which shows how a count's probability
        vanishes as the edge passes it.
        """
        x = self._var.x
        if margin not in affine([margin], [x]):
            return np.zeros((2, 1))
        y = np.asarray(point[x], float)
        at_0, at_1 = (evaluate([margin], {**point, x: y * 0 + c})[0] for c in (0, 1))
        if at_0.shape != y.shape or self._logp.ndim != y.ndim:
            return np.zeros((2, 1))
        edge = at_0 / (at_0 - at_1)
        exists = np.isfinite(edge)
        steps = np.multiply.outer([1e-7, -1e-7, 1e-9, -1e-9], abs(edge) + abs(y - edge) + 1e-30)
        (logp,) = evaluate([self._logp], {**point, x: np.where(exists, edge + steps, y)})
        return np.fmax(logp, -np.inf).reshape(2, 2, *y.shape).max(axis=1)[:, exists]
