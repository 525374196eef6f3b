"""Turn `at=` into checked values of every variable."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from pytensor.graph.basic import Variable

from pymc_ig.core.errors import NotDefinedError, listing, unknown_name
from pymc_ig.core.matching import aligned
from pymc_ig.engine.batches import Values
from pymc_ig.engine.program import Program, evaluate
from pymc_ig.engine.queries import free_inputs
from pymc_ig.model.cache import per_reading
from pymc_ig.model.charts import project
from pymc_ig.model.distributions.transforms import constraint
from pymc_ig.model.inputs.arguments import as_point
from pymc_ig.model.inputs.draws import read_draws
from pymc_ig.model.reading import Reading, Var, stabilise
from pymc_ig.model.structure.dag import factors_using, sources

At = Mapping[str, Any] | xr.DataTree
_SAME_U = 1e-5  # two forms of one value agree this well, also in single precision
_ON_CONSTRAINT = 1e-6  # relative; lets a simplex or the like be given to six digits


def is_imputed(reading: Reading, v: Var) -> bool:
    """Say whether PyMC made this variable for the missing part of an observed one."""
    return v.name.endswith("_unobserved") and _observed_part(reading, v) is not None


def _observed_part(reading: Reading, imputed: Var) -> Any:
    name = imputed.name.removesuffix("unobserved") + "observed"
    return next((v for v in reading.observed if v.name == name), None)


@per_reading
def left_out(reading: Reading) -> list[Var]:
    """Return the imputed variables that nothing else depends on."""
    imputed = [v for v in reading.free if is_imputed(reading, v)]
    return [v for v in imputed if {*factors_using(reading, v)} <= {_observed_part(reading, v).name}]


def read_point(
    reading: Reading, at: At | None, partial: bool = False
) -> dict[Variable, np.ndarray]:
    """Return the values of the free variables at `at`, and the data.

    With `partial`, `at` is a dict of some of them, and only those are checked and returned.
    """
    at = as_point(at)
    if partial:
        return _read_part(reading, at)
    if isinstance(at, xr.DataTree):
        return mean_point(reading, read_draws(reading, at, same_data=False))
    if not isinstance(at, Mapping):
        names = listing(v.name for v in reading.free)
        raise TypeError(f"at= must be a fitted DataTree or a dict with values for {names}.")
    _check_names(reading, at)
    _check_complete(reading, at)
    point = dict(reading.data)
    given = [v for v in reading.free if v.name in at]
    for v in reading.free:
        point[v.x] = _value(v, at[v.name]) if v in given else _placeholder(reading, v)
    _check_support(reading, point, given)
    return point


def _read_part(reading: Reading, at: At | None) -> dict[Variable, np.ndarray]:
    if isinstance(at, xr.DataTree) or not isinstance(at, Mapping):
        raise TypeError(
            f"at= must be a dict with values for some of {listing(v.name for v in reading.free)}."
        )
    _check_names(reading, at)
    given = [v for v in reading.free if v.name in at]
    derived = [name for name in at if name in reading.deterministics]
    parents = sources(reading, [reading.quantity(name) for name in derived], reading.free)
    not_given = [v.name for v in parents if v not in given]
    if not_given:
        raise ValueError(
            f"at= cannot fix the Deterministic {listing(map(repr, derived))}. Fix the free "
            f"variables behind it instead: {listing(not_given)}."
        )
    point: dict[Variable, Any] = reading.data | {v.x: _value(v, at[v.name]) for v in given}
    _check_support(reading, point, given)
    return {v.x: point[v.x] for v in given}


def discrete_latents(reading: Reading) -> list[str]:
    """Return the discrete free variables, less imputed values on which nothing depends."""
    return [v.name for v in reading.free if not v.continuous and v not in left_out(reading)]


def mean_point(reading: Reading, draws: Values) -> dict[Variable, np.ndarray]:
    """Return the posterior mean of the free variables, and the data."""
    point = dict(reading.data)
    for v in reading.free:
        if v.continuous:
            point[v.x] = project(v, np.asarray(draws[v.x].mean(axis=0)))
        elif v in left_out(reading):
            point[v.x] = draws[v.x][0]
        else:
            raise NotDefinedError(
                f"{v.name!r} is discrete, so its posterior mean is no value of it and there is no "
                f"standard bound there. Give ig.fisher_information marginalize=[{v.name!r}], or "
                "pass at= as a dict that holds it fixed."
            )
    return point


def _check_names(reading: Reading, at: Mapping[str, Any]) -> None:
    names = [v.name for v in reading.free]
    transformed = {v.u.name: v for v in reading.free}
    for name in at:
        if name in names:
            continue
        if name in transformed:
            _check_transformed(reading, transformed[name], at)
        elif name not in reading.deterministics:
            raise unknown_name(name, names, "at=")


def _check_transformed(reading: Reading, v: Var, at: Mapping[str, Any]) -> None:
    """Refuse an unconstrained value, unless it only repeats the user's, as pm.find_MAP's do."""
    graph = reading.transformed(v, "forward", v.x)
    needed = [w for w in reading.free if w.x in free_inputs([graph])]
    if all(w.name in at for w in needed):
        (u,) = evaluate([graph], reading.data | {w.x: _value(w, at[w.name]) for w in needed})
        if u.shape == np.shape(at[v.u.name]) and np.allclose(u, at[v.u.name], atol=_SAME_U):
            return
    raise ValueError(f"at= takes values on the user's scale: give {v.name!r}, not {v.u.name!r}.")


def _check_complete(reading: Reading, at: Mapping[str, Any]) -> None:
    missing = [v for v in reading.free if v.name not in at and v not in left_out(reading)]
    if not missing:
        return
    message = (
        f"at= has no value for {listing(repr(v.name) for v in missing)}. Information depends "
        "on the point: give every free variable, or pass a fitted DataTree."
    )
    discrete = [repr(v.name) for v in missing if not v.continuous]
    if discrete:
        message += f" A discrete variable ({listing(discrete)}) is held at its value."
    raise ValueError(message)


def _placeholder(reading: Reading, v: Var) -> np.ndarray:
    """Return a possible value for imputed elements, which the likelihood does not use."""
    seen = _observed_part(reading, v).data
    return np.resize(seen if seen.size else np.ones(1, seen.dtype), v.layout.shape)


def _value(v: Var, value: Any) -> np.ndarray:
    """Return what the user gave for a variable as a checked array of its shape."""
    value, shape = aligned(v.layout, value, f"at[{v.name!r}]"), v.layout.shape
    try:
        array = np.ma.filled(np.ma.array(value, dtype=float), np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"at[{v.name!r}] is not numeric. Give a number or an array.") from error
    if array.ndim and array.shape != shape:
        raise ValueError(
            f"at[{v.name!r}] has shape {array.shape}, and the variable has shape {shape}. "
            "Give that shape, or one number for all elements."
        )
    if not np.isfinite(array).all():
        raise ValueError(f"at[{v.name!r}] holds NaN or infinity. Give finite values.")
    if not v.continuous and np.any(array != np.round(array)):
        raise ValueError(f"at[{v.name!r}] is not whole, and {v.name!r} is discrete. Give integers.")
    return np.broadcast_to(array, shape).astype(v.x.type.dtype)


@per_reading
def _support_tests(reading: Reading, known: frozenset[Variable]) -> dict[str, Program]:
    """Return programs for each variable's checks and, for a free one, its density and transform.

    A test that needs a value outside `known` is left out.
    """
    programs = {}
    forward = dict(zip(reading.parameters, reading.forward.outputs, strict=True))
    for v in reading.free + reading.observed:
        factor = reading.factors[v.name]
        density = [factor.logp] if v.data is None else []
        if not v.continuous:
            density = stabilise(density)
        tests = [*factor.checks, *(logp > -np.inf for logp in density)]
        tests += [abs(forward[v]) < np.inf] if v in forward else []
        programs[v.name] = Program([t for t in tests if known.issuperset(free_inputs([t]))])
    return programs


def _check_support(reading: Reading, point: dict[Variable, Any], given: list[Var]) -> None:
    """Refuse impossible values. One that nearly meets its constraint is moved onto it."""
    tests = _support_tests(reading, frozenset(point))
    for v in given:
        inside = True
        if v.continuous and constraint(v):
            exact = project(v, point[v.x])
            inside = np.allclose(
                exact, point[v.x], rtol=0, atol=_ON_CONSTRAINT * np.abs(exact).max()
            )
            point[v.x] = exact
        if not (inside and all(map(np.all, tests[v.name](point)))):
            used = sources(reading, [reading.factors[v.name].logp])
            parents = [p.name for p in used if p is not v]
            condition = f", given the values of {listing(parents)}" if parents else ""
            raise ValueError(
                f"at[{v.name!r}] is outside the support of {v.name!r}, or on its edge{condition}. "
                "Give a value inside it, on the user's scale."
            )
    for v in reading.observed:
        if not all(map(np.all, tests[v.name](point))):
            parents = [p.name for p in sources(reading, reading.factors[v.name].checks)]
            raise ValueError(
                f"at= puts a parameter of {v.name!r} outside its range. Change the values of "
                f"{listing(parents)}."
            )
