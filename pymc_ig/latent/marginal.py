"""Choose how to integrate the latents out: from the graph, and then by testing the answer."""

from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, Self, get_args

import numpy as np

from pymc_ig.errors import NotDefinedError, listing, unknown_name
from pymc_ig.latent.conditional import Conditional, Moments
from pymc_ig.latent.curvature import Curvature
from pymc_ig.latent.discrete import Messages
from pymc_ig.latent.gaussian import Gaussian, Laplace
from pymc_ig.latent.joint_gaussian import JointCurvature
from pymc_ig.latent.loopy import Loopy
from pymc_ig.latent.normalised import Normalised
from pymc_ig.latent.quadrature import Blocks
from pymc_ig.latent.sampling import Sampled, Sampler
from pymc_ig.latent.sum_product import SumProduct, TooWideError
from pymc_ig.model.cache import per_reading
from pymc_ig.model.engine.program import Values
from pymc_ig.model.integral import Integral, likelihood_integral, posterior_integral
from pymc_ig.model.integrand import Integrand
from pymc_ig.model.interchange import moving_branches, require_inside, require_regular
from pymc_ig.model.reading import Reading
from pymc_ig.model.reduced import Reduced, reduced
from pymc_ig.model.regularity import Roles

Method = Literal["gaussian", "sum-product", "quadrature", "laplace", "loopy", "sampling"]
_HOW = {
    "gaussian": "exactly, being Gaussian given the rest",
    "sum-product": "exactly, by sum-product",
    "quadrature": "by adaptive quadrature",
    "laplace": "by the Laplace approximation",
    "loopy": "by iterative sum-product, an approximation",
    "sampling": "by Markov chains, so the answer has a Monte Carlo error",
}
_UNSETTLED = 2e-3  # in a unit's log likelihood, beyond which sampling does better
_SHIFT = 0.05  # in standard errors: how far an approximation may move an estimate


