"""Markov chains, for latents that no other method fits. Errors come from the chains' spread.

Continuous latents are z = mode(θ) + R(θ) ε, by Laplace's approximation (the "base"); ε is `white`.
Derivatives in θ hold ε fixed, and not z. That leaves their expectations as they are, and takes out
all the noise that a Gaussian conditional would have.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from pymc_ig.core import budget
from pymc_ig.core.errors import MethodFailed, listing
from pymc_ig.core.memory import require_memory
from pymc_ig.engine.batches import Values, first
from pymc_ig.latent.conditional import Conditional, Moments, chunks
from pymc_ig.latent.method import ConditionalSolver, LatentMethod
from pymc_ig.latent.methods.chains import Chains
from pymc_ig.latent.methods.tables import States
from pymc_ig.latent.methods.weighted_points import WeightedPoints
from pymc_ig.latent.precision import LatentPrecision, curvature_of
from pymc_ig.model.checks.marginal import nonsmooth_in_latents
from pymc_ig.model.density.complete_data import Integrand
from pymc_ig.numerics.integration.bridge import annealed_bridge
from pymc_ig.numerics.integration.jackknife import BATCHES
from pymc_ig.numerics.linalg.batched_precision import BatchedPrecision

_MIXED = 1.2  # the R̂² below which chains count as mixed, about R̂ = 1.1


class BaseMotion(NamedTuple):
    """How the Laplace base z = mode + R ε moves over a small step in one parameter."""

    rate: np.ndarray  # 1 / step; 0 in the units where the base stays still
    mode: np.ndarray  # after the step
    precision: BatchedPrecision  # after the step
    log_scale_slope: np.ndarray  # ∂ log diag R


@dataclass(frozen=True)
class Sampler(ConditionalSolver):
    """How to sample a density: each of `chains` keeps `length` draws after a warm-up."""

    integrand: Integrand
    seed: int = 0
    chains: int = BATCHES
    length: int = 100

    @property
    def curvature(self) -> LatentPrecision | None:
        return curvature_of(self.integrand) if self.integrand.real else None

    @property
    def width(self) -> int:
        return self.integrand.width * self.chains

    def coarse(self, tolerance: float) -> Self:
        return replace(self, chains=2, length=self.length // 5)

    def until_mixed(self, point: Values, rng: np.random.Generator) -> "Sampled":
        """Run the chains 4 times as long, at most twice, until they agree or R̂² is hopeless."""
        sampler = replace(self, seed=int(rng.integers(2**63)))
        sample = sampler(point)
        for hopeless in (10, 2.5):
            costly = sampler.width * sampler.length > budget.LATENT_CHAINS
            if sample.mixed or sample.rhat_squared > hopeless or costly:
                break
            sampler = replace(sampler, length=4 * sampler.length)
            sample = sampler(point)
        return sample.require_mixed()

    def __call__(self, values: Values, near: Conditional | None = None) -> "Sampled":
        states: States | None = near.states if isinstance(near, Sampled) else States(self.integrand)
        while states:
            sample = Sampled(self, states, values)
            states = states.widened(sample.histogram, np.zeros(len(states.sizes), bool))
        return sample


class Sampled(WeightedPoints):
    """The conditional as the draws of all chains, in order of time and equally weighted."""

    def __init__(self, sampler: Sampler, states: States, values: Values) -> None:
        f = sampler.integrand
        super().__init__(f, values)
        self.sampler, self.states = sampler, states
        n = sampler.chains * sampler.length
        size = n * self.batch * (2 * f.size["continuous"] + f.size["discrete"])
        require_memory(8 * size, "Sampling", "Use fewer draws.")
        self._rng, self._base = np.random.default_rng(sampler.seed), None
        self._settled = np.zeros((self.batch, f.units.n), bool)
        if sampler.curvature:
            self._base_values = {**values, **f.put("discrete", states.low + states.sizes // 2)}
            mode, precision, self._settled = sampler.curvature.mode(self._base_values, None)
            self._base = mode, precision
        self._chains = chains = self._new_chains()
        if sampler.curvature and self.batch == 1 and sampler.chains >= BATCHES:
            self._start_at_other_modes(sampler.curvature)
        warm_up = max(sampler.length // 2, 20)
        betas = np.linspace(0, 1, warm_up + 1)[1:] ** 2 if f.discrete else np.ones(10)
        for beta in betas:
            chains.sweep(beta, tune=1.0)
        for i in range(warm_up):
            chains.sweep(1.0, tune=2 / (2 + i) ** 0.6)
        white, k = [], []
        self._logp_trace = np.empty((sampler.length, sampler.chains, self.batch))
        for logp in self._logp_trace:
            chains.sweep(1.0)
            white.append(chains.white)
            k.append(chains.k.astype(np.int32))
            logp[:] = chains.terms.sum(axis=-1)
        self._white, self._k = np.concatenate(white), np.concatenate(k)
        self.weights = np.broadcast_to(1 / n, (n, self.batch, f.units.n))

    def _start_at_other_modes(self, curvature: LatentPrecision) -> None:
        """Search from afar, and move a chain to each other mode, so that R̂ shows them."""
        assert self._base
        (mode, precision), chains, f = self._base, self._chains, self.integrand
        scales = np.array([4.0, -4, 30, -30, 300, -300])[:, None, None]
        starts = (mode + precision.colour(scales * np.repeat(chains.white[:3], 2, axis=0)))[:, 0]
        starts, values = np.vstack([starts, -mode]), first(self._base_values)
        others, _, settled = curvature.mode(values, starts, steps=30)
        logp = f.units.sum("terms", f.terms(curvature.at(values, np.vstack([mode, others]))))
        white = precision.whiten(precision.times((others - mode)[:, None]))
        apart = f.units.sum("continuous", 1.0 * (abs(others - mode) > precision.sd))
        distinct = settled & (apart > 0) & (logp[1:] > logp[0] - 5 - 5 * apart)
        chains.shift(np.where(distinct[:, None, f.units.continuous], white, 0))

    def _new_chains(self) -> Chains:
        shape = self.sampler.chains, self.batch
        return Chains(self.integrand, self.states, self.values, self._base, shape, self._rng)

    def locate(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._chains.z(self._white[nodes]), self._k[nodes]

    def histogram(self) -> np.ndarray:
        return self.states.histogram(self._k, np.array(1 / len(self._k)))

    def _by_chain(self, x: np.ndarray) -> np.ndarray:
        return x.reshape(self.sampler.length, self.sampler.chains, *x.shape[1:])

    @property
    def mixed(self) -> bool:
        return self.rhat_squared < _MIXED

    @cached_property
    def rhat_squared(self) -> float:
        """The variance over all chains relative to that within them, for the worst quantities."""
        if not np.isfinite(self._logp_trace).all():
            return np.inf
        ratios = []
        for x in self._logp_trace[..., None], *map(self._by_chain, (self._white, self._k)):
            total = x.var(axis=(0, 1))
            # A rare state says nothing about mixing.
            counted = total > (0.02 if x.dtype.kind == "i" else 1e-12)
            ratios.append(total[counted] / np.maximum(x.var(axis=0).mean(axis=0)[counted], 1e-300))
        return max([1.0, *(np.quantile(r, 0.99) for r in ratios if r.size)])

    def require_mixed(self) -> "Sampled":
        if not self.mixed:
            names = listing(repr(v.name) for v in self.integrand.real + self.integrand.discrete)
            raise MethodFailed(
                f"No exact method fits {names}, and Markov chains of {self.sampler.length:,} draws "
                "do not agree on them: the conditional has separate modes, a funnel or hard "
                "constraints. Marginalise fewer variables, or write the latents non-centred."
            )
        return self

    @cached_property
    def _bridge(self) -> tuple[np.ndarray, np.ndarray]:
        """Each unit's log likelihood and its variance, by annealing in both directions."""
        steps = self.sampler.length * (3 if self.integrand.discrete else 1)
        betas, fresh = np.linspace(0, 1, steps + 1) ** 2, self._new_chains()
        fresh.step = self._chains.step
        with np.errstate(all="ignore"):
            return annealed_bridge(fresh.anneal(betas), self._chains.anneal(betas[::-1]))

    def _unit_log_likelihood(self) -> np.ndarray:
        return self._bridge[0]

    @property
    def possible(self) -> np.ndarray:
        """Where a unit's likelihood is positive, read off the chains to save the annealing."""
        f = self.integrand
        finite = np.isfinite(f.units.sum("terms", self._chains.terms)).all(axis=0)
        return finite & np.reshape(f.allowed(self.values), (-1, 1))

    @property
    def log_likelihood_mcse(self) -> np.ndarray:
        return np.sqrt(self._bridge[1].sum(axis=-1))

    @cached_property
    def _motion(self) -> list[BaseMotion]:
        """The base's motion in each parameter; none if there is no base, or it is not smooth."""
        f, curvature = self.integrand, self.sampler.curvature
        if not (curvature and self._base) or f.discrete or self._has_kinks():
            return []
        (mode, precision), motions = self._base, []
        theta, steps = f.take("theta", self.values), curvature.steps(self.values, mode)
        for axis, step in zip(np.eye(self.size), steps.T[..., None], strict=True):
            values = {**self.values, **f.put("theta", theta + step * axis)}
            moved = mode + precision.solve(curvature.slope(values, mode))
            motions.append(self._base_motion(values, moved, step, limit=0.1))
        return motions

    def _base_motion(
        self, values: Values, mode: np.ndarray, step: np.ndarray, limit: np.ndarray | float
    ) -> BaseMotion:
        """Return the motion to `mode`. Any base is valid, so it stays still where in doubt.

        That is where its scale would change by more than `limit`, or its mode was not found.
        """
        units, curvature = self.integrand.units, self.sampler.curvature
        assert curvature and self._base
        after = BatchedPrecision(curvature.probes, curvature.entries(values, mode))
        change = np.expm1((self._base[1].log_pivots - after.log_pivots) / 2)
        sound = self._settled & (units.sum("continuous", ~(abs(change) < limit) * 1.0) == 0)
        rate = sound[:, units.continuous] / step
        return BaseMotion(rate, mode, after, np.nan_to_num(change) * rate)

    def _has_kinks(self) -> bool:
        z = self._chains.z(self._white[-32:])[:, 0]
        values = {**first(self.values), **self.integrand.put("continuous", z)}
        faults = nonsmooth_in_latents(self.integrand, values)
        return bool(faults.kinked or faults.broken)

    def _velocities(self, nodes: np.ndarray, z: np.ndarray) -> np.ndarray:
        """Return ∂z/∂θ at fixed ε: (parameter, node, batch, element)."""
        white = self._white[nodes]
        moves = [rate * (mode + after.colour(white) - z) for rate, mode, after, _ in self._motion]
        return np.nan_to_num(moves) if moves else np.zeros((self.size, 1, 1, z.shape[-1]))

    def complete_scores(self, nodes: np.ndarray) -> np.ndarray:
        f, scores = self.integrand, super().complete_scores(nodes)
        if self._motion:
            z = self.locate(nodes)[0]
            slope = f.gradient("continuous", {**self.values, **f.put("continuous", z)})
            log_scale_slope = np.array([one.log_scale_slope for one in self._motion])[:, None]
            along_motion = slope * self._velocities(nodes, z) + log_scale_slope
            scores += f.units.sum("continuous", along_motion)
        return scores

    def _in_time(self, copies: int) -> list[np.ndarray]:
        """Split the nodes into passes that each hold whole sweeps."""
        n, sampler = self.sampler.chains, self.sampler
        parts = chunks(sampler.length, sampler.width * self.batch * copies)
        return [np.arange(part.start * n, part.stop * n) for part in parts]

    @cached_property
    def _score_sums(self) -> tuple[np.ndarray, np.ndarray]:
        """Each chain's mean unit scores (chain, batch, unit, size), and of their squares."""
        n, p, length = self.sampler.chains, self.size, self.sampler.length
        size = n * self.batch * p * (self.integrand.units.n + p)
        require_memory(40 * size, "The sampled scores", "Use less data.")
        mean = np.zeros((n, self.batch, self.integrand.units.n, p))
        square = np.zeros((n, self.batch, p, p))
        if not p:
            return mean, square
        for nodes in self._in_time(p):
            scores = np.moveaxis(self.complete_scores(nodes), 0, -1).reshape(-1, *mean.shape)
            mean += scores.sum(axis=0) / length
            square += (scores.mT @ scores).sum(axis=0) / length
        return mean, square

    @cached_property
    def packed_scores(self) -> np.ndarray:
        return self.unit_score_batches.mean(axis=0).transpose(2, 0, 1)

    @property
    def unit_score_batches(self) -> np.ndarray:
        return self._score_sums[0]

    @cached_property
    def score(self) -> np.ndarray:
        return self.unit_scores.sum(axis=1)

    @property
    def score_mcse(self) -> np.ndarray:
        return _mcse(self._score_sums[0].sum(axis=2))

    @cached_property
    def _products(self) -> np.ndarray:
        """Each chain's scores times the mean of the others': squaring one would overstate."""
        own = self._score_sums[0]
        product = own.mT @ (own.sum(axis=0) - own) / (len(own) - 1)
        return (product + product.mT) / 2

    @property
    def packed_squares(self) -> np.ndarray:
        return self._products.mean(axis=0)

    def _hessians(self, nodes: np.ndarray) -> np.ndarray:
        """Return the log density's Hessian (node, batch, size, size), the latents moving along."""
        f, p, (z, k) = self.integrand, self.size, self.locate(nodes)
        moves, values = self._velocities(nodes, z), {**self.values, **self._latents(z, k)}
        if f.forward:
            return f.bilinear(moves, values).sum(axis=-1).transpose(2, 3, 0, 1)
        axes = np.broadcast_to(np.eye(p)[:, None, None], (*moves.shape[:-1], p))
        tangents = np.concatenate([moves, axes], axis=-1)
        images = f.second("continuous+theta", tangents, "continuous+theta", values)
        return np.moveaxis(tangents, 0, -2) @ np.moveaxis(images, 0, -1)

    @cached_property
    def information_batches(self) -> np.ndarray:
        n, p = self.sampler.chains, self.size
        hessian = np.zeros((n, self.batch, p, p))
        for nodes in self._in_time(p):
            forms = np.broadcast_to(self._hessians(nodes), (len(nodes), self.batch, p, p))
            hessian += forms.reshape(-1, *hessian.shape).sum(axis=0) / self.sampler.length
        if self._motion:
            log_scale_slope = np.array([one.log_scale_slope for one in self._motion]).swapaxes(0, 1)
            hessian -= log_scale_slope @ log_scale_slope.mT
        # A chain enters the product twice, so its part of the error is twice its own term.
        products = 2 * self._products - self.squared_scores
        return products - self._score_sums[1] - (hessian + hessian.mT) / 2

    @property
    def packed_observed(self) -> np.ndarray:
        return self.information_batches.mean(axis=0)

    @cached_property
    def missing_information(self) -> np.ndarray:
        return self.complete_information - self.observed_information

    def moments(self) -> Moments:
        f, n, moments = self.integrand, self.sampler.chains, super().moments()
        sums = {name: np.zeros((2, n, *x.shape)) for name, x in moments["mean"].items()}
        for nodes in self._in_time(1):
            for name, x in f.latents({**self.values, **self._latents(*self.locate(nodes))}).items():
                offsets = (x - moments["mean"][name]).reshape(-1, *sums[name].shape[1:])
                sums[name] += np.array([offsets.sum(axis=0), (offsets**2).sum(axis=0)])
        errors = {name: _mcse(x.swapaxes(0, 1) / self.sampler.length) for name, x in sums.items()}
        moments["mcse"] = {name: x[0] for name, x in errors.items()}
        sd = moments["sd"]
        moments["sd_mcse"] = {name: x[1] / 2 / sd[name].clip(1e-300) for name, x in errors.items()}
        weight, chains = np.array(1 / self.sampler.length), self._by_chain(self._k).swapaxes(0, 1)
        histograms = np.array([self.states.histogram(k, weight) for k in chains])
        moments["probability_mcse"] = self.states.moments(f, _mcse(histograms))["probability"]
        return moments


def _mcse(by_chain: np.ndarray) -> np.ndarray:
    return by_chain.std(axis=0, ddof=1) / np.sqrt(len(by_chain))


SAMPLING = LatentMethod(
    name="sampling",
    wording="by Markov chains, so the answer has a Monte Carlo error",
    accuracy="sampled",
    applies=lambda f: True,
    build=lambda f: Sampler(f, length=100 if f.real else 200),
    draws_have_density=False,
)
