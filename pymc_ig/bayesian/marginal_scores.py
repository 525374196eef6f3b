"""The marginal likelihood's score at draws of the prior, by the cheapest method that is accurate.

Gaussian latents and sum-product are exact. Other latents get Markov chains that start at the
simulated values (`anchored_chains.py`), which can only overstate the squared score. The chains are
lengthened until that excess is slight. Where they cannot be, quadrature takes over if it applies.
"""

from dataclasses import replace

import numpy as np

from pymc_ig.bayesian.joint import Draws
from pymc_ig.core import budget
from pymc_ig.core.errors import MethodFailed, listing
from pymc_ig.engine.batches import count, select, thinned
from pymc_ig.latent import Conditional, Marginal
from pymc_ig.latent.methods.anchored_chains import Anchored, AnchoredSampler
from pymc_ig.model.checks.bayesian import PriorOverflow
from pymc_ig.model.checks.marginal import (
    nonsmooth_in_latents,
    require_derivative,
    require_inside,
    require_regular,
)
from pymc_ig.model.local.generative import Generative
from pymc_ig.numerics.passes import passes

_CHECKED = 4  # draws at which the density's regularity is tested
_UNSETTLED = 0.01  # the error in a unit's log likelihood beyond which a rule is not used
_LENGTHS = (1, 2, 4, 8, 16, 32)  # of the chains, tried in turn
_LONG = 16  # the length from which on quadrature is tried first
_EXCESS = 0.01  # by which the chains may overstate the information, relative to it
_NOISE = 0.5  # the variance allowed in one chain's score, relative to the information


class MarginalScores:
    """Scores at draws that hold the data and the latents behind them.

    `width` and `overhead` are as in `JointSource`.
    """

    def __init__(self, m: Marginal, prior: Generative, for_matrix: bool) -> None:
        self._m, self._prior, f = m, prior, m.integrand
        self._names = listing(repr(v.name) for v in m.reading.latents)
        self._anchor: AnchoredSampler | None = None
        self._rule: Conditional | None = None
        self.width, self.overhead, self.notes = m.width, 0, m.notes[:1]
        rng, exact = np.random.default_rng(0), m.method.is_exact
        n = int(np.clip(budget.MARGINAL_SCORE_TEST // f.width, 16, 200))
        if for_matrix and not exact:
            n *= 4  # an excess biases a matrix, where it only loosens a bound
        values = prior.with_data(prior.draw(n, rng), n, rng)
        points = prior.on_user_scale(values)
        for i in range(_CHECKED):
            require_regular(f, select(points, i), 1)
            require_derivative(f, select(points, i))
        started = np.broadcast_to(np.isfinite(f.take("continuous", points)).all(axis=-1), n)
        if f.real and started.any():
            require_inside(f, thinned(select(points, started), 256), 1)
        if not exact:
            self._choose(values, started, for_matrix)

    def _choose(self, values: Draws, started: np.ndarray, for_matrix: bool) -> None:
        """Choose the chains' length, or quadrature. Draws not `started` force the longest."""
        m, points = self._m, self._prior.on_user_scale(values)
        smooth = True
        if m.integrand.real and started.any():
            faults = nonsmooth_in_latents(m.integrand, thinned(select(points, started), 32))
            smooth = not (faults.kinked or faults.broken)
        anchor = AnchoredSampler(m.integrand, smooth=smooth)
        shortest = 1 if for_matrix else 0
        lengths = _LENGTHS[shortest:] if started.all() else _LENGTHS[-1:]
        for length in lengths:
            if length >= _LONG and self._take_quadrature(points):
                return
            anchor = replace(anchor, length=length)
            excess, error, noise = self._test(replace(anchor, chains=4), values)
            mixed = ((excess < _EXCESS + error.clip(max=_EXCESS)) & (noise < _NOISE)).all()
            if mixed:
                break
        if not mixed and for_matrix:
            raise MethodFailed(
                f"No exact method fits {self._names}, and Markov chains do not mix on them, so the "
                "marginal information would be overstated. Marginalise fewer, write the latents "
                "non-centred, or use ig.bayesian_crb, which holds however they mix."
            )
        self._anchor, self.width, self.overhead = anchor, anchor.width, anchor.work // 2
        worst = np.argmax(excess + error)
        size = f"{max(excess[worst], 0):.1%} ± {error[worst]:.1%}"
        self.notes = [
            f"Marginalised {self._names} by Markov chains that start at the simulated values. "
            "That can overstate the information, which only lowers the bound; "
            + (f"a test found {size}." if mixed else "here by much, perhaps, as they mix slowly.")
        ]

    def _take_quadrature(self, points: Draws) -> bool:
        """Switch to a coarse quadrature rule if one applies and settles, and say whether so."""
        if not self._m.method.is_refined or self._rule is not None:
            return False
        coarse = self._m.coarse()
        self._rule = coarse.given(thinned(points, 16))
        if self._rule.error <= _UNSETTLED:
            self._m, self.width = coarse, coarse.width_like(self._rule)
        return self._m is coarse

    def _chains(self, anchor: AnchoredSampler, values: Draws, tangents: np.ndarray) -> Anchored:
        """Run the chains. The draws seed them, so each batch gets new random numbers."""
        seed = int(self._prior.flatten(values)[0, 0].view(np.uint64))
        scales = abs(tangents) @ np.minimum(self._prior.spread, 1)
        return replace(anchor, seed=seed).run(self._prior.on_user_scale(values), scales)

    @np.errstate(all="ignore")
    def _test(self, anchor: AnchoredSampler, values: Draws) -> tuple[np.ndarray, ...]:
        """Return excess, its error, and noise. Chains a and b are anchored, c and d fresh."""
        prior, parts = self._prior, []
        for part in passes(count(values), anchor.width // 4):
            some = select(values, part)
            tangents = prior.tangents(some)
            a, b, c, d = self._chains(anchor, some, tangents).unit_score_batches @ tangents
            parts.append([(a * b).sum(1), ((a - c) * (b - d)).sum(1), ((a - b) ** 2).sum(1) / 2])
        squares, excess, noise = np.concatenate(parts, axis=1)
        own = prior.local(values).metric[prior.keys % (prior.size + 1) == 0].T
        # No draw may count for much more than another, however large its information.
        weight = 1 / (own + np.maximum(abs(squares), np.median(abs(squares), axis=0)))
        total = (weight * (own + squares)).mean(axis=0)
        excess, noise = weight * excess / total, weight * noise / total
        return excess.mean(axis=0), excess.std(axis=0) / len(excess) ** 0.5, noise.mean(axis=0)

    @np.errstate(all="ignore")
    def __call__(self, values: Draws) -> tuple[np.ndarray, np.ndarray]:
        """Return the likelihood's score in u, and an estimate of its covariance."""
        tangents = self._prior.tangents(values)
        conditional: Conditional
        if self._anchor:
            conditional = self._chains(self._anchor, values, tangents)
        else:
            conditional = self._m.given(self._prior.on_user_scale(values))
            if conditional.error > _UNSETTLED:
                raise PriorOverflow(
                    f"At some prior draws the integral over {self._names} does not settle, and an "
                    "inexact score gives no bound. Narrow the priors, or marginalise fewer."
                )
            if conditional.integrand.units.n == 1:  # one reverse pass is enough
                score = conditional.score[:, None] @ tangents
                return score[:, 0], score.mT @ score
        score = conditional.unit_scores.sum(axis=1, keepdims=True) @ tangents
        return score[:, 0], tangents.mT @ conditional.squared_scores @ tangents
