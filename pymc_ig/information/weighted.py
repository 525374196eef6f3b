"""The Bayesian bound: the larger of the weighted and the textbook one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from pymc_ig.errors import NotDefinedError, require_memory
from pymc_ig.information import tuning
from pymc_ig.information.bayesian import joint_distribution, marginal_of, marginalised
from pymc_ig.information.bound import Bound
from pymc_ig.information.field import Batch, Field, Terms
from pymc_ig.information.fisher import Seed
from pymc_ig.information.source import (
    Draws,
    Quantities,
    Source,
    check_draws,
    named,
    stream,
    whole_batches,
)
from pymc_ig.information.textbook import Mean, Textbook, diagonal, diverging, require_seen
from pymc_ig.latent import Marginal
from pymc_ig.linalg import tails
from pymc_ig.linalg.jackknife import BATCHES
from pymc_ig.model import layout
from pymc_ig.model.conditions import Extreme
from pymc_ig.model.layout import listed
from pymc_ig.model.progress import progress
from pymc_ig.model.regularity import Roles

TOLERANCE = 0.03
_LOOSE = 0.1  # the tolerance where heavy tails put the other out of easy reach
_SPARED = 0.01  # the share of a variable's elements that may miss it
_LEAST_WORK, _LONG_WORK, _AMPLE_WORK, _MOST_WORK = 2e7, 6e7, 1e8, 1e9  # elements over all draws
_PLENTY = 12_000  # draws, for a model with light tails
_FEWER = "Name fewer in var_names, or use a smaller design."


def bayesian_crb(
    model: Any = None,
    var_names: str | Sequence[str] | None = None,
    *,
    marginalize: str | Sequence[str] | None = None,
    potentials: Roles | None = None,
    draws: int | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    backend: str | None = None,
) -> Bound:
    """Return a lower bound on the mean squared error of any estimator, averaged over the prior.

    It needs the design but no data and no MCMC. Each element gets the larger of the weighted bound
    (Bobrovsky, Mayer-Wolf and Zakai 1987) and van Trees's, chosen on separate pilot draws.

    Parameters
    ----------
    model
        A PyMC or Bambi model with proper priors; by default the one on the context stack.
    var_names
        Free variables or Deterministics; by default all continuous free variables.
    marginalize
        Latent variables to integrate or sum out, discrete ones included. The bound on the other
        parameters is then that of the marginal model, which is tighter for their scales, or the
        joint model's where that is larger.
    potentials
        For each Potential that depends on a parameter, "prior" or "likelihood".
    draws
        How many draws of the prior to average over. By default, enough for an error of 3%, or
        of 10% under heavy tails; the notes name the elements that are above 3%.
    random_seed
        Seeds those draws.
    progressbar
        Whether to show progress, where the work is long.
    backend
        Compile with this PyTensor backend, such as "numba". By default nothing is compiled.
    """
    check_draws(draws)
    rng, names = np.random.default_rng(random_seed), listed(var_names) or None
    estimate = partial(_estimate, draws=draws, rng=rng, progressbar=progressbar)
    joint = partial(joint_distribution, model, None, potentials, backend)
    if (m := marginal_of(model, marginalize, potentials, backend)) is None:
        source = joint()
        quantities = source.targets(names)
        found, notes = estimate(source, quantities), list[str]()
    else:
        quantities, found, notes = _best_of_both(m, joint, names, estimate)
    variance, mcse = (layout.to_dataset(quantities.layouts, x) for x in found[:2])
    return Bound("Bayesian Cramér-Rao bound", variance, mcse, (*notes, *_notes(quantities, found)))


def _best_of_both(
    m: Marginal,
    joint: Callable[[], Source],
    names: Sequence[str] | None,
    estimate: Callable[..., "_Estimate"],
) -> tuple[Quantities, "_Estimate", list[str]]:
    """Either the marginal or the joint bound may be the larger, and either may be out of reach."""
    names = names or [v.name for v in m.reading.parameters]
    try:
        source = marginalised(m.reading, m, False)
        quantities = source.targets(names)
        found, notes = estimate(source, quantities), list(source.notes)
    except Extreme as error:
        for name in names:
            m.reading.quantity(name)  # refuses what is made of the latents
        with suppress(NotDefinedError):
            quantities = (whole := joint()).targets(names)
            note = f"The joint model's bound is given, which holds too but may be looser. {error}"
            return quantities, estimate(whole, quantities), [note]
        raise
    with suppress(NotDefinedError, MemoryError):  # discrete latents leave no joint bound
        whole = joint()
        other = estimate(whole, whole.targets(names), rival=found.variance + found.mcse)
        if (better := found.take_better(other)).any():
            who = named(quantities.layouts, better)
            notes.append(f"The joint model's bound is the larger for {who}, and is given.")
    return quantities, found, notes


class _Estimate(NamedTuple):
    """Each element's bound and Monte Carlo error, and how they came about."""

    variance: np.ndarray
    mcse: np.ndarray
    damped: np.ndarray  # because of heavy tails
    failed: np.ndarray  # so that the textbook bound stands in
    draws: int

    def take_better(self, other: "_Estimate") -> np.ndarray:
        """Take the other's bounds where they are larger by more than the error, and say where."""
        better = other.variance - self.variance > np.hypot(self.mcse, other.mcse)
        for mine, theirs in zip(self[:4], other[:4], strict=True):
            mine[better] = theirs[better]
        return better


