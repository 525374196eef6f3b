"""Bounds and studies across sample size, noise level or design."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_ig.core.calls import building, interruptible, public
from pymc_ig.core.errors import NotDefinedError, unknown_name
from pymc_ig.core.layout import Layout
from pymc_ig.core.memory import require_memory
from pymc_ig.core.progress import count_iteration, progress, stage
from pymc_ig.information.fisher import Seed
from pymc_ig.model.cache import read
from pymc_ig.model.experiment import read_fixed
from pymc_ig.model.inputs.arguments import by_name, known_names
from pymc_ig.model.inputs.points import At
from pymc_ig.model.potentials import Roles
from pymc_ig.model.reading import Reading
from pymc_ig.studies import size_search
from pymc_ig.studies.assessment import AssessedStudy
from pymc_ig.studies.bound import CONDITIONS, right_bound
from pymc_ig.studies.estimators.registry import Choice
from pymc_ig.studies.grid import Grid, Truth, built, describe, join, points, read_grid, realise
from pymc_ig.studies.steps import StudyPlan, fixed_seed, warn_of
from pymc_ig.studies.storage import free_name, write_tree

Results = list[tuple[dict[str, Any], AssessedStudy]]


def sweep(
    model: Any = None,
    over: Grid | None = None,
    *,
    estimator: Choice | None = None,
    at: Truth = None,
    replicates: int = 200,
    executor: Executor | None = None,
    var_names: str | Sequence[str] | None = None,
    sample_kwargs: Mapping[str, Any] | None = None,
    potentials: Roles | None = None,
    draws: int | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Compute the bound, and with an estimator run `mse_study`, at each point of a grid.

    All points share one seed. An interrupt returns those finished so far. The arguments that are
    not described here are those of `mse_study`.

    Parameters
    ----------
    model
        A model, or a function that takes settings as keywords and returns one.
    over
        The settings to vary, such as ``{"n": [10, 100]}``; several give every combination. Each
        goes to `model` and `at` if they are functions that take it. Otherwise it names a pm.Data,
        which is replaced in a copy of the model, or a free variable, whose true value it gives.
        Values that are not numbers or strings come in a dict, by label.
    estimator
        By default none: only the bounds are computed.
    at
        True values, or a function that takes settings as keywords and returns them.

    Returns
    -------
    DataTree
        The groups of `mse_study`, with a leading dim for each setting. A setting that shares its
        name with a variable or a dim of the model gets a trailing underscore.
    """
    grid = read_grid(over or {})
    plan = StudyPlan(
        estimator, replicates, executor, var_names, sample_kwargs, potentials, draws, random_seed
    )
    results: Results = []
    todo = points(grid)
    with progress("Sweep", progressbar), stage("Settings", len(todo)) as advance:
        for point in todo:
            try:
                setting = {k: grid[k][label] for k, label in point.items()}
                with building(), interruptible():
                    one, truth = realise(model, at, setting)
                if plan.chosen:
                    study = plan.run(one, truth)
                else:
                    study = _bound_only(one, truth, plan.names, potentials, draws, plan.seed)
            except KeyboardInterrupt:
                if not results:
                    raise
                break
            except Exception as error:
                error.add_note(f"This happened at {describe(point)}.")
                raise
            results.append((point, study))
            _require_room(study, len(todo), len(results))
            advance(1)
            if study.attrs.get("interrupted"):
                break
    stopped = len(results) < len(todo) or bool(results[-1][1].attrs.get("interrupted"))
    alarms = [f"Interrupted after {len(results)} of {len(todo)} settings."] * stopped
    warn_of(alarms + _by_setting(results, lambda study: study.warnings))
    return _tree(results, alarms, **plan.attrs, interrupted=int(stopped))


def _require_room(study: AssessedStudy, settings: int, done: int) -> None:
    """Refuse, after the first setting, a sweep whose results could not be held and joined."""
    if done == 1:
        size = sum(data.nbytes for data in study.groups.values())
        job = f"A sweep over {settings:,} settings"
        require_memory(3 * size * settings, job, "Use fewer settings, replicates or var_names.")


