"""The estimators that a study can run. To add one, write its function and list it in BUILT_IN."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from pymc_ig.core.errors import listing, unknown_name
from pymc_ig.estimation.step_rules import Alternating, Natural
from pymc_ig.model.cache import per_reading
from pymc_ig.model.experiment import Experiment
from pymc_ig.model.inputs.data import DataView
from pymc_ig.model.inputs.points import left_out
from pymc_ig.model.reading import Arrays, Reading
from pymc_ig.model.sampling.nuts import Settings
from pymc_ig.model.sampling.start import initial_values
from pymc_ig.studies.estimators.bayes import (
    nuts_mean,
    pilot,
    posterior_mean,
    projected_mean,
    require_room,
)
from pymc_ig.studies.estimators.likelihood import (
    likelihood_fit,
    maximum_likelihood,
    require_latents,
)
from pymc_ig.studies.estimators.mode import posterior_mode
from pymc_ig.studies.estimators.problem import (
    EstimationProblem,
    Fit,
    Seeds,
    data_set,
)
from pymc_ig.studies.serialise import Parcel

Function = Callable[..., Any]
Choice = str | Function | Sequence[str | Function] | Mapping[str, str | Function]

BLOCK = 250  # data sets that are fitted together, at most


class BuiltIn(NamedTuple):
    """An estimator that is chosen by name.

    `fit` takes data with a leading axis: up to `together` data sets. `check` refuses a model that
    it cannot fit. If it `needs_pilot`, a few data sets are tried first, and NUTS may take over.
    """

    fit: Callable[[EstimationProblem, Arrays, Seeds], list[Fit]]
    together: int
    check: Callable[[EstimationProblem], Any]
    note: str
    needs_pilot: bool = False


_BY_NUTS = "the mean of {0.chains} × {0.draws} NUTS draws by {0.nuts_sampler}"
_MARGINAL = "; latents are integrated out, and estimated by their conditional means"
_NOISE = "; its own Monte Carlo error is part of the MSE"

BUILT_IN = {
    "posterior_mean": BuiltIn(
        posterior_mean,
        together=8,
        check=require_room,
        note="the mean of an importance sample worth at least 1,000 draws, or where that fails its "
        f"tests, {_BY_NUTS}{_NOISE}",
        needs_pilot=True,
    ),
    "nuts": BuiltIn(
        nuts_mean, together=1, check=require_room, note=_BY_NUTS + _NOISE, needs_pilot=True
    ),
    "map": BuiltIn(
        posterior_mode,
        together=BLOCK,
        check=partial(EstimationProblem.density, jacobian=False),
        note="the joint mode of the posterior density on the user's scale, as in pm.find_MAP",
    ),
    "mle": BuiltIn(
        partial(maximum_likelihood, Natural),
        together=1,
        check=likelihood_fit,
        note="maximum likelihood by natural gradient" + _MARGINAL,
    ),
    "em": BuiltIn(
        partial(maximum_likelihood, partial(Alternating, exact=True, accelerate=True)),
        together=1,
        check=require_latents,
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
    """An estimator that can be sent to another process. A `note` describes a built-in one."""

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
            if entry.needs_pilot:
                nuts = BUILT_IN["nuts"]
                own, weighs = pilot(problem, experiment, entry is not nuts and not settings.asked)
                entry = entry if weighs else nuts
            fit = Parcel[Any](partial(entry.fit, own))
            estimators[label] = Estimator(fit, entry.together, entry.note.format(settings))
        else:
            call = partial(_call, one, DataView(reading), _takes_rng(one))
            estimators[label] = Estimator(Parcel[Any](call))
    return estimators


def _latents(experiment: Experiment) -> tuple[str, ...]:
    """Name the variables that at= leaves random; if it fixes no parameter, the discrete ones."""
    reading, some = experiment.reading, any(v.continuous for v in experiment.fixed)
    random = [v for v in reading.free if v not in experiment.fixed and v not in left_out(reading)]
    return tuple(v.name for v in random if some or not v.continuous)


@per_reading
def _parcel(reading: Reading) -> Parcel[Reading]:
    return Parcel(reading)


def _takes_rng(function: Function) -> bool:
    try:
        return "rng" in inspect.signature(function).parameters
    except ValueError:  # some built-in functions have no signature
        return False


def _call(function: Function, view: DataView, rng: bool, data: Arrays, seeds: Seeds) -> list[Fit]:
    """Run the user's own estimator on one data set."""
    one = view(data_set(data, 0))
    values = function(one, rng=seeds(0)) if rng else function(one)
    # The function may write into the same array next time.
    return [Fit(None, "it returned None") if values is None else Fit(copy.deepcopy(values))]