@np.errstate(all="ignore")
def _estimate(
    source: Source,
    quantities: Quantities,
    draws: int | None,
    rng: np.random.Generator,
    progressbar: bool,
    rival: np.ndarray | None = None,
) -> _Estimate:
    """Estimate the bounds. No draws are spent on those that cannot beat a `rival`."""
    if not (source.varying or quantities.movers):  # c is constant, so the two bounds are one
        values, sums = source.draw(1, rng), _Sums(source, quantities)
        sums.add_textbook(source.information(values), quantities.gradient(values))
        variance = sums.textbook(np.zeros(source.size, bool)).value(quantities, sums.gradient)
        damped, failed = np.zeros((2, len(variance)), bool)
        return _Estimate(variance, np.zeros_like(variance), damped, failed, 0)
    field = Field(source, quantities)
    job = f"Bounding {quantities.size:,} elements of a model with {source.size:,}"
    require_memory(200 * field.width + 32 * BATCHES * len(source.keys), job, _FEWER)
    plan = _pilot(field, draws if rival is None else min(draws or 1000, 1000), rng)
    sums, work = _Sums(source, quantities), field.work
    if rival is not None and not (plan.forecast > rival).any():
        return _Estimate(*np.zeros((2, quantities.size)), *np.zeros((2, quantities.size), bool), 0)
    wanted = whole_batches(draws or np.clip(_LEAST_WORK / work, 1000, _PLENTY))
    most = whole_batches(draws or np.clip(_MOST_WORK / work, 2000, 500_000))
    while True:
        n = wanted - sums.draws
        with progress("Prior draws", n, progressbar and bool(n * work > _LONG_WORK)) as advance:
            for values, batch in _run(field, n, rng, bool(np.isfinite(plan.cap).any())):
                sums.add(batch, quantities(values), plan)
                advance(batch.terms.slope.shape[1])
        variance, mcse, failed = sums.result(plan)
        error = np.nan_to_num(mcse / variance) * (rival is None or variance > rival)
        needed = _needed(wanted * _typical_worst(quantities, error) ** 2, wanted, work, most)
        if needed <= wanted or wanted >= most:
            break
        wanted = min(whole_batches(np.clip(1.1 * needed, 1.2 * wanted, 5 * wanted)), most)
    require_seen(source, sums.largest)
    damped = plan.heavy & plan.weighted & ~failed
    return _Estimate(variance, mcse, damped, failed | ~quantities.smooth, sums.draws)


def _typical_worst(quantities: Quantities, noise: np.ndarray) -> np.ndarray:
    """Return each variable's largest noise, less a few: of many elements, some meet an outlier."""
    parts = [noise[block] for block in layout.blocks(quantities.layouts).values()]
    return np.array([np.quantile(x, 1 - _SPARED, method="higher") for x in parts if x.size])


def _needed(noise: np.ndarray, drawn: int, work: float, most: int) -> float:
    """Return the draws that these relative variances of one draw call for."""
    ample = max(_AMPLE_WORK / work, _PLENTY)
    needed = np.maximum(np.minimum(noise / TOLERANCE**2, ample / 1.1), noise / _LOOSE**2)
    return needed[(needed < 4 * most) | (drawn < 4 * _PLENTY)].max(initial=0)


