"""The estimators that a study can run. To add one, write its function and list it in BUILT_IN."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from pymc_ig.core.calls import building
from pymc_ig.core.errors import NotDefinedError, listing, unknown_name
from pymc_ig.core.memory import require_memory
from pymc_ig.estimation.step_rules import Alternating, Natural, Rule
from pymc_ig.model.cache import per_reading
from pymc_ig.model.density.refit import Refit, refit
from pymc_ig.model.experiment import Arrays, DataView, Experiment
from pymc_ig.model.inputs.points import left_out
from pymc_ig.model.reading import Reading
from pymc_ig.model.sampling.nuts import Settings, sampler
from pymc_ig.model.sampling.start import initial_values
from pymc_ig.numerics.integration.chain_diagnostics import split_rhat
from pymc_ig.numerics.integration.gaussian import DENSE
from pymc_ig.numerics.optimize.lbfgs import maximise
from pymc_ig.studies.estimators.bayes import Searches, projected_draws, weighted_draws
from pymc_ig.studies.estimators.likelihood import LikelihoodFit, likelihood_fit
from pymc_ig.studies.serialise import Parcel

Function = Callable[..., Any]
Choice = str | Function | Sequence[str | Function] | Mapping[str, str | Function]
Seeds = Callable[[int], np.random.Generator]  # a generator for each row of the data

BLOCK = 250  # data sets that are fitted together, at most
_PILOT, _SEARCHES = 4, 4


class Fit(NamedTuple):
    """The estimates from one data set, or None. `trouble` says why they are absent or doubtful.

    An estimator that has several ways names its `method`.
    """

    values: Any
    trouble: str = ""
    method: str = ""


@dataclass(frozen=True)
class EstimationProblem:
    """What a built-in estimator may know. The true values are not among it.

    Unless trial data sets looked `unimodal`, NUTS's chains are checked for modes that they missed.
    """

    reading: Parcel[Reading]
    names: tuple[str, ...]
    known: tuple[str, ...]
    latents: tuple[str, ...]
    initial: Arrays
    settings: Settings
    unimodal: bool = False

    def density(self, jacobian: bool) -> Refit:
        with building():
            return refit(self.reading.open(), self.names, self.known, jacobian)

    def likelihood(self) -> LikelihoodFit:
        with building():
            return likelihood_fit(self.reading.open(), self.names, self.known, self.latents)


def posterior_mean(problem: EstimationProblem, data: Arrays, seeds: Seeds) -> list[Fit]:
    """Weigh draws around the mode, and where that fails its tests, run NUTS."""
    density, fits = problem.density(jacobian=True), list[Fit]()
    generators = list(map(seeds, range(_rows(data))))
    for i, searches in enumerate(_searches(problem, data, generators)):
        one, rng = {name: x[i] for name, x in data.items()}, generators[i]
        if found := weighted_draws(density, one, searches, rng):
            fits.append(Fit(density.means(found.u, one, found.weights), method=_WEIGHTED))
        else:
            fits.append(_by_nuts(problem, one, seeds(i)))
    return fits


def _searches(
    problem: EstimationProblem, data: Arrays, generators: Sequence[np.random.Generator]
) -> list[Searches]:
    """Climb from scattered starts, for each data set."""
    density = problem.density(jacobian=True)
    centre = density.start(problem.initial)
    # Opposite starts fall to either side of a symmetry.
    moves = np.array([rng.uniform(-1, 1, (_SEARCHES // 2, len(centre))) for rng in generators])
    moves = np.hstack([moves, -moves]).reshape(-1, len(centre))
    repeated = {name: np.repeat(x, _SEARCHES, axis=0) for name, x in data.items()}
    for _ in range(3):
        if not (outside := np.isinf(density.heights(centre + moves, repeated))).any():
            break
        moves[outside] /= 10
    found = _modes(density, centre + moves, repeated, rounds=3)
    return list(map(Searches, *(np.split(x, len(generators)) for x in found)))


def _piloted(
    problem: EstimationProblem, experiment: Experiment, weigh: bool
) -> tuple[EstimationProblem, "BuiltIn"]:
    """Choose from a few data sets: importance sampling, if all but one pass its tests, or NUTS."""
    density, rng = problem.density(jacobian=True), np.random.default_rng(0)
    try:
        values, drawn = experiment.draw(_PILOT, rng)
    except NotDefinedError:
        return problem, BUILT_IN["nuts"]
    data = {v.name: values[v.name][drawn] for v in density.given}
    pilot = _searches(problem, data, [rng] * int(drawn.sum()))
    failures = (
        i
        for i, searches in enumerate(pilot)
        if not weighted_draws(density, {name: x[i] for name, x in data.items()}, searches, rng)
    )
    if weigh and density.size <= DENSE and len(list(islice(failures, 2))) < 2:
        return problem, BUILT_IN["posterior_mean"]
    return replace(problem, unimodal=not any(s.differ for s in pilot)), BUILT_IN["nuts"]


def _rows(data: Arrays) -> int:
    return len(next(iter(data.values())))


def nuts_mean(problem: EstimationProblem, data: Arrays, seeds: Seeds) -> list[Fit]:
    """Average NUTS draws, from chains that start near the model's initial point."""
    return [_by_nuts(problem, {name: x[0] for name, x in data.items()}, seeds(0))]


