"""Markov chains on the latents, many at once, along a path from a simple base to the conditional.

Continuous latents move by Hamiltonian steps in ε, where z = mode + R ε is the Laplace
approximation, which is also their base. Discrete ones move a colour at a time, from a uniform
base. Each unit accepts or rejects on its own. Arrays are (chain, batch, ...).
"""

from itertools import pairwise

import numpy as np
from scipy import sparse

from pymc_ig.engine.batches import Values
from pymc_ig.latent.methods.tables import States
from pymc_ig.model.density.complete_data import Integrand
from pymc_ig.numerics.linalg.batched_ldl import apply
from pymc_ig.numerics.linalg.batched_precision import BatchedPrecision

_TRAJECTORY = 1.7  # about a quarter turn, after which a Gaussian's draw is independent
_MOST_LEAPFROGS = 24  # in one trajectory, however small the step size gets


class Chains:
    """Tempered chains: at inverse temperature `beta` 0 they follow the base, at 1 the target."""

    def __init__(
        self,
        f: Integrand,
        states: States,
        values: Values,
        base: tuple[np.ndarray, BatchedPrecision] | None,
        shape: tuple[int, int],
        rng: np.random.Generator,
    ) -> None:
        self.f, self.states, self.values, self.base, self.rng = f, states, values, base, rng
        self.white = rng.standard_normal((*shape, f.size["continuous"]))
        self.k = states.low + rng.integers(states.sizes, size=(*shape, f.size["discrete"]))
        self.step = np.full((shape[1], f.units.n), 0.7)
        self._blankets = sparse.csr_array(states.sets[f.touched.index].T.astype(float))
        self._volume = f.units.sum("discrete", np.log(states.sizes))
        if base:
            log_volume = f.units.sum("continuous", np.log(2 * np.pi) - base[1].log_pivots) / 2
            self._volume = self._volume + log_volume
        self.terms = self._terms(self.white, self.k)
        self._force: np.ndarray | None = None  # the force where the chains are, if it is known

    def z(self, white: np.ndarray) -> np.ndarray:
        return self.base[0] + self.base[1].colour(white) if self.base else white

    def _at(self, white: np.ndarray, k: np.ndarray) -> Values:
        latents = self.f.put("continuous", self.z(white)) | self.f.put("discrete", k)
        return {**self.values, **latents}

    def _terms(self, white: np.ndarray, k: np.ndarray) -> np.ndarray:
        terms = self.f.terms(self._at(white, k))
        return np.where(terms < np.inf, terms, -np.inf)

    def shift(self, white: np.ndarray) -> None:
        """Move the first chains by this much."""
        self.white[: len(white)] += white
        self.terms, self._force = self._terms(self.white, self.k), None

    def _excess(self, white: np.ndarray, terms: np.ndarray) -> np.ndarray:
        return self.f.units.sum("terms", terms) + self.f.units.sum("continuous", white**2) / 2

    def log_ratio(self) -> np.ndarray:
        """Return each unit's log density less that of the base."""
        return self._excess(self.white, self.terms) + self._volume

    def sweep(self, beta: float, tune: float = 0.0) -> None:
        """Move every latent once. `tune` is the rate at which the step sizes adapt."""
        with np.errstate(all="ignore"):
            if self.base:
                self._hamiltonian_step(beta, tune)
            for colour in np.unique(self.states.colours):
                self._discrete_step(beta, self.states.colours == colour)

    def _hamiltonian_step(self, beta: float, tune: float) -> None:
        """Take a split HMC step: exact rotation under the base, kicks from the rest."""
        assert self.base
        f, units, rng = self.f, self.f.units, self.rng

        def force(white: np.ndarray, precision: BatchedPrecision = self.base[1]) -> np.ndarray:
            slope = np.broadcast_to(f.gradient("continuous", self._at(white, self.k)), white.shape)
            return precision.whiten(np.nan_to_num(slope, posinf=0, neginf=0)) + white

        def energy(white: np.ndarray, momentum: np.ndarray, terms: np.ndarray) -> np.ndarray:
            gaussian = units.sum("continuous", white**2 + momentum**2) / 2
            return gaussian - beta * self._excess(white, terms)

        short_step = np.quantile(self.step, 0.1)
        leapfrogs = int(np.clip(np.ceil(_TRAJECTORY / short_step), 2, _MOST_LEAPFROGS))
        jitter = rng.uniform(0.5, 1.5, (len(self.white), 1, 1))
        size = np.minimum(self.step, _TRAJECTORY / leapfrogs) * jitter
        size = size[..., units.continuous if units.n > 1 else slice(None)]
        white, momentum = self.white, rng.standard_normal(self.white.shape)
        before, cos, sin = energy(white, momentum, self.terms), np.cos(size), np.sin(size)
        kick = beta * size / 2
        push = first = force(white) if self._force is None else self._force
        for _ in range(leapfrogs):
            momentum = momentum + kick * push
            white, momentum = cos * white + sin * momentum, cos * momentum - sin * white
            push = force(white)
            momentum = momentum + kick * push
        terms = self._terms(white, self.k)
        chance = np.nan_to_num(np.exp(np.minimum(before - energy(white, momentum, terms), 0)))
        accept = rng.random(chance.shape) < chance
        self.white = np.where(accept[..., units.continuous], white, self.white)
        self._force = None if f.discrete else np.where(accept[..., units.continuous], push, first)
        self.terms = np.where(accept[..., units.terms], terms, self.terms)
        self.step = np.minimum(self.step * np.exp(tune * (chance.mean(axis=0) - 0.85)), 0.9)

    def _discrete_step(self, beta: float, moving: np.ndarray) -> None:
        """Propose another state for the latents of one colour, and accept by Barker's rule."""
        sizes, rng, shape = self.states.sizes[moving], self.rng, (*self.k.shape[:2], moving.sum())
        # Jumps have any length on a short range, and lengths of every scale on a long one.
        jump = np.where(sizes > 8, sizes ** rng.random(shape), 1 + (sizes - 1) * rng.random(shape))
        jump = jump.astype(int) * rng.choice([-1, 1], shape)
        new, low = self.k.copy(), self.states.low[moving]
        new[..., moving] = low + (self.k[..., moving] - low + jump) % sizes
        terms, blankets = self._terms(self.white, new), self._blankets[moving]
        # A chain outside the support finds its way in, by the number of terms that forbid it.
        change = np.maximum(terms, -1e12) - np.maximum(self.terms, -1e12)
        gain = apply(blankets, change.transpose(2, 0, 1)).transpose(1, 2, 0)
        accept = beta * gain > rng.logistic(size=shape)
        self.k[..., moving] = np.where(accept, new[..., moving], self.k[..., moving])
        changed = apply(blankets.T, accept.transpose(2, 0, 1)).transpose(1, 2, 0)
        self.terms = np.where(changed > 0, terms, self.terms)

    def anneal(self, betas: np.ndarray) -> np.ndarray:
        """Run annealed importance sampling along `betas`, and return the log weights."""
        work = np.zeros((*self.white.shape[:2], self.f.units.n))
        for before, beta in pairwise(betas):
            work += abs(beta - before) * self.log_ratio()
            self.sweep(beta)
        return work