def _run(
    field: Field, n: int, rng: np.random.Generator, bends: bool
) -> Iterator[tuple[Draws, Batch]]:
    for values in stream(field.source, n, rng, field.width):
        yield values, field(values, rng, bends)


@dataclass
class _Plan:
    """What the pilot draws decided, for each element or, in `known`, each coordinate."""

    weighted: np.ndarray  # which bound to report
    cap: np.ndarray  # the value of c·∇ψ at which damping sets in, if it does
    heavy: np.ndarray  # where it has to
    known: Callable[[], np.ndarray]  # coordinates whose entry of J has no reliable mean
    forecast: np.ndarray  # of the bound
    unit: np.ndarray  # the size of c·∇ψ
    centre: np.ndarray  # of ψ's prior
    spread: np.ndarray


class _Trial:
    """Pilot draws: the textbook bound's sums, and for each draw the terms, ψ and J's diagonal."""

    def __init__(self, field: Field) -> None:
        self._field, self._kept = field, list[tuple[np.ndarray, ...]]()
        self.sums, self.draws = _Sums(field.source, field.quantities), 0

    def extend(self, draws: int, rng: np.random.Generator) -> None:
        """Draw until there are so many, and choose the caps."""
        source, quantities = self._field.source, self._field.quantities
        own, n, self.draws = diagonal(source), draws - self.draws, draws
        for values, (terms, information, gradient) in _run(self._field, n, rng, bends=True):
            self.sums.add_textbook(information, gradient)
            information = np.broadcast_to(information[own], (source.size, terms.slope.shape[1]))
            self._kept.append((*terms, quantities(values), information))
        self._kept = [tuple(np.concatenate(x, axis=-1) for x in zip(*self._kept, strict=True))]
        *parts, self.psi, self.information = self._kept[0]
        terms = Terms(*parts)
        if (bad := ~np.isfinite(terms.square.sum(axis=1) + terms.slope.sum(axis=1))).any():
            raise _overflow(source, quantities, bad)
        self.cap, self.heavy = tuning.caps(terms)
        self.terms = terms.damped(self.cap)


def _tried(field: Field, draws: int | None, rng: np.random.Generator) -> _Trial:
    """Choose how the field takes its divergence, and return pilot draws taken that way."""
    source, quantities = field.source, field.quantities
    room = np.clip(2e6 / max(quantities.size, source.size), 100, draws or _PLENTY)
    job = f"A pilot run for {quantities.size:,} elements"
    require_memory(16 * room * (10 * quantities.size + source.size), job, _FEWER)
    n, quick = whole_batches(min(room, 1000)), field.work
    field.split(careful=True)
    dearer = field.work / quick
    field.split(careful=dearer < 1.3)
    (trial := _Trial(field)).extend(n, rng)
    # A long run repays a longer pilot, which sees more of the tails.
    noise = _typical_worst(quantities, np.nan_to_num(tuning.bound_and_noise(trial.terms)[1]))
    longer = whole_batches(np.clip(_needed(noise, n, field.work, 10**9) / 6, n, room))
    if dearer >= 1.3 and tuning.probes_cost(trial.terms) > dearer:
        field.split(careful=True)
        trial = _Trial(field)
    if longer > 1.5 * trial.draws:
        trial.extend(longer, rng)
    return trial


def _pilot(field: Field, draws: int | None, rng: np.random.Generator) -> _Plan:
    source, quantities, trial = field.source, field.quantities, _tried(field, draws, rng)
    unit, weighted = trial.terms.slope.mean(axis=1), tuning.bound_and_noise(trial.terms)[0]
    erratic, psi = tails.pareto_shape(trial.information) > 0.7, trial.psi

    @cache
    def known() -> np.ndarray:
        causes = diverging(source, source.information, source.varying, len(source.keys), 15)
        return erratic | (causes[diagonal(source)] != "")

    textbook = trial.sums.textbook(erratic).value(quantities, trial.sums.gradient)
    # The textbook bound's error is not to be trusted where ∇ψ has a heavy tail.
    wild = tails.pareto_shape(abs(psi - np.median(psi, axis=1)[:, None])) > tuning.HEAVY
    trusted = ~(wild & trial.heavy)
    if (textbook * trusted >= weighted).any():  # the tails can only lower it
        textbook = trial.sums.textbook(known()).value(quantities, trial.sums.gradient)
        steep = diverging(source, quantities.gradient, quantities.movers, len(quantities.rows), 15)
        trusted[quantities.rows[steep != ""]] = False
    textbook[~trusted] = 0
    return _Plan(
        quantities.smooth & ((weighted > textbook) | (weighted < 0)),
        trial.cap,
        trial.heavy,
        known,
        np.fmax(weighted * quantities.smooth, textbook),
        np.where(unit > 0, unit, 1),
        *tails.centre_and_spread(psi),
    )


