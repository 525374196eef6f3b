"""Factors with nothing to integrate out, behind the interface of a conditional."""

from collections.abc import Sequence

import numpy as np

from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.latent import Marginal, Method, marginal
from pymc_ig.latent.conditional import Conditional, Moments, Nodes
from pymc_ig.model.cache import per_reading
from pymc_ig.model.density.complete_data import Integrand
from pymc_ig.model.potentials import Roles, potentials_with_role
from pymc_ig.model.reading import Reading
from pymc_ig.model.reduced import Reduced

_integrand = per_reading(Integrand)  # type: ignore[arg-type]


class NoLatents(Conditional):
    """The trivial conditional: one node, of weight 1.

    Its total log likelihood avoids the units, which cost an analysis of the graph.
    """

    def _unit_log_likelihood(self) -> np.ndarray:
        f = self.integrand
        return np.atleast_2d(f.units.sum("terms", f.terms(self.values)))

    @property
    def log_likelihood(self) -> np.ndarray:
        f = self.integrand
        total = np.where(f.allowed(self.values), f.terms(self.values).sum(axis=-1), -np.inf)
        return np.broadcast_to(total, self.batch)

    def nodes(self, copies: int = 1) -> Nodes:
        yield {}, np.ones((1, 1, 1))

    @property
    def missing_information(self) -> np.ndarray:
        return np.zeros((self.batch, self.size, self.size))

    def moments(self) -> Moments:
        return Moments(mean={}, sd={})

    def draw(self, n: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return {}


@per_reading
def without_latents(reading: Reading) -> Reduced:
    """Return the reading less the imputed values on which nothing depends."""
    return Reduced(reading, ())


def factors(reading: Reduced, names: tuple[str, ...]) -> Integrand:
    """Return the terms of some factors that touch no latent."""
    return _integrand(reading, (), names)


def require_only_parameters(reading: Reduced, known: Sequence[str] = ()) -> None:
    """Refuse a reading with a discrete variable that is not `known`, or with no parameter."""
    names = [v.name for v in reading.free if not v.continuous and v.name not in known]
    if names:
        raise NotDefinedError(
            f"{listing(map(repr, names))}: discrete, with no gradient to follow. Sum it out with "
            f"marginalize={[v.name for v in reading.latents] + names!r}, or fix it with pm.do."
        )
    if not reading.parameters:
        raise NotDefinedError(
            "No continuous free variable is left to estimate. Marginalise fewer, or use "
            "ig.latent_marginals."
        )


def likelihood_terms(
    whole: Reading,
    latents: str | Sequence[str] | None,
    roles: Roles | None,
    method: Method | None,
    posterior: bool = False,
) -> tuple[Integrand, Marginal | None]:
    """Return the terms of the likelihood, and their marginal if `marginalize=` names any."""
    if latents is not None and not (isinstance(latents, list | tuple) and not latents):
        m = marginal(whole, latents, roles, method=method, posterior=posterior)
        return m.integrand, m
    if method is not None:
        raise ValueError("method= says how to marginalise, so it needs marginalize=.")
    reading = without_latents(whole)
    names = [v.name for v in whole.observed] + potentials_with_role(reading, roles, "likelihood")
    if not names:
        raise NotDefinedError("Every Potential is a prior, so there is no likelihood.")
    return factors(reading, tuple(names)), None
