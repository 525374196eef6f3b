"""`sweep`: bounds and studies across sample size, noise level or design."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

import xarray as xr

from pymc_ig.core.calls import building, interruptible, public
from pymc_ig.core.memory import require_memory
from pymc_ig.core.progress import progress, stage
from pymc_ig.information.fisher import Seed
from pymc_ig.model.cache import read
from pymc_ig.model.experiment import read_fixed
from pymc_ig.model.inputs.points import At
from pymc_ig.model.potentials import Roles
from pymc_ig.studies.assessment import AssessedStudy
from pymc_ig.studies.bound import CONDITIONS, matching_bound
from pymc_ig.studies.estimators.registry import Choice
from pymc_ig.studies.grid import Grid, Truth, describe, join, points, read_grid, realise
from pymc_ig.studies.plan import StudyPlan, warn_of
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
                    model_here, truth = realise(model, at, setting)
                if plan.chosen:
                    study = plan.run(model_here, truth)
                else:
                    study = bound_only(model_here, truth, plan.names, potentials, draws, plan.seed)
            except KeyboardInterrupt:
                if not results:
                    raise
                break
            except Exception as error:
                error.add_note(f"This happened at {describe(point)}.")
                raise
            results.append((point, study))
            if len(results) == 1:
                _require_room(study, len(todo))
            advance(1)
            if study.attrs.get("interrupted"):
                break
    stopped = len(results) < len(todo) or bool(results[-1][1].attrs.get("interrupted"))
    alarms = [f"Interrupted after {len(results)} of {len(todo)} settings."] if stopped else []
    warn_of(alarms + _by_setting(results, lambda study: study.warnings))
    return joined_tree(results, alarms, **plan.attrs, interrupted=int(stopped))


def _require_room(study: AssessedStudy, settings: int) -> None:
    """Refuse a sweep whose results, each as large as this one, could not be kept and joined."""
    size = sum(data.nbytes for data in study.groups.values())
    job = f"A sweep over {settings:,} settings"
    require_memory(3 * size * settings, job, "Use fewer settings, replicates or var_names.")


@public("Bound")
def bound_only(
    model: Any,
    at: At | None,
    names: Sequence[str] | None,
    potentials: Roles | None,
    draws: int | None,
    seed: int,
) -> AssessedStudy:
    """Return a study with no estimator, which holds the bound alone."""
    _, kind = read_fixed(read(model), at)
    bound = matching_bound(model, at, kind, names, potentials, draws, seed)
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


def joined_tree(results: Results, notes: list[str], **attrs: Any) -> xr.DataTree:
    """Return the studies as one DataTree, with a leading dim for each setting."""
    taken = {n for _, s in results for data in s.groups.values() for n in (*data, *data.dims)}
    dims: list[str] = []
    for key in results[0][0]:
        dims.append(free_name(key, {*taken, *dims}))
    groups = join([(list(point.values()), study.groups) for point, study in results], dims)
    kinds = {study.attrs["bound_kind"] for _, study in results}
    attrs = {key: x for key, x in results[0][1].attrs.items() if key != "interrupted"} | attrs
    attrs |= {"swept": "\n".join(dims), "bound_kind": " and ".join(sorted(kinds))}
    return write_tree(groups, notes + _by_setting(results, lambda study: study.notes), **attrs)
