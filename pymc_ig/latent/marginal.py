"""Choose how to integrate the latents out, from the graph."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from pymc_ig.errors import NotDefinedError, listing
from pymc_ig.latent.conditional import Conditional
from pymc_ig.latent.curvature import Curvature
from pymc_ig.latent.discrete import Messages
from pymc_ig.latent.gaussian import Gaussian
from pymc_ig.latent.sum_product import SumProduct
from pymc_ig.model.cache import per_reading
from pymc_ig.model.engine.program import Values
from pymc_ig.model.integrand import Integrand
from pymc_ig.model.reading import Reading
from pymc_ig.model.reduced import Reduced, reduced
from pymc_ig.model.regularity import Roles, check_roles, potentials_with_role, sources


class Marginal:
    """A model with some variables integrated out. See `pymc_ig.latent` for the interface."""

    def __init__(self, reading: Reduced, names: tuple[str, ...]) -> None:
        self.reading = reading
        self.integrand = f = Integrand(reading, reading.latents, names)
        self.size, self.notes, self.exact = f.size["theta"], list[str](), True
        if not f.real:
            self.method, self._messages = "sum-product", Messages(f, SumProduct)
        elif not f.discrete and f.is_quadratic("z"):
            self.method = "gaussian"
        else:
            raise NotDefinedError(f"{listing(v.name for v in reading.latents)}: not yet.")
        self.width = f.width

    @cached_property
    def curvature(self) -> Curvature:
        return Curvature(self.integrand)

    def checked(self, point: Values, rng: np.random.Generator) -> "Marginal":
        return self

    def given(self, values: Values, near: Conditional | None = None) -> Conditional:
        if self.method == "gaussian":
            return Gaussian(self.curvature, values, *self.curvature.gaussian(values))
        return self._messages(values)


_marginal = per_reading(Marginal)


def marginal(
    reading: Reading,
    names: str | Sequence[str],
    potentials: Roles | None = None,
    *,
    method: str | None = None,
    posterior: bool = False,
) -> Marginal:
    view = reduced(reading, names)
    check_roles(reading, potentials or {})
    latents = list(view.latents)
    factors = [v.name for v in (*latents, *reading.observed)]
    tied = [n for n, f in reading.factors.items() if sources(reading, [f.logp], latents)]
    if posterior:
        factors += [n for n in tied if n not in factors]
    else:
        likelihoods = potentials_with_role(view, potentials, "likelihood")
        factors += [n for n in reading.potentials if n in tied or n in likelihoods]
    return _marginal(view, tuple(factors))
