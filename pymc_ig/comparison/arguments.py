"""The arguments of a comparison, checked and sorted by model."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import xarray as xr

from pymc_ig.approximation.fit import fit
from pymc_ig.comparison.scorecard import CRITERIA
from pymc_ig.core.errors import silenced, unknown_name
from pymc_ig.core.layout import listed
from pymc_ig.model.inputs.arguments import as_fit
from pymc_ig.model.potentials import Roles, as_roles, check_roles, marked_priors
from pymc_ig.model.reading import Reading
from pymc_ig.model.reduced import reduced


def read_entries(models: Any) -> dict[Any, tuple[Any, xr.DataTree | None]]:
    """Return each name's model, and its draws if it has any."""
    if not isinstance(models, Mapping) or isinstance(models, xr.DataTree) or not models:
        raise TypeError("Expected a dict that maps names to (model, idata), or to models.")
    entries = {}
    for name, entry in models.items():
        entry = tuple(entry) if isinstance(entry, tuple | list) else (entry, None)
        if len(entry) != 2 or entry[0] is None or isinstance(entry[0], xr.DataTree):
            raise TypeError(f"{name!r} needs its model: pass (model, idata), or a model alone.")
        entries[name] = entry[0], as_fit(entry[1])
    return entries


def read_criteria(criteria: Any) -> list[str]:
    """Return the names in `criteria=`."""
    wanted = listed(criteria, "criteria=") or list(CRITERIA)
    for name in wanted:
        if name not in list(CRITERIA):
            raise unknown_name(name, CRITERIA, "criteria=")
    return wanted


def read_count(draws: Any) -> int | None:
    """Return `draws=`."""
    if draws is not None and (not isinstance(draws, Integral) or int(draws) < 100):
        raise ValueError(f"draws= must be a whole number of at least 100, not {draws!r}.")
    return None if draws is None else int(draws)


def _by_model(given: Mapping[Any, Any], readings: Mapping[Any, Reading], where: str) -> dict:
    for name in given.keys() - readings.keys():
        raise unknown_name(name, map(str, readings), where)
    return {name: given.get(name) for name in readings}


def read_latents(marginalize: Any, readings: Mapping[Any, Reading]) -> dict[Any, list[str]]:
    """Return `marginalize=` by model."""
    if isinstance(marginalize, Mapping):
        given = _by_model(marginalize, readings, "marginalize=")
        latents = {k: listed(names, "marginalize=") for k, names in given.items()}
    else:
        wanted = listed(marginalize, "marginalize=")
        free = {k: [v.name for v in r.free] for k, r in readings.items()}
        latents = {k: [name for name in wanted if name in free[k]] for k in readings}
        for name in set(wanted).difference(*latents.values()):
            for reading in readings.values():
                if name in reading.deterministics:
                    reduced(reading, name)  # which says what to name instead
            raise unknown_name(name, sorted(set().union(*free.values())), "marginalize=")
    for name, reading in readings.items():
        if latents[name]:
            reduced(reading, latents[name])  # refuses what cannot be integrated out
    return latents


def read_roles(potentials: Any, readings: Mapping[Any, Reading]) -> dict[Any, Roles]:
    """Return `potentials=` by model."""
    unmarked = {k: r.potentials.keys() - marked_priors(r) for k, r in readings.items()}
    given = as_roles(potentials, set().union(*unmarked.values()))
    if any(isinstance(x, Mapping) for x in given.values()):
        by_model = _by_model(given, readings, "potentials=")
        roles: dict[Any, Roles] = {k: as_roles(x, unmarked[k]) for k, x in by_model.items()}
    else:
        roles = {k: {n: given[n] for n in r.potentials if n in given} for k, r in readings.items()}
        for name in set(given).difference(*roles.values()):
            raise unknown_name(
                name, (n for r in readings.values() for n in r.potentials), "potentials="
            )
    for name, reading in readings.items():
        check_roles(reading, roles[name])
    return roles


def fitted(model: Any, reading: Reading, draws: int | None, rng: Any) -> xr.DataTree:
    """Fit a model that came without draws."""
    size = sum(v.layout.size for v in reading.free)
    with silenced():  # the table says whether the fit is poor
        return fit(
            model,
            draws=draws or (2000 if size < 1000 else 1000),
            var_names=[v.name for v in reading.free],
            random_seed=rng,
            backend=reading.backend,
        )
