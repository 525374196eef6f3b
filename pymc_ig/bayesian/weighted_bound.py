"""Estimate the weighted and the textbook bound: pilot draws choose, and new ones measure."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from pymc_ig.bayesian import damping
from pymc_ig.bayesian.joint import Draws, JointSource, Quantities, stream
from pymc_ig.bayesian.van_trees import VanTrees, diagonal, diverging, require_seen
from pymc_ig.bayesian.vector_field import FieldBatch, FieldTerms, VectorField
from pymc_ig.core import budget, layout
from pymc_ig.core.memory import require_memory
from pymc_ig.core.progress import stage
from pymc_ig.numerics.integration import pareto, stein
from pymc_ig.numerics.integration.jackknife import BATCHES, whole_batches
from pymc_ig.numerics.integration.mean import BatchMean, DrawSchedule

TOLERANCE = 0.03  # the relative error that the default draws aim at
_LOOSE = 0.1  # the tolerance where heavy tails put the other out of easy reach
_SPARED = 0.01  # the fraction of a variable's elements that may miss it
_PLENTY = 12_000  # draws, for a model with light tails
_FEWER = "Name fewer in var_names, or use a smaller design."


class BoundEstimate(NamedTuple):
    """Each element's bound and Monte Carlo error, and how they came about."""

    variance: np.ndarray
    mcse: np.ndarray
    damped: np.ndarray  # because of heavy tails
    failed: np.ndarray  # so that the textbook bound stands in
    draws: int


class BoundEstimator:
    """The bounds of some quantities. Making it runs the pilot, which gives their `forecast`.

    The pilot's seed is fixed, so every `rng` measures the same bound, and the error is all of the
    spread between them.
    """

    @np.errstate(all="ignore")
    def __init__(
        self,
        source: JointSource,
        quantities: Quantities,
        draws: int | None,
        rng: np.random.Generator,
    ) -> None:
        self.quantities, self._draws = quantities, draws
        self._rng = np.random.default_rng(rng.integers(2**63))  # apart from every fixed seed
        self._plan: _PilotChoices | None = None
        if not (source.varying or quantities.gradient_inputs):
            # c is constant, so the two bounds are one.
            values, sums = source.draw(1, rng), _BoundSums(source, quantities)
            sums.add_textbook(source.information(values), quantities.gradient(values))
            textbook = sums.textbook(np.zeros(source.size, bool))
            self.forecast = textbook.value(quantities, sums.gradient)
            return
        self._field = VectorField(source, quantities)
        job = f"Bounding {quantities.size:,} elements of a model with {source.size:,}"
        require_memory(200 * self._field.width + 32 * BATCHES * len(source.keys), job, _FEWER)
        with stage("Pilot"):
            self._plan = _choose(self._field, draws, np.random.default_rng(1))
        self.forecast = self._plan.forecast

    @np.errstate(all="ignore")
    def run(
        self, watched: np.ndarray | bool = True, other_bound: np.ndarray | float = 0.0
    ) -> BoundEstimate:
        """Draw until the elements `watched` are accurate, or fall short of `other_bound`."""
        plan = self._plan
        if plan is None:
            damped, failed = np.zeros((2, self.quantities.size), bool)
            return BoundEstimate(self.forecast, np.zeros_like(self.forecast), damped, failed, 0)
        field, quantities, work = self._field, self.quantities, self._field.work
        sums, dampable = _BoundSums(field.source, quantities), bool(np.isfinite(plan.cap).any())
        schedule = DrawSchedule(
            first=self._draws or np.clip(budget.BAYESIAN_BOUND_LEAST / work, 1000, _PLENTY),
            most=self._draws or np.clip(budget.BAYESIAN_BOUND_MOST / work, 2000, 500_000),
        )
        for n in schedule:
            for values, batch in _field_batches(field, n, self._rng, dampable):
                sums.add(batch, quantities(values), plan)
            variance, mcse, failed = sums.result(plan)
            in_play = watched & (variance + mcse > other_bound)
            errors = _typical_worst(quantities, np.nan_to_num(mcse / variance) * in_play)
            needed = _draws_needed(sums.draws * errors**2, sums.draws, work, schedule.most)
            schedule.require(needed, margin=1.1, growth=(1.2, 5))
        require_seen(field.source, sums.largest)
        damped = plan.heavy & plan.weighted & ~failed
        return BoundEstimate(variance, mcse, damped, failed | ~quantities.smooth, sums.draws)


