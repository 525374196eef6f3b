"""The prior of the parameters that marginalising leaves, and data simulated from its draws."""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt

from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.engine.batches import Values, count, select
from pymc_ig.engine.program import Program
from pymc_ig.model.checks import bayesian
from pymc_ig.model.checks.continuity import require_continuous, require_true_spread
from pymc_ig.model.density.complete_data import Integrand
from pymc_ig.model.distributions.custom import frequencies, is_handwritten
from pymc_ig.model.distributions.transforms import has_custom_transform, is_packed_cholesky
from pymc_ig.model.local.by_draw import CachedJacobian
from pymc_ig.model.local.prior_predictive import SLOW_DRAW, PriorPredictive
from pymc_ig.model.reading import Var
from pymc_ig.model.reduced import Reduced
from pymc_ig.model.simulate import Simulator
from pymc_ig.model.structure.dag import sources
from pymc_ig.numerics.linalg.assembly import flat


class Generative(PriorPredictive):
    """The priors' densities and information, with no term of the likelihood.

    `unnormalised` names the factors of the latents that are written without their normaliser.
    """

    def __init__(self, integrand: Integrand, unnormalised: Sequence[str]) -> None:
        self._integrand, reading = integrand, integrand.reading
        _require_generative_order(reading, unnormalised)
        self._below = Simulator(reading.whole, [*reading.latents, *reading.observed])
        moved = [v for v in integrand.real if v.transform is not None]
        self._latent_u = [v.u for v in moved]
        self._to_latent_u = Program([reading.transformed(v, "forward", v.x) for v in moved])
        self._kept = [*integrand.groups["continuous"], *integrand.groups["discrete"], *reading.data]
        super().__init__(reading, {})
        self._require_regular_below()
        self.overhead = SLOW_DRAW if self._below.slow else self.overhead
        elements = reading.unconstrained([v.x for v in reading.parameters])
        self._elements = CachedJacobian(reading, elements, self._point)

    def _classify(self, v: Var) -> None:
        """Leave the data's factors out."""

    def _require_regular_below(self) -> None:
        """Refuse a density of the latents or the data that jumps, or that its draws belie."""
        f = self._integrand
        values = self._complete(self._few, count(self._few), np.random.default_rng(0))
        values = {**f.example, **values}
        graphs = self.reading.unconstrained(f.graphs)
        require_continuous(self, f.owners, graphs, values)
        units = self.units | {z: np.ones(f.example[z].shape) for z in f.groups["continuous"]}
        for v in filter(lambda v: is_handwritten(v.rv), f.observed):
            rows = pt.add(
                *(g.sum() for g, name in zip(graphs, f.owners, strict=True) if name == v.name)
            )
            require_true_spread(v.name, rows, units, [values])

    def _complete(self, values: Values, n: int, rng: np.random.Generator) -> Values:
        """Return `n` draws on the user's scale too, with latents and data."""
        given = self.on_user_scale(values)
        drawn = self._below(given, n, rng)
        bad = [v.name for v in self._below.variables if not np.isfinite(drawn[v.x]).all()]
        if bad:
            raise bayesian.overflow(bad[:1])
        if not np.all(self._integrand.allowed({**given, **drawn})):
            names = [v.name for v in self._below.variables]
            raise bayesian.out_of_range(" or ".join(names), [v.name for v in self.random])
        both = {**given, **drawn}
        with np.errstate(all="ignore"):
            return both | dict(zip(self._latent_u, self._to_latent_u(both), strict=True))

    def with_data(self, values: Values, n: int, rng: np.random.Generator) -> Values:
        """Return `n` draws with new data, and the latents behind them in their coordinates."""
        drawn = self._complete(values, n, rng)
        return {**values, **{x: drawn[x] for x in self._kept}}

    def ends_with_data(self, ray: Values, copies: int) -> Values:
        """Return copies of both ends of a ray, with data from the same random numbers."""
        index = np.arange(2 * copies) * count(ray) // (2 * copies)
        near, far = (
            self.with_data(select(ray, half), copies, np.random.default_rng(0))
            for half in np.split(index, 2)
        )
        return select(ray, index) | {x: np.concatenate([near[x], far[x]]) for x in self._kept}

    def features(self, values: Values) -> np.ndarray:
        """Return (draw, feature): u in prior spreads, then the log sds behind Cholesky factors."""
        u = self.flatten(values).T
        columns = [(u - self.centre) / self.spread]
        for v in self.random:
            if is_packed_cholesky(v):
                rows, cols = np.tril_indices(int(np.sqrt(2 * v.layout.size)))
                block = self.blocks[v.u]
                squares = [
                    np.where(rows == cols, np.exp(2 * x * (rows == cols)), x**2)
                    for x in (u[:, block], self.centre[block])
                ]
                own, usual = (np.add.reduceat(x, np.flatnonzero(cols == 0), -1) for x in squares)
                columns.append(np.log(own / usual) / 2)
        return np.hstack(columns)

    def tangents(self, values: Values) -> np.ndarray:
        """Return the Jacobian of the user's scale: (draw, element, coordinate)."""
        entries = flat(self._elements(values))
        out = np.zeros((len(entries.values), *self._elements.shape))
        out[:, entries.rows, entries.cols] = entries.values
        return out


def _require_generative_order(reading: Reduced, unnormalised: Sequence[str]) -> None:
    """Refuse a model that is not a prior, times a distribution of the latents and the data."""
    below = [*reading.latents, *reading.observed]
    for v in reading.parameters:
        parents = sources(reading, [reading.factors[v.name].logp], below)
        if parents:
            raise NotDefinedError(
                f"The prior of {v.name!r} depends on {listing(repr(p.name) for p in parents)}, so "
                f"it is a latent too. Add {v.name!r} to marginalize=, or leave that option out."
            )
    weighted = frequencies(reading, reading.observed)
    if weighted:
        raise NotDefinedError(
            f"The weights of {listing(repr(v.name) for v in weighted)} count as frequencies, which "
            "one simulated value a row cannot stand for once latents are marginalised. Repeat the "
            "rows, or leave marginalize= out."
        )
    normaliser_varies = sources(
        reading, [reading.factors[n].logp for n in unnormalised], reading.parameters
    )
    lacking = [
        v
        for v in reading.latents
        if has_custom_transform(v) or (normaliser_varies and v.name in unnormalised)
    ]
    if lacking:
        raise NotDefinedError(
            f"The density of {listing(repr(v.name) for v in lacking)} lacks its normaliser, as "
            "with a Potential or an ordered transform, and so changes the parameters' prior. Write "
            "it as a distribution, or leave it out of marginalize=."
        )
