"""The integral of a model's density as it is written, and the ELBO beneath it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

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
from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.core.layout import labels, worst_elements
from pymc_ig.core.notes import Code
from pymc_ig.engine.derivatives.reverse import NoGradientError
from pymc_ig.latent.methods.registry import draws_have_density
from pymc_ig.model.distributions.transforms import is_angle
from pymc_ig.model.sampling.start import initial_values
from pymc_ig.model.structure.effects import centred_vectors
from pymc_ig.model.structure.funnels import suggested_latents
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

_GOAL, _USELESS = 0.004, 0.25  # standard errors of a log integral
_MOST_PAIRS, _LEAST_PAIRS = 2**14, 128
_FAIR = 0.025
_GAUSSIAN = 0.5  # the sd of log p − log q below which there is no funnel to remove
_MISSED = 0.005  # a share of the mass that matters
_ONE_TURN = 0.7  # the mean resultant length of a Gaussian that stays within ±π
FAILURES = (NotDefinedError, MemoryError, np.linalg.LinAlgError, NoGradientError)


def stored_gaussian(source: FittedModel, target: JointPosterior) -> Gaussian | None:
    """Return the Gaussian that `fit` found, if it is in this target's coordinates."""
    if source.fit is None or not target.size:
        return None
    group = {str(key): x.to_numpy() for key, x in source.fit.to_dataset().variables.items()}
    (kept,) = np.nonzero(group["projected"])
    if list(group["coordinate"][kept]) != labels(target.density.layouts):
        return None
    row, column = (np.searchsorted(kept, group[f"precision_{k}"]) for k in ("row", "column"))
    upper = sparse.csr_array((group["precision"], (row, column)), shape=(len(kept),) * 2)
    return Gaussian.of(group["mean"][kept], sparse.csr_array(upper + sparse.triu(upper, 1).T))


def _fitted_latents(source: FittedModel) -> list[str]:
    text = f", {source.fit.attrs['marginalized']}, " if source.fit is not None else ""
    return [v.name for v in source.reading.free if f", {v.name}, " in text]


def elbo(source: FittedModel, rng: np.random.Generator) -> tuple[float, float]:
    """Return E_q[log p − log q] for the density as it is written, and its error."""
    fit, found = source.fit, source.approximation
    if found is None:
        raise NotDefinedError(
            "These draws are from a Markov chain, which has no density q. Use ig.fit for an ELBO."
            if source.is_chain
            else "These draws have no stored density, and are not independent ones from a "
            "Gaussian that they determine. Use ig.fit, or more draws of an ADVI fit."
        )
    for v in source.reading.parameters:
        angles = is_angle(v)
        if angles and abs(np.exp(1j * source.draws[v.x]).mean(axis=0)).min() < _ONE_TURN:
            raise NotDefinedError(
                f"The Gaussian for the angle {v.name!r} spans several turns, so its ELBO is no "
                "bound. Use log_evidence."
            )
    ratios = found.log_p - found.log_q
    if fit is not None and not draws_have_density(fit.attrs["latent_method"]):
        raise NotDefinedError(
            f"The draws of {fit.attrs['marginalized']} have no known density, being made by the "
            f"method {fit.attrs['latent_method']!r}. Marginalise fewer variables."
        )
    if fit is not None and fit["resampled"]:  # which leaves the draws without a density
        target = target_of(source.reading, _fitted_latents(source))
        q = stored_gaussian(source, target)
        assert q is not None
        u, log_q = q.sample(min(len(ratios), _pairs(target.cost)), rng)
        logp = target.logp(u)
        if not target.exact:
            _, logp, given = target.complete(u, logp, rng)
            log_q = log_q + given
        ratios = (logp - log_q)[logp > -np.inf] + np.log(np.mean(logp > -np.inf))
    if not np.isfinite(ratios).all():
        raise NotDefinedError("Some draws have no density under the model, so the ELBO is −∞.")
    return ratios.mean() - found.bias, np.sqrt(ratios.var() / len(ratios) + found.variance)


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


def _require_nothing_beyond(source: FittedModel) -> None:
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


def _has_neck(target: JointPosterior, u: np.ndarray) -> bool:
    """Say whether the density climbs into a funnel, whose mass no proposal or chain would see."""
    with suppress(NoGradientError):
        mode, distances = newton_from_draws(target, u)
        # With hundreds of effects, a regular mode lies many sds from their scale's mean.
        return bool(distances.max() > FAR and (mode is None or target.size <= MIXTURE_COORDINATES))
    return False