def _typical_worst(quantities: Quantities, noise: np.ndarray) -> np.ndarray:
    """Return each variable's 99th percentile of noise: of many elements, some meet an outlier."""
    parts = [noise[block] for block in layout.blocks(quantities.layouts).values()]
    return np.array([np.quantile(x, 1 - _SPARED, method="higher") for x in parts if x.size])


def _draws_needed(noise: np.ndarray, drawn: int, work: float, most: int) -> float:
    """Return the draws that these relative variances of one draw call for."""
    ample = max(budget.BAYESIAN_BOUND_AMPLE / work, _PLENTY)
    needed = np.maximum(np.minimum(noise / TOLERANCE**2, ample / 1.1), noise / _LOOSE**2)
    return needed[(needed < 4 * most) | (drawn < 4 * _PLENTY)].max(initial=0)


def _field_batches(
    field: VectorField, n: int, rng: np.random.Generator, dampable: bool
) -> Iterator[tuple[Draws, FieldBatch]]:
    for values in stream(field.source, n, rng, field.width):
        yield values, field(values, rng, dampable)


@dataclass
class _PilotChoices:
    """What the pilot draws decided, for each element or, in `known`, each coordinate."""

    weighted: np.ndarray  # whether to report the weighted bound, or else the textbook one
    cap: np.ndarray  # the value of c·∇ψ at which damping sets in, if it does
    heavy: np.ndarray  # where heavy tails force damping
    known: Callable[[], np.ndarray]  # coordinates whose entry of J has no reliable mean
    forecast: np.ndarray  # of the bound
    unit: np.ndarray  # the size of c·∇ψ
    centre: np.ndarray  # of ψ's prior
    spread: np.ndarray  # of ψ's prior


class _Pilot:
    """Pilot draws: the textbook bound's sums, and for each draw the terms, ψ and J's diagonal."""

    def __init__(self, field: VectorField) -> None:
        self._field, self._kept = field, list[tuple[np.ndarray, ...]]()
        self.sums, self.draws = _BoundSums(field.source, field.quantities), 0

    def extend(self, draws: int, rng: np.random.Generator) -> None:
        """Draw until there are so many, and choose the caps."""
        source, quantities = self._field.source, self._field.quantities
        own, n, self.draws = diagonal(source), draws - self.draws, draws
        batches = _field_batches(self._field, n, rng, dampable=True)
        for values, (terms, information, gradient) in batches:
            self.sums.add_textbook(information, gradient)
            information = np.broadcast_to(information[own], (source.size, terms.slope.shape[1]))
            self._kept.append((*terms, quantities(values), information))
        self._kept = [tuple(np.concatenate(x, axis=-1) for x in zip(*self._kept, strict=True))]
        *parts, self.psi, self.information = self._kept[0]
        terms = FieldTerms(*parts)
        bad = ~np.isfinite(terms.square.sum(axis=1) + terms.slope.sum(axis=1))
        if bad.any():
            raise _overflow(source, quantities, bad)
        self.cap, self.heavy = damping.caps(terms)
        self.terms = terms.damped(self.cap)


def _run_pilot(field: VectorField, draws: int | None, rng: np.random.Generator) -> _Pilot:
    """Choose how the field takes its divergence, and return pilot draws taken that way."""
    source, quantities = field.source, field.quantities
    room = np.clip(
        budget.BAYESIAN_BOUND_PILOT / max(quantities.size, source.size), 100, draws or _PLENTY
    )
    job = f"A pilot run for {quantities.size:,} elements"
    require_memory(16 * room * (10 * quantities.size + source.size), job, _FEWER)
    n, quick = whole_batches(min(room, 1000)), field.work
    field.choose_directions(careful=True)
    dearer = field.work / quick
    field.choose_directions(careful=dearer < 1.3)
    trial = _Pilot(field)
    trial.extend(n, rng)
    # A long run repays a longer pilot, which sees more of the tails.
    noise = _typical_worst(quantities, np.nan_to_num(damping.bound_and_noise(trial.terms)[1]))
    longer = whole_batches(np.clip(_draws_needed(noise, n, field.work, 10**9) / 6, n, room))
    if dearer >= 1.3 and damping.probes_cost(trial.terms) > dearer:
        field.choose_directions(careful=True)
        trial = _Pilot(field)
    if longer > 1.5 * trial.draws:
        trial.extend(longer, rng)
    return trial