class Marginal:
    """A model with some variables integrated out. See `pymc_ig.latent` for the interface."""

    def __init__(self, reading: Reduced, integral: Integral, method: Method | None) -> None:
        self.reading, self.integral, self.automatic = reading, integral, method is None
        self.integrand = Integrand(reading, integral.latents, integral.names)
        self.size, self.findings = self.integrand.size["theta"], list[str]()
        self.prior: Marginal | None = None
        if integral.normaliser:
            self.prior = _marginal(reading, integral.normaliser, None)
        self._shared: dict[str, Any] = {}  # with this marginal's copies
        for self.method in [method] if method else get_args(Method):
            with suppress(TooWideError):
                if (solver := self._solver(self.method)) is not None:
                    self._solve = solver
                    return
        raise NotDefinedError(
            f"method={method!r} does not fit {self._names}. Leave it out, and one is chosen."
        )

    def _solver(self, method: str) -> Any:
        """Return the function that gives a conditional, or None if the method does not apply."""
        f = self.integrand
        if method == "sampling":
            return self.sampler
        if method in ("sum-product", "loopy"):
            return None if f.real else Messages(f, Loopy if method == "loopy" else SumProduct)
        if method == "quadrature":
            return blocks if f.real and (blocks := Blocks(self.curvature)).suitable else None
        if f.discrete:
            return None
        if method == "laplace":
            return lambda values, near: Laplace(self.curvature, values, near)
        return self._gaussian if f.is_quadratic("z") else None

    def _gaussian(self, values: Values, near: Conditional | None) -> Gaussian:
        return Gaussian(self.curvature, values, *self.curvature.gaussian(values))

    @property
    def curvature(self) -> Curvature:
        if "z" not in self._shared:
            self._shared["z"] = Curvature(self.integrand)
        return self._shared["z"]

    @cached_property
    def sampler(self) -> Sampler:
        f = self.integrand
        return Sampler(f, self.curvature if f.real else None, length=100 if f.real else 200)

    @property
    def joint_curvature(self) -> JointCurvature | None:
        """That of the latents and the data together, if they are Gaussian."""
        if self.method != "gaussian":
            return None
        if "zy" not in self._shared:
            gaussian = self.integrand.is_quadratic("zy")
            self._shared["zy"] = JointCurvature(self.integrand) if gaussian else None
        return self._shared["zy"]

    @property
    def _names(self) -> str:
        return listing(repr(v.name) for v in self.integral.latents)

    @property
    def width(self) -> int:
        f = self.integrand
        return max(getattr(self._solve, "width", 4 * f.width), f.whole_width)

    def width_like(self, conditional: Conditional) -> int:
        """Return `width` for conditionals that need as many nodes as this one."""
        nodes = len(getattr(getattr(conditional, "joint", conditional), "weights", ()))
        return max(self.width, self.integrand.width * nodes * (self.method == "quadrature"))

    @property
    def exact(self) -> bool:
        exact = self.method in ("gaussian", "sum-product", "quadrature")
        return exact and (self.prior is None or self.prior.exact)

    @property
    def notes(self) -> list[str]:
        notes = [f"Marginalised {self._names} {_HOW[self.method]}.", *self.findings]
        if self.prior:
            notes.append(
                f"The density of {self.prior._names} is written without its normaliser, which was "
                f"found {_HOW[self.prior.method]}."
            )
        if written := self.integral.as_written:
            notes.append(f"Taken as written, with no normaliser: {listing(map(repr, written))}.")
        return notes

    def given(self, values: Values, near: Conditional | None = None) -> Conditional:
        joint = self._solve(values, getattr(near, "joint", near))
        if self.prior is None:
            return joint
        # The normaliser is the same for every data set, unless the latents depend on the data.
        used = self.prior.integrand.inputs
        return Normalised(
            joint, self._normaliser({x: values[x] for x in values if x in used}), self._normaliser
        )

    def _normaliser(self, values: Values) -> Conditional:
        assert self.prior is not None
        return self.prior.given(values)

    def with_sampler(self, **settings: Any) -> Self:
        """Return this marginal with another `seed`, `chains` or `length`, should it be sampled."""
        other = copy(self)
        other.sampler = replace(self.sampler, **settings)
        if self.method == "sampling":
            other._solve = other.sampler
        return other

    def rough(self) -> Self:
        """Return this marginal with the accuracy that one of many simulated data sets needs."""
        if self.method == "sampling":
            return self.with_sampler(chains=2, length=self.sampler.length // 5)
        other = copy(self)
        if self.method == "quadrature":
            other._solve = copy(self._solve)
            other._solve.tolerance = 5e-4
        return other

    def sampled(self, **settings: Any) -> Self:
        """Return the same marginal by sampling."""
        other = copy(self)
        if self.method != "sampling":
            other.findings = [f"The faster method {self.method!r} was not accurate at this point."]
        other.method = "sampling"
        return other.with_sampler(**settings)

    def has_hessian(self, point: Values) -> bool:
        """Say whether the density is sure to have no corner that moves with a parameter."""
        try:
            require_regular(self.integrand, point, 2)
        except NotDefinedError:
            return False
        return not moving_branches(self.integrand)

    def checked(self, point: Values, rng: np.random.Generator, order: int = 1) -> Self:
        return self.solved(point, rng, order)[0]

    def solved(
        self, point: Values, rng: np.random.Generator, order: int = 1
    ) -> tuple[Self, Conditional]:
        """Return `checked(point, rng, order)`, and its conditional at that point."""
        f, this = self.integrand, copy(self)
        if order:
            require_regular(f, point, order)
        joint = this._settle(point, rng, order)
        if f.real and (this.method == "sampling" or np.isfinite(joint.log_likelihood).all()):
            draws = joint.resample(int(np.clip(2**19 // f.width, 4, 256)), rng)
            require_inside(f, {**point, **{x: z[:, 0] for x, z in draws.items()}}, order)
        if this.prior is None:
            return this, joint
        this.prior, prior = this.prior.solved(point, rng, order)
        return this, Normalised(joint, prior, this._normaliser)

    def _settle(self, point: Values, rng: np.random.Generator, order: int) -> Any:
        """Return the conditional, after changing to sampling if this method is not accurate."""
        if self.method == "sampling":
            self.sampler, found = self._mixed(point, rng)
            self._solve = self.sampler
            return found
        found, approximate = self._solve(point, None), self.method in ("laplace", "loopy")
        if found.error > _UNSETTLED and not self.automatic:
            raise NotDefinedError(
                f"method={self.method!r} does not settle for {self._names} at this point. Leave it "
                "out, and one is chosen."
            )
        if found.error <= _UNSETTLED and not (approximate and self.automatic):
            if self.method == "quadrature":
                self.findings = [f"Its error is below {max(found.error, 1e-6):.0e} in each unit."]
            return found
        if getattr(found, "far", 0) and found.blocks.dims.max() < 3:
            raise NotDefinedError(
                f"Given the data, {self._names} has modes too narrow and far apart to integrate "
                "over. Make the choice between them a discrete latent, and marginalise that too."
            )
        sampler, sampled = self._mixed(point, rng)
        if approximate and found.error <= _UNSETTLED and _agree(found, sampled, order):
            self.findings = ["It agreed with a sample of the latents at this point."]
            return found
        self.sampler = sampler
        vars(self).update(vars(self.sampled()))
        return sampled

    def _mixed(self, point: Values, rng: np.random.Generator) -> tuple[Sampler, Sampled]:
        """Run the chains for longer, twice if need be, until they agree."""
        sampler = replace(self.sampler, seed=int(rng.integers(2**63)))
        found = sampler(point)
        for hopeless in (10, 2.5):
            if found.mixed or found.discord > hopeless or sampler.width * sampler.length > 2**26:
                break
            sampler = replace(sampler, length=4 * sampler.length)
            found = sampler(point)
        return sampler, found.require_mixed()


def _agree(approximate: Conditional, sampled: Sampled, order: int) -> bool:
    """Say whether the differences are too small to matter, or within the sample's error."""
    f = sampled.integrand
    if not np.isfinite(approximate.log_likelihood).all():
        return False
    if order:
        se = np.sqrt(abs(approximate.observed_information.diagonal(0, 1, 2)))
        if not (
            abs(approximate.score - sampled.score) <= _SHIFT * se + 2 * sampled.score_mcse
        ).all():
            return False
    if order > 1:
        mcse = sampled.information_batches.std(axis=0) / np.sqrt(sampled.sampler.chains - 1)
        gap = abs(approximate.observed_information - sampled.observed_information) - 3 * mcse
        if not (gap <= 0.03 * se[:, None] * se[..., None]).all():
            return False
    ours, theirs = (Moments(mean={}) if order else c.moments() for c in (approximate, sampled))
    for name, mean in theirs["mean"].items():
        sd, mcse = theirs["sd"][name], theirs["mcse"][name]
        allowed = 5 * mcse + (0.03 * sd if f.real else 0.005)
        if (
            np.maximum(abs(ours["mean"][name] - mean), abs(ours["sd"][name] - sd) / 2) > allowed
        ).any():
            return False
    gap = abs(approximate.log_likelihood - sampled.log_likelihood) - 2 * sampled.log_likelihood_mcse
    return bool((gap <= 0.05 + 2e-4 * (f.size["z"] + f.size["k"])).all())


@per_reading
def _marginal(reading: Any, integral: Integral, method: Method | None) -> Marginal:
    return Marginal(reading, integral, method)


def marginal(
    reading: Reading,
    names: str | Sequence[str],
    potentials: Roles | None = None,
    *,
    method: Method | None = None,
    posterior: bool = False,
) -> Marginal:
    """Return the reading with these variables integrated out."""
    if method not in (None, *_HOW):
        raise unknown_name(method, _HOW, "method=")
    view = reduced(reading, names)
    integral = posterior_integral(view) if posterior else likelihood_integral(view, potentials)
    return _marginal(view, integral, method)
