"""Choose how to integrate the latents out: from the graph, and then by testing the answer."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from pymc_ig.core import budget
from pymc_ig.core.errors import MethodFailed, NotDefinedError, listing, unknown_name
from pymc_ig.engine.batches import Values
from pymc_ig.latent.agreement import agrees
from pymc_ig.latent.conditional import Conditional
from pymc_ig.latent.fisher.gaussian import JointCurvature, joint_curvature
from pymc_ig.latent.method import ConditionalSolver, LatentMethod, Method
from pymc_ig.latent.methods.registry import METHODS
from pymc_ig.latent.methods.sampling import SAMPLING, Sampler
from pymc_ig.latent.normalised import Normalised
from pymc_ig.latent.precision import LatentPrecision, curvature_of
from pymc_ig.model.cache import per_reading
from pymc_ig.model.checks.marginal import (
    moving_branches,
    require_derivative,
    require_inside,
    require_regular,
)
from pymc_ig.model.density.complete_data import Integrand
from pymc_ig.model.density.integral import LatentIntegral, likelihood_integral, posterior_integral
from pymc_ig.model.potentials import Roles
from pymc_ig.model.reading import Reading
from pymc_ig.model.reduced import Reduced, reduced

_UNSETTLED = 2e-3  # the error in a unit's log likelihood beyond which sampling does better


class Marginal:
    """A model with some variables integrated out. See `pymc_ig.latent` for the interface."""

    def __init__(self, reading: Reduced, integral: LatentIntegral, method: Method | None) -> None:
        self.reading, self.integral, self.automatic = reading, integral, method is None
        self.integrand = Integrand(reading, integral.latents, integral.names)
        self.size, self.findings = self.integrand.size["theta"], list[str]()
        self.prior: Marginal | None = None
        if integral.normaliser:
            self.prior = _marginal(reading, integral.normaliser, None)
        for candidate in METHODS:
            if method in (None, candidate.name) and candidate.applies(self.integrand):
                solver = candidate.build(self.integrand)
                if solver:
                    self.method: LatentMethod = candidate
                    self._solver: ConditionalSolver = solver
                    return
        raise MethodFailed(
            f"method={method!r} does not fit {self._names}. Leave it out, and one is chosen."
        )

    @property
    def curvature(self) -> LatentPrecision:
        return curvature_of(self.integrand)

    @cached_property
    def sampler(self) -> Sampler:
        return SAMPLING.build(self.integrand)  # type: ignore[return-value]

    @property
    def joint_curvature(self) -> JointCurvature | None:
        """The precision of the latents and the data together, if they are jointly Gaussian."""
        if not self.method.exactly_gaussian:
            return None
        return joint_curvature(self.reading, self.integrand)

    @property
    def _names(self) -> str:
        return listing(repr(v.name) for v in self.integral.latents)

    @property
    def width(self) -> int:
        return max(self._solver.width, self.integrand.whole_width)

    def width_like(self, conditional: Conditional) -> int:
        """Return `width` for conditionals that need as many nodes as this one."""
        return max(self.width, conditional.width)

    @property
    def exact(self) -> bool:
        exact = self.method.is_exact or self.method.is_refined
        return exact and (self.prior is None or self.prior.exact)

    @property
    def is_sampled(self) -> bool:
        return self.method.is_sampled

    @property
    def on_trial(self) -> bool:
        """Whether the method is an approximation that was not asked for, and has to be tested."""
        return self.method.is_approximate and self.automatic

    @property
    def notes(self) -> list[str]:
        notes = [f"Marginalised {self._names} {self.method.wording}.", *self.findings]
        if self.prior:
            notes.append(
                f"The density of {self.prior._names} is written without its normaliser, which was "
                f"found {self.prior.method.wording}."
            )
        written = self.integral.as_written
        if written:
            notes.append(f"Taken as written, with no normaliser: {listing(map(repr, written))}.")
        return notes

    def given(self, values: Values, near: Conditional | None = None) -> Conditional:
        joint = self._solver(values, getattr(near, "joint", near))
        if self.prior is None:
            return joint
        # The normaliser is the same for every data set, unless the latents depend on the data.
        used = self.prior.integrand.inputs
        prior = self._normaliser({x: values[x] for x in values if x in used})
        return Normalised(joint, prior, self._normaliser)

    def _normaliser(self, values: Values) -> Conditional:
        assert self.prior is not None
        return self.prior.given(values)

    def with_sampler(self, **settings: Any) -> Self:
        """Return this marginal with another `seed`, `chains` or `length`, should it be sampled."""
        other = copy(self)
        other.sampler = replace(self.sampler, **settings)
        if self.is_sampled:
            other._solver = other.sampler
        return other

    def coarse(self, tolerance: float = 2e-4) -> Self:
        """Return this marginal with the accuracy that one of many simulated data sets needs."""
        other = copy(self)
        other._solver = self._solver.coarse(tolerance)
        if isinstance(other._solver, Sampler):
            other.sampler = other._solver
        return other

    def sampled(self, **settings: Any) -> Self:
        """Return the same marginal by sampling."""
        other = copy(self)
        if not self.is_sampled:
            other.findings = [
                f"The faster method {self.method.name!r} was not accurate at this point."
            ]
        other.method = SAMPLING
        return other.with_sampler(**settings)

    def has_hessian(self, point: Values) -> bool:
        """Say whether the density is sure to have no corner that moves with a parameter."""
        try:
            require_regular(self.integrand, point, 2)
        except NotDefinedError:
            return False
        return not moving_branches(self.integrand)

    def checked(
        self, point: Values, rng: np.random.Generator, order: int = 1, *, value: bool = True
    ) -> Self:
        """Return this marginal, or the same by sampling if its method is not accurate here."""
        return self.solved(point, rng, order, value=value)[0]

    def solved(
        self, point: Values, rng: np.random.Generator, order: int = 1, *, value: bool = True
    ) -> tuple[Self, Conditional]:
        """Return `checked(point, rng, order)`, and its conditional at that point."""
        f = self.integrand
        if order:
            require_regular(f, point, order)
            require_derivative(f, point)
        this, joint = self._settled(point, rng, order, value)
        if f.real and (this.is_sampled or np.isfinite(joint.log_likelihood).all()):
            draws = joint.resample(int(np.clip(budget.LATENT_RANGE_CHECK // f.width, 4, 256)), rng)
            require_inside(f, {**point, **{x: z[:, 0] for x, z in draws.items()}}, order)
        if this.prior is None:
            return this, joint
        this.prior, prior = this.prior.solved(point, rng, order, value=value)
        return this, Normalised(joint, prior, this._normaliser)

    def _settled(
        self, point: Values, rng: np.random.Generator, order: int, value: bool
    ) -> tuple[Self, Conditional]:
        """Return a copy and its conditional, by sampling if this method is not accurate."""
        this = copy(self)
        conditional = None if self.is_sampled else self._solver(point)
        if conditional and conditional.error > _UNSETTLED:
            if not self.automatic:
                raise MethodFailed(
                    f"method={self.method.name!r} does not settle for {self._names} at this point. "
                    "Leave it out, and one is chosen."
                )
            if conditional.obstacle:
                raise MethodFailed(conditional.obstacle)
            conditional = None
        if conditional and not self.on_trial:
            if self.method.is_refined:
                this.findings = [
                    f"Its error is below {max(conditional.error, 1e-6):.0e} in each unit."
                ]
            return this, conditional
        sample = self.sampler.until_mixed(point, rng)
        if conditional and agrees(conditional, sample, order, value):
            this.findings = ["It agreed with a sample of the latents at this point."]
            return this, conditional
        this.sampler = sample.sampler
        return this.sampled(), sample


@per_reading
def _marginal(reading: Any, integral: LatentIntegral, method: Method | None) -> Marginal:
    return Marginal(reading, integral, method)


def marginal(
    reading: Reading,
    names: str | Sequence[str] | None,
    potentials: Roles | None = None,
    *,
    method: Method | None = None,
    posterior: bool = False,
) -> Marginal:
    """Return the reading with these variables integrated out."""
    known = [each.name for each in METHODS]
    if method not in (None, *known):
        raise unknown_name(method, known, "method=")
    view = reduced(reading, names)
    integral = posterior_integral(view) if posterior else likelihood_integral(view, potentials)
    return _marginal(view, integral, method)