@public("Bound")
def _bound_only(
    model: Any,
    at: At | None,
    names: Sequence[str] | None,
    potentials: Roles | None,
    draws: int | None,
    seed: int,
) -> AssessedStudy:
    _, kind = read_fixed(read(model), at)
    bound = right_bound(model, at, kind, names, potentials, draws, seed)
    settings = xr.Dataset({"bound_kind": kind})
    groups = {"bound": bound.variance, "bound_mcse": bound.mcse, "settings": settings}
    return AssessedStudy(groups, [CONDITIONS[kind], *bound.notes], [], {"bound_kind": kind})


def _by_setting(results: Results, notes: Callable[[AssessedStudy], list[str]]) -> list[str]:
    """Give each note once, with the settings it belongs to unless it belongs to all."""
    where = defaultdict(list)
    for point, study in results:
        for note in dict.fromkeys(notes(study)):
            where[note].append(describe(point))
    return [
        note if len(at) == len(results) else f"At {'; '.join(at)}: {note}"
        for note, at in where.items()
    ]


def _tree(results: Results, notes: list[str], **attrs: Any) -> xr.DataTree:
    taken = {n for _, s in results for data in s.groups.values() for n in (*data, *data.dims)}
    dims: list[str] = []
    for key in results[0][0]:
        dims.append(free_name(key, {*taken, *dims}))
    groups = join([(list(point.values()), study.groups) for point, study in results], dims)
    kinds = {study.attrs["bound_kind"] for _, study in results}
    attrs = {key: x for key, x in results[0][1].attrs.items() if key != "interrupted"} | attrs
    attrs |= {"swept": "\n".join(dims), "bound_kind": " and ".join(sorted(kinds))}
    return write_tree(groups, notes + _by_setting(results, lambda study: study.notes), **attrs)