def _by_nuts(problem: EstimationProblem, data: Arrays, rng: np.random.Generator) -> Fit:
    density, settings = problem.density(jacobian=True), problem.settings
    with building():
        sample = sampler(problem.reading.open(), density, settings.nuts_sampler)
    starts = _starts(density, density.start(problem.initial), data, rng)
    if not len(starts):
        return Fit(None, _NO_START, "NUTS")
    draws, divergences = sample(data, starts, settings, rng)
    trouble = ""
    if not np.all(split_rhat(draws.transpose(2, 0, 1)) <= 1.05):
        trouble = "R-hat is above 1.05"
    elif divergences > 0.01 * settings.chains * settings.draws:
        trouble = "more than 1% of the draws diverged"
    elif not problem.unimodal and _misses_a_mode(problem, data, draws, starts):
        trouble = "the posterior has a mode that the chains missed"
    return Fit(density.means(draws.reshape(-1, density.size), data), trouble, "NUTS")


def _misses_a_mode(
    problem: EstimationProblem, data: Arrays, draws: np.ndarray, starts: np.ndarray
) -> bool:
    """Say whether some start leads to a mode beyond the draws, about as high as the chains' own."""
    density = problem.density(jacobian=True)
    points = np.vstack([draws[0, -1], starts, 2 * density.start(problem.initial) - starts])
    repeated = {name: np.repeat(x[None], len(points), axis=0) for name, x in data.items()}
    u, heights, converged = _modes(density, points, repeated, rounds=3)
    beyond = ((u < draws.min(axis=(0, 1))) | (u > draws.max(axis=(0, 1)))).any(axis=1)
    apart = (abs(u - u[0]) > draws.std(axis=(0, 1))).any(axis=1)
    return bool(converged[0] and (converged & beyond & apart & (heights > heights[0] - 7)).any())


_WEIGHTED = "importance sampling"
_NO_START = "the data have zero density at the model's initial point; set initval"


def _starts(
    density: Refit, centre: np.ndarray, data: Arrays, rng: np.random.Generator
) -> np.ndarray:
    """Return jittered points that the data allow, with less or more jitter if need be."""
    for spread in (1, 0.1, 1e-3, 1e-6, 0, 3, 10):
        points = centre + spread * rng.uniform(-1, 1, (8, len(centre)))
        logp, gradient = density(points, data)
        if (possible := np.isfinite(logp) & np.isfinite(gradient).all(axis=1)).any():
            break
    return points[possible]


def _modes(density: Refit, start: np.ndarray, data: Arrays, **options: int) -> tuple:
    """Climb from each start, given its own row of the data."""

    def on_rows(function: Callable) -> Callable:
        return lambda u, which: function(u, {name: x[which] for name, x in data.items()})

    # On a log scale, one long step can land where the gradient has vanished.
    longest = np.where(density.bounded, 2.0, np.inf)
    return maximise(on_rows(density), on_rows(density.curvature), start, longest, **options)