def _overflow(source: Source, quantities: Quantities, elements: np.ndarray) -> Exception:
    used = quantities.cols[elements[quantities.rows]]
    return source.overflow(np.isin(np.arange(source.size), used))


class _Sums:
    """Running sums for both bounds."""

    def __init__(self, source: Source, quantities: Quantities) -> None:
        self._source, self._quantities, self._diagonal = source, quantities, diagonal(source)
        self.information, self.gradient = Mean(), Mean()
        self.draws, self.largest = 0, np.zeros(source.size)
        self._failed = np.zeros(quantities.size, bool)
        self._moments = np.zeros((5, quantities.size))
        self._stein = np.zeros((2, 2, quantities.size))

    def add_textbook(self, information: np.ndarray, gradient: np.ndarray) -> None:
        self.information.add(information, bool(self._source.varying))
        self.gradient.add(gradient, bool(self._quantities.movers))
        self.largest = np.maximum(self.largest, information[self._diagonal].max(axis=1))

    def add(self, batch: Batch, psi: np.ndarray, plan: _Plan) -> None:
        self.add_textbook(batch.information, batch.gradient)
        terms = batch.terms.damped(plan.cap)
        self.draws += terms.slope.shape[1]
        a, b = terms.slope / plan.unit[:, None], terms.square / plan.unit[:, None]
        self._moments += [a.sum(axis=1), b.sum(axis=1), *map(np.vecdot, (a, a, b), (a, b, b))]
        tests = tails.stein_terms(terms.g.mean(axis=0), terms.slope, psi, plan.centre, plan.spread)
        self._stein += [tests.sum(axis=2), np.vecdot(tests, tests)]

    def textbook(self, known: np.ndarray) -> Textbook:
        return Textbook(self._source, self.information, known, hybrid=False)

    def result(self, plan: _Plan) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the bounds, their errors, and where the weighted bound had to be given up."""
        quantities, (a, b, aa, ab, bb) = self._quantities, self._moments / self.draws
        if (bad := plan.weighted & np.isnan(a + b)).any():
            raise _overflow(self._source, quantities, bad)
        variance = plan.unit * a * a / b
        relative = (4 * aa / a**2 - 4 * ab / (a * b) + bb / b**2 - 1).clip(0) / (self.draws - 1)
        mcse = variance * np.sqrt(relative)
        # Draws that miss the large values of g would overstate the bound; then g is off centre.
        sound = (b > 0) & (relative < 0.5**2) & ~tails.off_zero(*self._stein)
        failed = self._failed | (plan.weighted & ~sound)
        if self.draws > _PLENTY:  # more draws would only let it pass by luck
            self._failed = failed
        if (plain := ~plan.weighted | failed).any():
            textbook = self.textbook(plan.known())
            variance[plain] = textbook.value(quantities, self.gradient)[plain]
            mcse[plain] = textbook.error(quantities, self.gradient)[plain]
        usable = mcse < variance / 2
        return np.where(usable, variance, 0), np.where(usable, mcse, 0), failed


def _notes(quantities: Quantities, found: _Estimate) -> Iterator[str]:
    if not found.draws:
        return
    who, variance = partial(named, quantities.layouts), found.variance
    error = found.mcse / np.where(variance > 0, variance, 1)
    yield f"A Monte Carlo estimate from {found.draws:,} draws of the prior; see .mcse."
    if found.damped.any():
        yield f"Heavy tails were damped for {who(found.damped)}: the bound holds, but may be loose."
    if (plain := found.failed).any():
        yield (
            f"The weighted bound could not be estimated for {who(plain)}, because of extreme "
            "draws or a corner. The textbook bound is given, which may be far below the risk."
        )
    if (zero := variance == 0).any():
        yield f"The bound is 0, and so says nothing, for {who(zero)}."
    if (rough := error > TOLERANCE).any():
        yield (
            f"The error is above {TOLERANCE:.0%} for {who(rough)}, and at most "
            f"{error.max():.1%}. Raise draws= to reduce it."
        )