def _pairs(cost: int) -> int:
    return int(np.clip(budget.EVIDENCE // cost, _LEAST_PAIRS, _MOST_PAIRS))


@dataclass(frozen=True)
class Integrator:
    """Finds the integral by whichever route is accurate. `draws` fixes the proposal's draws."""

    source: FittedModel
    draws: int | None
    rng: np.random.Generator

    def run(self, latents: Sequence[str]) -> LogIntegral:
        """Try the targets in turn. `latents` are those that the user would integrate out."""
        _require_nothing_beyond(self.source)
        found, causes = list[LogIntegral](), list[str]()
        for target in self._targets(latents):
            if target.cost > budget.EVIDENCE_COSTLY_DRAW and any(
                result.mcse < _FAIR for result in found
            ):
                continue
            try:
                result = self._integrate(target)
            except (MemoryError, np.linalg.LinAlgError, NoGradientError) as error:
                causes.append(str(error))
                continue
            if result.mcse_holds and result.mcse < _USELESS:
                gone = f", with {listing(target.latents)} integrated out" * bool(target.latents)
                found.append(result._replace(method=result.method + gone))
                if self._suffices(result, target.cost):
                    break
        if found:
            return min(found, key=lambda result: result.mcse)
        names = listing(repr(v.name) for v in self.source.reading.parameters)
        raise NotDefinedError(
            f"The importance weights over {names} are too uneven to average: the posterior is far "
            "from every Gaussian that was tried. Pass more draws from pm.sample, name latents in "
            f"marginalize=, or use pm.sample_smc. {' '.join(causes)}".strip()
        )

    def _targets(self, latents: Sequence[str]) -> Iterator[JointPosterior]:
        """Yield targets with the right integral, the likeliest to work first."""
        source, plain = self.source, target_of(self.source.reading, [])
        if not plain.exact:
            raise NotDefinedError(
                f"{listing(map(repr, plain.latents))} cannot be summed out exactly. Write the "
                "model with fewer ties among them, or use pm.sample_smc."
            )
        named = [_fitted_latents(source), list(latents)]
        levels = _levels(plain)
        tried = not plain.size or (not (named[0] or levels) and self._is_gaussian(plain))
        if tried:
            yield plain
        bridges = source.is_chain and not source.doubt and plain.size <= FEW_COORDINATES
        fitted = source.fit is not None and not (source.doubt or named[0])
        seen = [set(plain.latents)]
        for names in (*named, None, levels):
            other = None
            with suppress(*FAILURES):
                wanted = suggested_latents(source.reading) if names is None else names
                other = target_of(source.reading, wanted)
            if other and set(other.latents) not in seen:
                seen.append(set(other.latents))
                dear = (bridges and not other.method.exactly_gaussian) or (
                    fitted and other.cost > budget.EVIDENCE_COSTLY_DRAW
                )
                if dear and not tried:
                    tried = True
                    yield plain
                if other.exact:
                    yield other
                elif other.method.approximately_gaussian and other.size:
                    yield PseudoMarginal(source.reading, other.latents, self.rng)
        if not tried:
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
        source = self.source
        if not target.size:
            return LogIntegral(float(target.logp(np.zeros((1, 0)))[0]), 0.0, True, "exact")
        folded = Folded(target, source.coordinates(target))
        u = folded.fold(source.coordinates(target))
        require_one_mode(source, folded, u, self.rng)
        best = LogIntegral(np.nan, np.inf, False, "")
        if target.method.is_refined and not target.is_accurate(u, self.rng):
            return best
        if _levels(target) and _has_neck(target, u):
            return best
        if source.is_chain and not source.doubt and target.exact:
            best = self._bridged(folded, u)
        proposals = self._proposals(folded, u)
        while not self._suffices(best, folded.cost) and (proposal := next(proposals, None)):
            new = importance(self._ratios(proposal, importance))
            best = (
                new if new.mcse_holds and not (best.mcse_holds and best.mcse < new.mcse) else best
            )
        return best

    def _suffices(self, found: LogIntegral, cost: int) -> bool:
        """Say whether the error is small, or no more than fairly even weights would leave."""
        pairs = self.draws // 2 if self.draws else _pairs(cost)
        allowed = 0.02 if found.method.startswith("bridge") else 2 * _GOAL
        return found.mcse_holds and found.mcse < max(allowed, pairs**-0.5)

    def _bridged(self, target: Folded, u: np.ndarray) -> LogIntegral:
        """Fit the proposal to the first half of each chain, and bridge to the second."""
        chains, length = self.source.shape
        early, late = np.split(u.reshape(chains, length, -1), [length // 2], axis=1)
        early = early.reshape(-1, target.size)
        late = late[:, :: -(-late[..., 0].size // (2 * _pairs(target.cost)))]
        q = self._matched(early) or self._projected(target, early)
        proposal = RatioSampler.mirrored(target, q)
        bridged = partial(bridge, chains=proposal.at(np.vstack(late)).reshape(chains, -1))
        found = bridged(drawn := self._ratios(proposal, bridged))
        # Importance sampling needs no posterior draws, so a difference is theirs.
        plain = importance(drawn)
        if plain.mcse_holds and abs(plain.log - found.log) > 3 * np.hypot(plain.mcse, found.mcse):
            return plain
        return found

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
        stored = None if target.folds else stored_gaussian(self.source, target.target)
        whole = fit is not None and fit.attrs["family"] not in ("mean_field", "blocks")
        placed = bool(stored and whole)
        if q := stored or self._matched(u):
            q, found = self._adapted(target, q)
            placed |= found and few  # the e-projection would be moved to the same moments
            yield RatioSampler.mirrored(target, q)
        if not placed:
            with suppress(NotDefinedError, NoGradientError):
                q, _ = self._adapted(target, self._projected(target, u))
                yield RatioSampler.mirrored(target, q)
        if q and few and (n := min(_pairs(target.cost) // 2, 3000)) >= 250:
            yield RatioSampler(target, adapt_mixture(target, q, n, self.rng))

    def _adapted(self, target: Folded, q: Gaussian) -> tuple[Gaussian, bool]:
        """Move to the posterior's moments where they can be found, and say if they are sure."""
        if target.size > FEW_COORDINATES or _pairs(target.cost) < 1000:
            return q, False
        found = importance_sample(target, q, 600, budget.EVIDENCE // 8, self.rng)
        return match_weighted(found, q, None) if found.ess > 2 * target.size else q, found.reliable

    def _ratios(self, proposal: RatioSampler, method: Callable[[Ratios], LogIntegral]) -> Ratios:
        """Draw until the method's error is small, or the work is spent."""
        if self.draws:
            return proposal.draw(max(self.draws // 2, 50), self.rng)
        most = _pairs(proposal.target.cost)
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