def posterior_mode(problem: EstimationProblem, data: Arrays, seeds: Seeds) -> list[Fit]:
    """Maximise the posterior density of the user's variables, without a Jacobian."""
    density = problem.density(jacobian=False)
    n, centre = _rows(data), density.start(problem.initial)
    # A little jitter breaks the symmetry of a mixture, unless it is large in the model's units.
    start = np.tile(centre, (n, 1))
    jittered = start + 0.01 * np.array([seeds(i).uniform(-1, 1, len(centre)) for i in range(n)])
    with np.errstate(invalid="ignore"):
        plain, moved = density.heights(start, data), density.heights(jittered, data)
        start = np.where((moved < plain - 10 - 0.1 * abs(plain))[:, None], start, jittered)
    for i in np.flatnonzero(~np.isfinite(plain)).tolist():
        allowed = _starts(density, centre, {name: x[i] for name, x in data.items()}, seeds(i))
        start[i] = allowed[0] if len(allowed) else centre
    u, logp, converged = _modes(density, start, data)
    found = density.quantities(u, data)
    stalled = "the mode is at a kink or an edge, or there is none, as in a centred hierarchy"
    return [
        Fit({name: x[i] for name, x in found.items()}, "" if converged[i] else stalled)
        if np.isfinite(logp[i])
        else Fit(None, _NO_START)
        for i in range(n)
    ]


def projected_mean(
    projection: str, problem: EstimationProblem, data: Arrays, seeds: Seeds
) -> list[Fit]:
    """Average draws of the Gaussian e- or m-projection."""
    density, rng = problem.density(jacobian=True), seeds(0)
    data = {name: x[0] for name, x in data.items()}
    starts = _starts(density, density.start(problem.initial), data, rng)
    if not len(starts):
        return [Fit(None, _NO_START)]
    draws, trouble = projected_draws(density, data, starts[0], projection, rng)
    return [Fit(None if draws is None else density.means(draws, data), trouble)]


def maximum_likelihood(
    rule: Callable[[], Rule], problem: EstimationProblem, data: Arrays, seeds: Seeds
) -> list[Fit]:
    """Maximise the likelihood, with the latents integrated out."""
    one = {name: x[0] for name, x in data.items()}
    with building():  # its graphs are built as they are needed
        return [Fit(*problem.likelihood()(rule, problem.initial, one, seeds(0)))]


def _require_room(problem: EstimationProblem) -> None:
    size, settings = problem.density(jacobian=True).size, problem.settings
    require_memory(
        32 * size * settings.chains * (settings.tune + settings.draws),
        f"Holding the NUTS draws of {size:,} elements",
        "Lower draws in sample_kwargs, or use estimator='map'.",
    )


def _require_latents(problem: EstimationProblem) -> None:
    if not problem.latents:
        raise NotDefinedError(
            "em needs latents. Give the parameters in at= and leave the latents out, or use 'mle'."
        )
    problem.likelihood()


def _latents(experiment: Experiment) -> tuple[str, ...]:
    """Name the variables that at= leaves random; if it fixes no parameter, the discrete ones."""
    reading, some = experiment.reading, any(v.continuous for v in experiment.fixed)
    random = [v for v in reading.free if v not in experiment.fixed and v not in left_out(reading)]
    return tuple(v.name for v in random if some or not v.continuous)


_MARGINAL = "; latents are integrated out, and estimated by their conditional means"


class BuiltIn(NamedTuple):
    """`fit` takes data with a leading axis: up to `together` data sets.

    `check` refuses a model that it cannot fit.
    """

    fit: Callable[[EstimationProblem, Arrays, Seeds], list[Fit]]
    together: int
    check: Callable[[EstimationProblem], Any]
    note: str


_BY_NUTS = "the mean of {0.chains} × {0.draws} NUTS draws by {0.nuts_sampler}"
_NOISE = "; its own Monte Carlo error is part of the MSE"

