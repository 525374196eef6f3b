"""The evidence (marginal likelihood), by bridge sampling and importance sampling.

What is integrated is the density as it is written; `Scorecard` divides by the prior's mass. A
target is that density with some latents integrated out, which leaves the integral as it is.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from pymc_ig.approximation.methods.laplace import FAR, newton_from_draws
from pymc_ig.approximation.methods.m_projection import match_draws, match_weighted
from pymc_ig.approximation.other_modes import (
    can_restart,
    require_no_sign_flip,
    scan_axes,
    second_mode_beside,
)
from pymc_ig.approximation.project import Projector, initial_point
from pymc_ig.approximation.result import stored_codes
from pymc_ig.approximation.symmetries import Folded
from pymc_ig.approximation.targets import JointPosterior, PseudoMarginal, target_of
from pymc_ig.comparison.fitted_model import FittedModel
from pymc_ig.core import budget
from pymc_ig.core.errors import MethodFailed, NotDefinedError, listing
from pymc_ig.core.layout import worst_elements
from pymc_ig.core.notes import Code
from pymc_ig.engine.derivatives.reverse import NoGradientError
from pymc_ig.model.sampling.start import initial_values
from pymc_ig.model.structure.effects import centred_vectors, suggested_latents
from pymc_ig.numerics.integration.bridge import (
    LogIntegral,
    Ratios,
    RatioSampler,
    bridge,
    importance,
)
from pymc_ig.numerics.integration.gaussian import Gaussian
from pymc_ig.numerics.integration.importance import FEW_COORDINATES, importance_sample
from pymc_ig.numerics.integration.mean import DrawSchedule
from pymc_ig.numerics.integration.proposal import MIXTURE_COORDINATES, adapt_mixture

# Standard errors of a log integral
_GOAL = 0.004  # at which the number of draws is aimed
_BRIDGED = 0.02  # that suffices for bridge sampling, whose error the chains limit
_FAIR = 0.025  # that is not worth a costly target to improve on
_USELESS = 0.25  # beyond which no figure is given

_MOST_PAIRS = 2**14  # antithetic pairs of draws, however cheap they are
_LEAST_PAIRS = 128  # and however costly
_GAUSSIAN = 0.5  # the sd of log p − log q below which there is no funnel to remove
_MISSED = 0.005  # a fraction of the mass that is as large as the error aimed at

# What leaves a cell of the table empty, with its message as the reason
FAILURES = (NotDefinedError, MemoryError, np.linalg.LinAlgError, NoGradientError)


def require_one_mode(
    source: FittedModel, folded: Folded, u: np.ndarray, rng: np.random.Generator
) -> None:
    """Refuse a posterior in which a mode is found that neither the draws nor folding cover."""
    require_no_sign_flip(folded, u)
    if folded.has_copies:
        return
    if source.fit is not None and Code.SECOND_MODE in stored_codes(source.fit):
        raise NotDefinedError(source.fit.attrs["reason"])
    if source.fit is None and not source.second_modes:
        source.second_modes.append(_second_mode(source, folded.target, u, rng))
    if any(source.second_modes):
        raise NotDefinedError(
            f"The posterior has a second mode, which differs in {source.second_modes[0]}. Break "
            "the symmetry with an ordered transform or a narrower prior, or use pm.sample_smc."
        )


def _require_no_distant_mass(source: FittedModel) -> None:
    if source.fit is None and source.doubt:  # such draws only place the search for a proposal
        return
    far = scan_axes(source.reading, source.located)
    if np.any(far.mass > _MISSED):
        names = worst_elements(far.layouts, far.mass, _MISSED)
        raise NotDefinedError(
            f"The posterior of {names} has mass far beyond "
            "these draws, as a slab beneath a spike has. Use pm.sample_smc."
        )


def _second_mode(
    source: FittedModel, target: JointPosterior, u: np.ndarray, rng: np.random.Generator
) -> str:
    """Look for another mode as `fit` does, where that is cheap. Name the elements that differ."""
    with suppress(*FAILURES):
        if can_restart(target):
            centre = initial_point(target, initial_values(source.model, source.reading))
            return second_mode_beside(Projector(target, None, rng), u, centre)
    return ""


def _levels(target: JointPosterior) -> list[str]:
    return centred_vectors(target.reading, target.density.variables)


def _has_funnel(target: JointPosterior, u: np.ndarray) -> bool:
    """Say whether the density climbs into a funnel, whose mass no proposal or chain would see."""
    with suppress(NoGradientError):
        mode, distances = newton_from_draws(target, u)
        # With hundreds of effects, a regular mode lies many sds from their scale's mean.
        return bool(distances.max() > FAR and (mode is None or target.size <= MIXTURE_COORDINATES))
    return False


def affordable_pairs(cost: int) -> int:
    """Return how many antithetic pairs of draws the budget allows, at this cost of a draw."""
    return int(np.clip(budget.EVIDENCE // cost, _LEAST_PAIRS, _MOST_PAIRS))


@dataclass(frozen=True)
class Integrator:
    """Estimates the log integral of one model's density. `draws` fixes the number of draws."""

    source: FittedModel
    draws: int | None
    rng: np.random.Generator

    def run(self, latents: Sequence[str]) -> LogIntegral:
        """Try the targets in turn. `latents` are those that the user would integrate out."""
        _require_no_distant_mass(self.source)
        results, causes = list[LogIntegral](), list[str]()
        for target in self._targets(latents):
            is_costly = target.cost > budget.EVIDENCE_COSTLY_DRAW
            if is_costly and any(result.mcse < _FAIR for result in results):
                continue
            try:
                result = self._integrate(target)
            except (MemoryError, np.linalg.LinAlgError, NoGradientError) as error:
                causes.append(str(error))
                continue
            if result.mcse_holds and result.mcse < _USELESS:
                method = result.method
                if target.latents:
                    method += f", with {listing(target.latents)} integrated out"
                results.append(result._replace(method=method))
                if self._suffices(result, target.cost):
                    break
        if results:
            return min(results, key=lambda result: result.mcse)
        names = listing(repr(v.name) for v in self.source.reading.parameters)
        raise MethodFailed(
            f"The importance weights over {names} are too uneven to average: the posterior is far "
            "from every Gaussian that was tried. Pass more draws from pm.sample, name latents in "
            f"marginalize=, or use pm.sample_smc. {' '.join(causes)}".strip()
        )

    def _targets(self, latents: Sequence[str]) -> Iterator[JointPosterior]:
        """Yield targets with the right integral, the likeliest to work first.

        They integrate out the fit's latents, the user's, the suggested ones, and all levels. The
        plain density comes first if it is nearly Gaussian, else before the first costly target.
        """
        source, plain = self.source, target_of(self.source.reading, [])
        if not plain.exact:
            raise MethodFailed(
                f"{listing(map(repr, plain.latents))} cannot be summed out exactly. Write the "
                "model with fewer ties among them, or use pm.sample_smc."
            )
        fitted_latents, levels = source.fitted_latents, _levels(plain)
        plain_tried = not plain.size or (
            not (fitted_latents or levels) and self._is_gaussian(plain)
        )
        if plain_tried:
            yield plain
        bridges = source.is_chain and not source.doubt and plain.size <= FEW_COORDINATES
        fitted = source.fit is not None and not (source.doubt or fitted_latents)
        seen = [set(plain.latents)]
        for names in (fitted_latents, list(latents), None, levels):
            other = None
            with suppress(*FAILURES):
                wanted = suggested_latents(source.reading) if names is None else names
                other = target_of(source.reading, wanted)
            if other and set(other.latents) not in seen:
                seen.append(set(other.latents))
                costly = (bridges and not other.method.exactly_gaussian) or (
                    fitted and other.cost > budget.EVIDENCE_COSTLY_DRAW
                )
                if costly and not plain_tried:
                    plain_tried = True
                    yield plain
                if other.exact:
                    yield other
                elif other.method.approximately_gaussian and other.size:
                    yield PseudoMarginal(source.reading, other.latents, self.rng)
        if not plain_tried:
            yield plain

    def _is_gaussian(self, target: JointPosterior) -> bool:
        u = self.source.coordinates(target)
        if target.size > min(FEW_COORDINATES, len(u) / 10):
            return False
        with suppress(np.linalg.LinAlgError):
            some = u[:: max(1, len(u) // 200)]
            return bool(np.std(target.logp(some) - match_draws(u, None).logp(some)) < _GAUSSIAN)
        return False

    def _integrate(self, target: JointPosterior) -> LogIntegral:
        """Bridge to the chains if they are sound, and then try importance sampling."""
        source = self.source
        if not target.size:
            return LogIntegral(float(target.logp(np.zeros((1, 0)))[0]), 0.0, True, "exact")
        folded = Folded(target, source.coordinates(target))
        u = folded.fold(source.coordinates(target))
        require_one_mode(source, folded, u, self.rng)
        best = LogIntegral(np.nan, np.inf, False, "")
        if target.method.is_refined and not target.is_accurate(u, self.rng):
            return best
        if _levels(target) and _has_funnel(target, u):
            return best
        if source.is_chain and not source.doubt and target.exact:
            best = self._bridged(folded, u)
        if self._suffices(best, folded.cost):
            return best
        for proposal in self._proposals(folded, u):
            new = importance(self._ratios(proposal, importance))
            if new.mcse_holds and not (best.mcse_holds and best.mcse < new.mcse):
                best = new
            if self._suffices(best, folded.cost):
                break
        return best

    def _suffices(self, result: LogIntegral, cost: int) -> bool:
        """Say whether the error is small, or no more than fairly even weights would leave."""
        pairs = self.draws // 2 if self.draws else affordable_pairs(cost)
        allowed = _BRIDGED if result.is_bridged else 2 * _GOAL
        return result.mcse_holds and result.mcse < max(allowed, pairs**-0.5)

    def _bridged(self, target: Folded, u: np.ndarray) -> LogIntegral:
        """Fit the proposal to the first half of each chain, and bridge to the second."""
        chains, length = self.source.shape
        early, late = np.split(u.reshape(chains, length, -1), [length // 2], axis=1)
        early = early.reshape(-1, target.size)
        late = late[:, :: -(-late[..., 0].size // (2 * affordable_pairs(target.cost)))]
        q = self._matched(early) or self._projected(target, early)
        proposal = RatioSampler.mirrored(target, q)
        bridged = partial(bridge, chains=proposal.at(np.vstack(late)).reshape(chains, -1))
        drawn = self._ratios(proposal, bridged)
        result = bridged(drawn)
        # Importance sampling needs no posterior draws, so a difference is theirs.
        plain = importance(drawn)
        if plain.mcse_holds and abs(plain.log - result.log) > 3 * np.hypot(plain.mcse, result.mcse):
            return plain
        return result

    def _matched(self, u: np.ndarray) -> Gaussian | None:
        """Return the draws' Gaussian, if they are enough to determine it."""
        with suppress(np.linalg.LinAlgError):
            return match_draws(u, None) if u.shape[1] ** 2 < len(u) else None
        return None

    def _projected(self, target: Folded, u: np.ndarray) -> Gaussian:
        """Return the e-projection that is nearest to the draws."""
        start = np.median(u, axis=0)
        *_, last = Projector(target.target, None, self.rng).stages(start)
        return last.q

    def _proposals(self, target: Folded, u: np.ndarray) -> Iterator[RatioSampler]:
        """Yield proposals for importance sampling, the cheapest first."""
        fit, few = self.source.fit, target.size <= MIXTURE_COORDINATES
        stored = None if target.folds else self.source.stored_gaussian(target.target)
        correlated = fit is not None and fit.attrs["family"] not in ("mean_field", "blocks")
        well_placed = bool(stored and correlated)
        q = stored or self._matched(u)
        if q:
            q, reliable = self._adapted(target, q)
            well_placed |= reliable and few  # the e-projection would be moved to the same moments
            yield RatioSampler.mirrored(target, q)
        if not well_placed:
            with suppress(NotDefinedError, NoGradientError):
                q, _ = self._adapted(target, self._projected(target, u))
                yield RatioSampler.mirrored(target, q)
        n = min(affordable_pairs(target.cost) // 2, 3000)
        if q and few and n >= 250:
            yield RatioSampler(target, adapt_mixture(target, q, n, self.rng))

    def _adapted(self, target: Folded, q: Gaussian) -> tuple[Gaussian, bool]:
        """Move to the posterior's moments where they can be found, and say if they are sure."""
        if target.size > FEW_COORDINATES or affordable_pairs(target.cost) < 1000:
            return q, False
        sample = importance_sample(target, q, 600, budget.EVIDENCE // 8, self.rng)
        if sample.ess > 2 * target.size:
            q = match_weighted(sample, q, None)
        return q, sample.reliable

    def _ratios(self, proposal: RatioSampler, method: Callable[[Ratios], LogIntegral]) -> Ratios:
        """Draw until the method's error is small, or the work is spent."""
        if self.draws:
            return proposal.draw(max(self.draws // 2, 50), self.rng)
        most = affordable_pairs(proposal.target.cost)
        first = min(most, np.clip(most // 8, 300, 1000))
        schedule, drawn = DrawSchedule(first, most, rounds=2, batched=False), None
        for n in schedule:
            new = proposal.draw(n, self.rng)
            drawn = drawn.joined(new) if drawn else new
            if schedule.can_grow:
                needed = int(min(most, n * min(method(drawn).mcse / _GOAL, 100) ** 2))
                if needed > n + 100:  # fewer would not repay another pass
                    schedule.require(needed)
        assert drawn
        return drawn