def _choose(field: VectorField, draws: int | None, rng: np.random.Generator) -> _PilotChoices:
    """Run the pilot, and choose for each element the bound that promises to be larger."""
    source, quantities, trial = field.source, field.quantities, _run_pilot(field, draws, rng)
    unit, weighted = trial.terms.slope.mean(axis=1), damping.bound_and_noise(trial.terms)[0]
    erratic, psi = pareto.pareto_shape(trial.information) > 0.7, trial.psi

    @cache
    def known() -> np.ndarray:
        causes = diverging(source, source.information, source.varying, len(source.keys), 15)
        return erratic | (causes[diagonal(source)] != "")

    textbook = trial.sums.textbook(erratic).value(quantities, trial.sums.gradient)
    # The textbook bound's error is not to be trusted where ∇ψ has a heavy tail.
    wild = pareto.pareto_shape(abs(psi - np.median(psi, axis=1)[:, None])) > damping.HEAVY
    trusted = ~(wild & trial.heavy)
    if (textbook * trusted >= weighted).any():  # the tails can only lower it
        textbook = trial.sums.textbook(known()).value(quantities, trial.sums.gradient)
        inputs, size = quantities.gradient_inputs, len(quantities.rows)
        steep = diverging(source, quantities.gradient, inputs, size, 15)
        trusted[quantities.rows[steep != ""]] = False
    textbook[~trusted] = 0
    return _PilotChoices(
        quantities.smooth & ((weighted > textbook) | (weighted < 0)),
        trial.cap,
        trial.heavy,
        known,
        np.fmax(weighted * quantities.smooth, textbook),
        np.where(unit > 0, unit, 1),
        *stein.centre_and_spread(psi),
    )


def _overflow(source: JointSource, quantities: Quantities, elements: np.ndarray) -> Exception:
    used = quantities.cols[elements[quantities.rows]]
    return source.overflow(np.isin(np.arange(source.size), used))


class _BoundSums:
    """Running sums for the textbook bound, and for the weighted one E[c·∇ψ]² / E[g²]."""

    def __init__(self, source: JointSource, quantities: Quantities) -> None:
        self._source, self._quantities, self._diagonal = source, quantities, diagonal(source)
        self.information, self.gradient = BatchMean(), BatchMean()
        self.draws, self.largest = 0, np.zeros(source.size)
        self._failed = np.zeros(quantities.size, bool)
        self._moments = np.zeros((5, quantities.size))
        self._stein = np.zeros((2, 2, quantities.size))

    def add_textbook(self, information: np.ndarray, gradient: np.ndarray) -> None:
        self.information.add(information.T, varies=bool(self._source.varying))
        self.gradient.add(gradient.T, varies=bool(self._quantities.gradient_inputs))
        self.largest = np.maximum(self.largest, information[self._diagonal].max(axis=1))

    def add(self, batch: FieldBatch, psi: np.ndarray, plan: _PilotChoices) -> None:
        self.add_textbook(batch.information, batch.gradient)
        terms = batch.terms.damped(plan.cap)
        self.draws += terms.slope.shape[1]
        a, b = terms.slope / plan.unit[:, None], terms.square / plan.unit[:, None]
        self._moments += [a.sum(axis=1), b.sum(axis=1), *map(np.vecdot, (a, a, b), (a, b, b))]
        tests = stein.stein_terms(terms.g.mean(axis=0), terms.slope, psi, plan.centre, plan.spread)
        self._stein += [tests.sum(axis=2), np.vecdot(tests, tests)]

    def textbook(self, known: np.ndarray) -> VanTrees:
        return VanTrees(self._source, self.information, known, hybrid=False)

    def result(self, plan: _PilotChoices) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the bounds, their errors, and where the weighted bound had to be given up."""
        quantities, (a, b, aa, ab, bb) = self._quantities, self._moments / self.draws
        bad = plan.weighted & np.isnan(a + b)
        if bad.any():
            raise _overflow(self._source, quantities, bad)
        variance = plan.unit * a * a / b
        # The relative variance of a² / b, by the delta method.
        relative = (4 * aa / a**2 - 4 * ab / (a * b) + bb / b**2 - 1).clip(0) / (self.draws - 1)
        mcse = variance * np.sqrt(relative)
        # Draws that miss the large values of g would overstate the bound; then g is off centre.
        sound = (b > 0) & (relative < 0.5**2) & ~stein.off_zero(*self._stein)
        failed = self._failed | (plan.weighted & ~sound)
        if self.draws > _PLENTY:  # more draws would only let it pass by luck
            self._failed = failed
        plain = ~plan.weighted | failed
        if plain.any():
            textbook = self.textbook(plan.known())
            variance[plain] = textbook.value(quantities, self.gradient)[plain]
            mcse[plain] = textbook.error(quantities, self.gradient)[plain]
        usable = mcse < variance / 2
        return np.where(usable, variance, 0), np.where(usable, mcse, 0), failed