BUILT_IN = {
    "posterior_mean": BuiltIn(
        posterior_mean,
        together=8,
        check=_require_room,
        note="the mean of an importance sample worth at least 1,000 draws, or where that fails its "
        f"tests, {_BY_NUTS}{_NOISE}",
    ),
    "nuts": BuiltIn(nuts_mean, together=1, check=_require_room, note=_BY_NUTS + _NOISE),
    "map": BuiltIn(
        posterior_mode,
        together=BLOCK,
        check=partial(EstimationProblem.density, jacobian=False),
        note="the joint mode of the posterior density on the user's scale, as in pm.find_MAP",
    ),
    "mle": BuiltIn(
        partial(maximum_likelihood, Natural),
        together=1,
        check=EstimationProblem.likelihood,
        note="maximum likelihood by natural gradient" + _MARGINAL,
    ),
    "em": BuiltIn(
        partial(maximum_likelihood, partial(Alternating, exact=True, accelerate=True)),
        together=1,
        check=_require_latents,
        note="maximum likelihood by em" + _MARGINAL,
    ),
    **{
        f"{kind}_projection": BuiltIn(
            partial(projected_mean, kind),
            together=1,
            check=partial(EstimationProblem.density, jacobian=True),
            note=f"the mean of 1,000 draws of the Gaussian {kind}-projection, an approximation",
        )
        for kind in "em"
    },
}


class Estimator(NamedTuple):
    """An estimator that is ready to travel. A built-in one has a `note` that describes it."""

    fit: Parcel[Callable[[Arrays, Seeds], list[Fit]]]
    together: int = 1
    note: str = ""


def name_estimators(choice: Choice) -> dict[str, str | Function]:
    """Check the argument `estimator=`, and give each estimator its label."""
    if isinstance(choice, Mapping):
        pairs = [(str(label), one) for label, one in choice.items()]
    else:
        several: Sequence[Any] = choice if isinstance(choice, list | tuple) else [choice]
        pairs = [(_label(one), one) for one in several]
    if not pairs:
        raise ValueError(f"estimator= is empty. Give a function, or one of {listing(BUILT_IN)}.")
    for _, one in pairs:
        if isinstance(one, str) and one not in BUILT_IN:
            raise unknown_name(
                one.lower() if one.lower() in BUILT_IN else one, BUILT_IN, "estimator="
            )
        if not (isinstance(one, str) or callable(one)):
            raise TypeError(f"An estimator is a name or a function, not {type(one).__name__}.")
    if len(dict(pairs)) < len(pairs):
        raise ValueError("Two estimators have the same name. Pass a dict, {name: estimator}.")
    return dict(pairs)


def _label(one: Any) -> str:
    name = one if isinstance(one, str) else getattr(one, "__name__", "<lambda>")
    return "function" if name == "<lambda>" else name


def prepare(
    chosen: Mapping[str, str | Function],
    model: Any,
    experiment: Experiment,
    names: Sequence[str],
    settings: Settings,
) -> dict[str, Estimator]:
    """Bind the estimators to the model, and refuse a model that one of them cannot fit."""
    reading, estimators = experiment.reading, {}
    if any(isinstance(one, str) for one in chosen.values()):
        known = tuple(v.name for v in experiment.known)
        latents, initial = _latents(experiment), initial_values(model, reading)
        problem = EstimationProblem(
            _parcel(reading), tuple(names), known, latents, initial, settings
        )
    for label, one in chosen.items():
        if isinstance(one, str):
            own, entry = problem, BUILT_IN[one]
            entry.check(problem)
            if one in ("posterior_mean", "nuts"):
                own, entry = _piloted(problem, experiment, one != "nuts" and not settings.asked)
            fit = Parcel[Any](partial(entry.fit, own))
            estimators[label] = Estimator(fit, entry.together, entry.note.format(settings))
        else:
            call = partial(_call, one, DataView(reading), _takes_rng(one))
            estimators[label] = Estimator(Parcel[Any](call))
    return estimators


@per_reading
def _parcel(reading: Reading) -> Parcel[Reading]:
    return Parcel(reading)


def _takes_rng(function: Function) -> bool:
    try:
        return "rng" in inspect.signature(function).parameters
    except ValueError:  # some built-in functions have no signature
        return False


def _call(function: Function, view: DataView, rng: bool, data: Arrays, seeds: Seeds) -> list[Fit]:
    one = view({name: x[0] for name, x in data.items()})
    values = function(one, rng=seeds(0)) if rng else function(one)
    # The function may write into the same array next time.
    return [Fit(None, "it returned None") if values is None else Fit(copy.deepcopy(values))]