@public("Finding the sample size")
def sample_size(
    model: Callable[[int], Any],
    *,
    sd: Mapping[str, float] | None = None,
    variance: Mapping[str, float] | None = None,
    at: At | Callable[[int], At | None] | None = None,
    n_range: tuple[int, int] = (1, 100_000),
    potentials: Roles | None = None,
    draws: int | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Find the least n at which the bounds of the named parameters reach their targets.

    A bound is a floor: fewer observations cannot do, and an estimator may need more.

    Parameters
    ----------
    model
        A function that takes n and returns a model. The bounds must fall as n grows, so a random
        design should be the first n rows of a fixed one.
    sd, variance
        Targets for the square root of the bound, in the parameter's own units, or for the bound
        itself. A key is a variable, a Deterministic or one element, such as "b[1]". Every element
        named must reach its target.
    at
        True values, or a function that takes n and returns them. They choose the bound, as in
        `mse_study`; by default it is the Bayesian one.
    n_range
        The least and the greatest n to consider.
    potentials, draws, random_seed, progressbar
        As in `mse_study`. Every n uses the same seed.

    Returns
    -------
    DataTree
        The root holds `n`, its Monte Carlo error `n_mcse`, and `reached`. If no n in the range
        will do, `n` is NaN and a warning says why. The groups are a sweep over the n tried.
    """
    if not callable(model) or hasattr(model, "free_RVs"):
        raise TypeError("sample_size needs a function that takes n and returns a model.")
    targets, seed = _targets(sd, variance), fixed_seed(random_seed)
    low, high = _checked_range(n_range)
    studies: dict[int, AssessedStudy] = {}
    worst: dict[int, str] = {}

    def evaluate(n: int) -> tuple[float, float]:
        try:
            one, truth = built(model(n)), at(n) if callable(at) else at
            names = {key: _variable(read(one), key) for key in targets}
            unique = list(dict.fromkeys(names.values()))
            studies[n] = _bound_only(one, truth, unique, potentials, draws, seed)
            worst[n], ratio, error = _furthest(studies[n], names, targets)
        except Exception as failure:
            failure.add_note(f"This happened at n = {n}. n_range= limits the n that are tried.")
            raise
        count_iteration()
        return ratio, error

    seen: size_search.Seen = {}
    size_search.search(evaluate, seen, low, high)
    _, n = size_search.bracket(seen)
    error = np.nan if n is None else size_search.error_of_n(seen, n)
    alarms = [] if n else [_unreached(seen, high, worst[high])]
    alarms += [
        "The bound does not fall steadily with n, so a smaller n may reach the target too. Is the "
        "design drawn anew for each n? Take the first n rows of one design."
    ] * size_search.rises(seen)
    warn_of(alarms)
    notes = [*alarms, *([_answer(n, error, worst[n], low)] if n else [])]
    tree = _tree([({"n": m}, studies[m]) for m in sorted(seen)], notes, random_seed=seed)
    tree["target"] = xr.DataTree(
        xr.Dataset({"variance": ("name", list(targets.values()))}, {"name": list(targets)})
    )
    answer = {"n": n or np.nan, "n_mcse": error, "reached": n is not None}
    tree.dataset = xr.Dataset(answer, attrs=tree.attrs)
    return tree


def _targets(sd: Any, variance: Any) -> dict[str, float]:
    """Return all targets as variances."""
    targets: dict[str, float] = {}
    for word, given, power in (("sd", sd, 2), ("variance", variance, 1)):
        given = dict(given) if isinstance(given, pd.Series) else given
        if given is not None and not isinstance(given, Mapping):
            raise TypeError(f"{word}= must be a dict from names to targets, as in {{'mu': 0.1}}.")
        for key, value in by_name(given or {}, f"{word}=").items():
            if not (isinstance(value, Real) and 0 < float(value) < np.inf):
                raise ValueError(f"{word}[{key!r}] must be a positive number; got {value!r}.")
            if key in targets:
                raise ValueError(f"{key!r} has a target in both sd= and variance=. Give one.")
            targets[key] = float(value) ** power
    if not targets:
        raise ValueError("Give a target: sd={'mu': 0.1}, or variance={'mu': 0.01}.")
    return targets


def _checked_range(n_range: Any) -> tuple[int, int]:
    pair = tuple(n_range) if np.ndim(n_range) == 1 else ()
    whole = all(isinstance(n, Integral) or float(n).is_integer() for n in pair)
    if not (len(pair) == 2 and whole and 1 <= pair[0] <= pair[1]):
        raise ValueError(f"n_range must be two integers, 1 ≤ least ≤ greatest; got {n_range!r}.")
    return int(pair[0]), int(pair[1])


def _variable(reading: Reading, key: str) -> str:
    """Return the variable that a name or an element's label belongs to."""
    known = known_names(reading)
    owners = [name for name in known if key == name or str(key).startswith(f"{name}[")]
    if not owners:
        raise unknown_name(key, known, "the targets")
    return max(owners, key=len)


def _furthest(
    study: AssessedStudy, names: Mapping[str, str], targets: Mapping[str, float]
) -> tuple[str, float, float]:
    """Return the element furthest from its target, its bound ÷ target, and that ratio's error."""
    found = []
    for key, name in names.items():
        bound, mcse = study.groups["bound"][name], study.groups["bound_mcse"][name]
        labels = Layout(name, {str(dim): bound.get_index(dim) for dim in bound.dims}).labels
        if key != name and key not in labels:
            raise unknown_name(key, labels, "the targets")
        values = bound.to_numpy().ravel()
        chosen = values if key == name else values[[labels.index(key)]]
        if not np.all(chosen > 0):
            raise NotDefinedError(
                f"The bound of {key!r} is zero or undefined, so it says nothing about n. "
                + " ".join(study.notes[1:])
            )
        i = int(np.argmax(values)) if key == name else labels.index(key)
        error = np.nan_to_num(mcse.to_numpy().ravel()[i])
        found.append((labels[i], float(values[i] / targets[key]), float(error / targets[key])))
    return max(found, key=lambda one: one[1])


def _answer(n: int, error: float, element: str, low: int) -> str:
    noise = f" ± {error:.2g} (Monte Carlo standard error)" * (error > 0)
    return (
        f"n = {n:,}{noise} is the least{' in n_range' * (n == low > 1)} at which the bounds reach "
        f"their targets, that of {element} last. An estimator may need more."
    )


def _unreached(seen: size_search.Seen, high: int, element: str) -> str:
    ratio, _ = seen[high]
    start = f"The target is not reached by n = {high:,}: the bound of {element} is"
    if np.isinf(ratio):
        return f"{start} infinite, since the data cannot see it. Change the model or the design."
    start += f" {ratio:.3g} times the target variance"
    earlier = max((n for n in seen if n <= high / 2), default=None)
    if earlier and np.log(seen[earlier][0] / ratio) < 0.1 * np.log(high / earlier):
        return f"{start}, and has levelled off. More of the same data will hardly help."
    return f"{start}. Raise n_range: at the rate 1/n it would take about n = {high * ratio:,.0f}."
