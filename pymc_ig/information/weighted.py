"""The Bayesian bound: the larger of the weighted and the textbook one."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pymc_ig.errors import NotDefinedError, require_memory
from pymc_ig.information import tuning
from pymc_ig.information.bayesian import distribution, joint_distribution
from pymc_ig.information.bound import Bound
from pymc_ig.information.field import Batch, Field, Terms
from pymc_ig.information.fisher import Seed
from pymc_ig.information.marginalised import Marginalised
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
from pymc_ig.linalg import tails
from pymc_ig.linalg.jackknife import BATCHES
from pymc_ig.model import layout
from pymc_ig.model.layout import listed
from pymc_ig.model.progress import progress
from pymc_ig.model.regularity import Roles

TOLERANCE = 0.03
_LEAST_WORK, _LONG_WORK, _MOST_WORK = 4e7, 6e7, 1e9  # array elements over all draws
_PLENTY = 10_000  # draws, for a model with light tails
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
        How many draws of the prior to average over. By default, enough for an error of 3% in
        every element; the notes say if that would take too long.
    random_seed
        Seeds those draws.
    progressbar
        Whether to show progress, where the work is long.
    backend
        Compile with this PyTensor backend, such as "numba". By default nothing is compiled.
    """
    check_draws(draws)
    source, how = distribution(model, marginalize, potentials, backend)
    quantities = source.targets(listed(var_names) or None)
    rng = np.random.default_rng(random_seed)
    found = _estimate(source, quantities, draws, rng, progressbar)
    notes = []
    if isinstance(source, Marginalised):
        # Either bound may be the larger. Discrete latents leave no joint one.
        with suppress(NotDefinedError, MemoryError):
            joint = joint_distribution(model, None, potentials, backend)
            same = joint.targets([one.name for one in quantities.layouts])
            other = _estimate(joint, same, draws, rng, progressbar, rival=found.variance)
            if (better := found.take_better(other)).any():
                names = named(quantities.layouts, better)
                notes.append(f"The joint model's bound is the larger for {names}, and is given.")
    variance, mcse = (layout.to_dataset(quantities.layouts, x) for x in found[:2])
    notes = [*how, *_notes(quantities, found), *notes]
    return Bound("Bayesian Cramér-Rao bound", variance, mcse, tuple(notes))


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
    plan, sums = (
        _pilot(field, draws if rival is None else min(draws or 1000, 1000), rng),
        _Sums(source, quantities),
    )
    work = (field.width + source.overhead) * (field.solves + 2)
    wanted = whole_batches(draws or np.clip(_LEAST_WORK / work, 1000, _PLENTY))
    most = whole_batches(draws or np.clip(_MOST_WORK / work, 2000, 500_000))
    while True:
        n = wanted - sums.draws
        with progress("Prior draws", n, progressbar and bool(n * work > _LONG_WORK)) as advance:
            for values, batch in _run(field, n, rng, bool(np.isfinite(plan.cap).any())):
                sums.add(batch, quantities(values), plan)
                advance(batch.terms.slope.shape[1])
        variance, mcse, failed = sums.result(plan)
        needed = wanted * (np.nan_to_num(mcse / variance) / TOLERANCE) ** 2
        needed *= rival is None or variance > rival
        needed = needed[(needed < 4 * most) | (wanted < 4 * _PLENTY)].max(initial=0)
        if needed <= wanted or wanted >= most:
            break
        wanted = min(whole_batches(np.clip(1.15 * needed, 1.3 * wanted, 5 * wanted)), most)
    require_seen(source, sums.largest)
    damped = plan.heavy & plan.weighted & ~failed
    return _Estimate(variance, mcse, damped, failed | ~quantities.smooth, sums.draws)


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
    known: np.ndarray  # coordinates whose entry of J has no reliable mean
    unit: np.ndarray  # the size of c·∇ψ
    centre: np.ndarray  # of ψ's prior
    spread: np.ndarray


def _trial(
    field: Field, n: int, rng: np.random.Generator
) -> tuple["_Sums", Terms, np.ndarray, np.ndarray]:
    """Return the textbook bound's sums, and for each draw the terms, ψ and J's diagonal."""
    source, quantities = field.source, field.quantities
    sums, kept, own = _Sums(source, quantities), [], diagonal(source)
    for values, (terms, information, gradient) in _run(field, n, rng, bends=True):
        sums.add_textbook(information, gradient)
        information = np.broadcast_to(information[own], (source.size, terms.slope.shape[1]))
        kept.append((*terms, quantities(values), information))
    *parts, psi, information = (np.concatenate(x, axis=-1) for x in zip(*kept, strict=True))
    terms = Terms(*parts)
    if (bad := ~np.isfinite(terms.square.sum(axis=1) + terms.slope.sum(axis=1))).any():
        raise _overflow(source, quantities, bad)
    return sums, terms, psi, information


def _pilot(field: Field, draws: int | None, rng: np.random.Generator) -> _Plan:
    source, quantities, own = field.source, field.quantities, diagonal(field.source)
    room = np.clip(2e6 / max(quantities.size, source.size), 100, draws or _PLENTY)
    job = f"A pilot run for {quantities.size:,} elements"
    require_memory(16 * room * (10 * quantities.size + source.size), job, _FEWER)
    n, quick = whole_batches(min(room, 1000)), field.solves
    sums, terms, psi, information = _trial(field, n, rng)
    cap, heavy = tuning.caps(terms)
    field.split(careful=True)
    field.split(tuning.probes_cost(terms.damped(cap)) > (field.solves + 2) / (quick + 2))
    # A long run repays a longer pilot, which sees more of the tails.
    needed = np.nan_to_num(tuning.bound_and_noise(terms.damped(cap))[1]).max() / TOLERANCE**2
    longer = whole_batches(np.clip(needed / 6, n, room))
    if field.solves > quick or longer > 2 * n:
        sums, terms, psi, information = _trial(field, longer, rng)
        cap, heavy = tuning.caps(terms)
    terms = terms.damped(cap)
    unit, weighted = terms.slope.mean(axis=1), tuning.bound_and_noise(terms)[0]

    known = tails.pareto_shape(information) > 0.7
    known |= diverging(source, source.information, source.varying, len(source.keys), 15)[own] != ""
    textbook = sums.textbook(known).value(quantities, sums.gradient)
    # The textbook bound's error is not to be trusted where ∇ψ has a heavy tail.
    steep = diverging(source, quantities.gradient, quantities.movers, len(quantities.rows), 15)
    textbook[quantities.rows[steep != ""]] = 0
    textbook[
        (tails.pareto_shape(abs(psi - np.median(psi, axis=1)[:, None])) > tuning.HEAVY) & heavy
    ] = 0
    return _Plan(
        quantities.smooth & ((weighted > textbook) | (weighted < 0)),
        cap,
        heavy,
        known,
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
            textbook = self.textbook(plan.known)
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
