"""The scores of a model's independent units, for its own data or for new ones."""

from collections.abc import Mapping
from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.engine.batches import Values, select
from pymc_ig.latent import Conditional, Method
from pymc_ig.latent.methods.none import NoLatents, likelihood_terms, require_only_parameters
from pymc_ig.model.cache import read
from pymc_ig.model.charts import Space, chart
from pymc_ig.model.checks.marginal import require_derivative
from pymc_ig.model.inputs.points import At
from pymc_ig.model.potentials import Roles
from pymc_ig.numerics.linalg.batched_ldl import adder, apply
from pymc_ig.numerics.passes import passes

Arrays = Mapping[str, np.ndarray]


class Scorer:
    """The score of each unit at a point. A unit is a row, or all rows that depend on each other."""

    _gives_variances = False
    _own: Conditional  # the latents given the model's own data

    def __init__(
        self,
        model: Any,
        at: At,
        latents: Any,
        method: Method | None,
        potentials: Roles | None,
        rng: np.random.Generator,
        backend: str | None,
        space: Space,
    ) -> None:
        whole = read(model, backend, space)
        if not any(v.layout.size for v in whole.observed):
            raise NotDefinedError(
                "The model has no observed variable with rows, so there is nothing to score."
            )
        self.integrand, self.marginal = likelihood_terms(whole, latents, potentials, method)
        self.reading = self.integrand.reading
        require_only_parameters(self.reading)
        unused = {
            v.x: self.integrand.example[v.x] for v in whole.free if v not in self.reading.latents
        }
        self.point = unused | self.reading.point(at)
        if self.marginal:
            self.marginal, self._own = self.marginal.solved(self.point, rng, value=False)
        else:
            require_derivative(self.integrand, self.point)
            self._own = NoLatents(self.integrand, self.point)
        self._tangents = self.integrand.tangents(chart(self.reading, space), self.point)
        self.observed = {v.name: v for v in whole.observed}

    @cached_property
    def _grouping(self) -> tuple[sparse.csr_array, bool]:
        """The matrix that adds the integrand's units into ours, and whether ours are the rows."""
        units, shapes = self.integrand.units, [v.layout.shape for v in self.integrand.observed]
        labels, rows = np.arange(units.n), None
        if len({shape[:1] for shape in shapes}) == 1 and shapes[0]:
            n = shapes[0][0]
            rows = np.concatenate(
                [np.repeat(np.arange(n), np.prod(s[1:], dtype=int)) for s in shapes]
            )
            links = (np.ones(len(rows), bool), (units.data, units.n + rows))
            graph = sparse.coo_array(links, (units.n + n,) * 2)
            joined = csgraph.connected_components(graph, directed=False)[1][: units.n]
            # Series that run down the columns stay apart.
            if n == 1 or len(np.unique(joined[units.data])) > 1:
                labels = joined
        _, first = np.unique(labels[units.data], return_index=True)
        kept = labels[units.data][np.sort(first)]
        by_rows = (
            rows is not None and len(kept) == n and np.array_equal(kept[rows], labels[units.data])
        )
        return sparse.csr_array(adder(labels, int(labels.max()) + 1)[kept]), by_rows

    @property
    def n(self) -> int:
        """The number of units."""
        return self._grouping[0].shape[0]

    @property
    def by_rows(self) -> bool:
        return self._grouping[1]

    def _given(self, values: Values) -> Conditional:
        return self.marginal.given(values) if self.marginal else NoLatents(self.integrand, values)

    def for_variances(self) -> Self:
        """Return a scorer of Monte Carlo variances, which add up over units as scores do."""
        other = copy(self)
        other._gives_variances = True
        return other

    def __call__(self, data: Arrays) -> np.ndarray:
        """Return the scores (data set, unit, coordinate), NaN where a unit is impossible.

        Each array has a leading axis of data sets. Without any, the model's own data are scored.
        """
        return self._scores(data, self._gives_variances)

    def _scores(self, data: Arrays, variances: bool) -> np.ndarray:
        values, out = {self.observed[name].x: x for name, x in data.items()}, []
        width = (self.marginal or self.integrand).width
        for part in passes(max(map(len, data.values()), default=1), width):
            c = self._given({**self.point, **select(values, part)}) if data else self._own
            if c.error > 0.01:
                raise NotDefinedError(
                    f"The integral over {listing(v.name for v in self.reading.latents)} does not "
                    "settle for these data. Pass method='sampling'."
                )
            with np.errstate(all="ignore"):
                scores = self._variances(c) if variances else self._in_chart(c.unit_scores)
                scores = np.where(c.possible[..., None], scores, np.nan)
            out.append(apply(self._grouping[0], scores.swapaxes(0, 1)).swapaxes(0, 1))
        return np.concatenate(out)

    def _in_chart(self, scores: np.ndarray) -> np.ndarray:
        rows = scores.reshape(-1, scores.shape[-1]) @ self._tangents
        return rows.reshape(*scores.shape[:-1], -1)

    def _variances(self, c: Conditional) -> np.ndarray:
        chains = c.unit_score_batches
        if len(chains):
            return self._in_chart(chains).var(axis=0, ddof=1) / len(chains)
        return np.zeros((*chains.shape[1:-1], self._tangents.shape[1]))

    def rows_are_alike(self) -> bool:
        """Say whether a row would have the same score in any other place."""
        if self.marginal and self.marginal.is_sampled:
            return False
        data = {name: np.asarray(v.data) for name, v in self.observed.items()}
        same = {
            name: np.repeat(x[[0, len(x) // 2, -1], None], len(x), axis=1)
            for name, x in data.items()
        }
        scores = self._scores(same, variances=False)
        size = np.nan_to_num(abs(scores)).max(axis=(0, 1))
        return bool((np.ptp(np.nan_to_num(scores), axis=1) <= 1e-6 * size + 1e-12).all())
