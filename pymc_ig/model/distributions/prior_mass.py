"""The total mass of a model's prior as PyMC writes it, which the evidence has to be divided by.

The whole prior is normalised at once, hyperparameters included. That is the only prior which,
with the likelihood, gives the posterior that PyMC samples.
"""

from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.distributions.multivariate import _LKJCholeskyCovRV
from pymc.distributions.transforms import _default_transform
from pytensor.graph.basic import Variable
from pytensor.tensor.random.type import RandomType
from scipy import special

from pymc_ig.core import budget
from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.engine.program import Program, rows
from pymc_ig.engine.queries import downstream, scalar_op
from pymc_ig.model.checks.regularity import require_symmetric_precision
from pymc_ig.model.distributions.custom import is_handwritten, parts, with_insides
from pymc_ig.model.distributions.normalisation import log_prior_mass
from pymc_ig.model.distributions.registry import rules
from pymc_ig.model.distributions.transforms import (
    has_custom_transform,
    is_exchangeable,
    is_ordered,
    link_names,
    links,
)
from pymc_ig.model.potentials import Roles
from pymc_ig.model.reading import Reading, Var
from pymc_ig.model.simulate import Simulator
from pymc_ig.model.structure.dag import sources, with_ancestors
from pymc_ig.numerics.integration.mean import DrawSchedule
from pymc_ig.numerics.integration.pareto import pareto_shape
from pymc_ig.numerics.passes import passes

_MONOTONE = ("log", "logodds", "interval", "log_exp_m1")  # these only restrict to an interval
_LEAST_DRAWS = 2**12  # the first round, and the only one where draws are slow
_MOST_DRAWS = 2**21  # however cheap they are
_GOAL = 0.004  # the standard error of a simulated log mass at which drawing stops
_USELESS = 0.05  # and that above which it is refused


class Mass(NamedTuple):
    """The log of the prior's integral, with its Monte Carlo error and what was done."""

    log: float
    mcse: float
    notes: list[str]


def prior_mass(reading: Reading, roles: Roles, rng: np.random.Generator) -> Mass:
    """Integrate the priors and their Potentials, or refuse."""
    unsaid = [name for name in reading.potentials if name not in roles]
    if unsaid:
        raise NotDefinedError(
            f"The Potential {unsaid[0]!r} may be part of the prior, which then has to be "
            f"normalised, or of the likelihood. Pass potentials={{{unsaid[0]!r}: 'prior'}} or "
            f"potentials={{{unsaid[0]!r}: 'likelihood'}}."
        )
    for v in reading.free:
        _require_proper(reading, v)
    potentials = [name for name in reading.potentials if roles[name] == "prior"]
    known = {v: _log_mass(reading, v, rng) for v in reading.free}
    unknown = [v for v, log in known.items() if log is None]
    involved = _ancestry(reading, [*potentials, *(v.name for v in unknown)])
    own = {
        v.name: log
        for v, log in known.items()
        if log and not (v in involved and has_custom_transform(v))
    }
    notes = [
        f"The prior of {name!r} has log mass {log:.4g} as written, and was normalised."
        for name, log in own.items()
    ]
    if not (potentials or unknown):
        return Mass(sum(own.values()), 0.0, notes)
    names = listing(
        map(repr, [*(v.name for v in involved if has_custom_transform(v)), *potentials])
    )
    log, mcse = _simulated(reading, involved, potentials, names, rng)
    notes.append(
        f"The prior with {names} has log mass {log:.4g} ± {mcse:.1g} by simulation, and was "
        "normalised as a whole."
    )
    return Mass(log + sum(own.values()), mcse, notes)


def _has_point_mass(built_of: Sequence[Variable]) -> bool:
    """Say whether something random is clipped, or is mixed with a constant."""
    drawn = [x for x in built_of if any(isinstance(i.type, RandomType) for i in x.owner.inputs)]
    random = {*drawn, *downstream(built_of, drawn)}
    for x in built_of:
        op, varies = scalar_op(x.owner), [i in random for i in x.owner.inputs]
        clipped = isinstance(op, ps.Clip | ps.Maximum | ps.Minimum) and any(varies)
        switched = isinstance(op, ps.Switch) and any(varies) and not all(varies[1:])
        if clipped or switched or rules(x).has_point_mass:
            return True
    return False


def _require_proper(reading: Reading, v: Var) -> None:
    require_symmetric_precision(reading, v)
    built_of = with_insides(parts(reading, v))
    if v.continuous and _has_point_mass(built_of):
        raise NotDefinedError(
            f"The prior of {v.name!r} has a point mass, which no draw can reach, so its density "
            "does not integrate to 1. Write the choice as a Bernoulli variable, or compare by elpd."
        )
    for part in built_of:
        where = repr(v.name) if part is v.rv else f"A part of {v.name!r}, such as its init_dist,"
        if rules(part).is_flat:
            raise NotDefinedError(
                f"{where} has a flat prior, which is improper, so the evidence is arbitrary. Give "
                "it a proper prior, or compare by elpd."
            )
        nested = part.owner is not v.rv.owner
        if nested and (rules(part).lacks_normaliser or is_handwritten(part)):
            raise NotDefinedError(
                f"{where} has a density that need not integrate to 1. Use a built-in continuous "
                "distribution, or compare by elpd."
            )


def _log_mass(reading: Reading, v: Var, rng: np.random.Generator) -> float | None:
    """Return the log mass of one prior given its parents, or None if that takes simulation."""
    if is_handwritten(v.rv):
        return log_prior_mass(reading, v)
    rule = rules(v.rv).log_mass
    if rule or isinstance(v.rv.owner.op, _LKJCholeskyCovRV):
        if has_custom_transform(v):
            raise _unknown_transform(v)
        return rule(reading, v) if rule else _log_mass_of_sds(reading, v, rng)
    if not has_custom_transform(v):
        return 0.0
    chain = links(v.transform)
    if link_names(v) == ["circular"]:  # the evidence covers one turn
        ends = [pt.full(v.layout.shape, end) for end in (-np.pi, np.pi)]
        log = _log_probability(reading, v, v.rv, ends[0], ends[1], rng)
        if log is not None:
            return log
    if any(t.name not in (*_MONOTONE, "ordered") for t in chain):
        raise _unknown_transform(v)
    if _is_sorted(v, chain):
        return -float(special.gammaln(v.layout.shape[-1] + 1)) * v.layout.size / v.layout.shape[-1]
    if is_ordered(v) or hasattr(v.rv.type, "dims"):
        return None
    inputs = v.rv.owner.inputs
    ends = [v.transform.backward(pt.full(v.layout.shape, u), *inputs) for u in (-200.0, 200.0)]
    return _log_probability(reading, v, v.rv, pt.minimum(*ends), pt.maximum(*ends), rng)


def _log_mass_of_sds(reading: Reading, v: Var, rng: np.random.Generator) -> float:
    """Return the log mass of an LKJCholeskyCov: only the positive half of its `sd_dist` counts."""
    sd = v.rv.owner.inputs[-1]
    if getattr(_default_transform(sd.owner.op, sd), "name", "") in ("log", "logodds"):
        return 0.0
    log = _log_probability(reading, v, sd, pt.zeros(sd.shape), pt.full(sd.shape, 1e80), rng)
    if log is None:
        raise NotDefinedError(
            f"The sd_dist of {v.name!r} may give weight to negative values, which leaves the prior "
            "short of mass 1. Use a positive distribution, such as HalfNormal."
        )
    return log


def _unknown_transform(v: Var) -> NotDefinedError:
    return NotDefinedError(
        f"The transform of {v.name!r} keeps an unknown share of its prior. Use a distribution "
        "that has the constraint built in, such as ZeroSumNormal, Dirichlet or Truncated."
    )


def _is_sorted(v: Var, chain: Sequence[Any]) -> bool:
    """Say whether like elements are ordered, and their support is not restricted otherwise."""
    if not is_exchangeable(v):
        return False
    default = _default_transform(v.rv.owner.op, v.rv)
    if chain[-1].positive:
        return len(chain) == 1 and getattr(default, "name", "") == "log"
    return len(chain) == 1 or (
        len(chain) == 2 and not has_custom_transform(replace(v, transform=chain[0]))
    )


def _log_probability(
    reading: Reading, v: Var, rv: Variable, low: Variable, high: Variable, rng: np.random.Generator
) -> float | None:
    """Return log P(low < rv < high), if that is the same for all values of the parents."""
    with suppress(NotImplementedError, NotDefinedError):
        upper, lower = (reading.density(v.name, pm.logcdf(rv, x)).logp for x in (high, low))
        program = Program([upper + pt.log1mexp(lower - upper)])
        parents = [w for w in _ancestry(reading, [v.name]) if w is not v]
        needed = bool(sources(reading, program.outputs, parents))
        drawn = _unrestricted_simulator(reading, parents)(reading.data, 64, rng) if needed else {}
        logs = rows(program, {**reading.data, **drawn})[0].sum(axis=1)
        if np.isfinite(logs).all() and np.ptp(logs) < 1e-9:
            return float(logs[0]) if abs(logs[0]) > 1e-9 else 0.0
    return None


def _ancestry(reading: Reading, names: Sequence[str]) -> list[Var]:
    """Return the free variables in these factors and their ancestors, in the model's order."""
    used = sources(reading, [reading.factors[name].logp for name in names], reading.free)
    reached = with_ancestors(reading, used, reading.free, through_transforms=True)
    return [v for v in reading.free if v in reached]


def _unrestricted_simulator(reading: Reading, variables: Sequence[Var]) -> Simulator:
    """Return a simulator that ignores transforms and Potentials."""
    plain, bare = copy(reading), {v: replace(v, transform=None) for v in variables}
    plain.free, plain.potentials = [bare.get(v, v) for v in reading.free], {}
    return Simulator(plain, list(bare.values()))


def _simulated(
    reading: Reading,
    involved: list[Var],
    potentials: list[str],
    names: str,
    rng: np.random.Generator,
) -> tuple[float, float]:
    """Average, over draws that ignore them, what the transforms and the Potentials keep."""
    remedy = "Write that prior as a distribution, or compare by elpd."
    undrawable = [v.name for v in involved if is_handwritten(v.rv) or rules(v.rv).lacks_normaliser]
    if undrawable:
        raise NotDefinedError(
            f"The mass of the prior with {names} is unknown, as {undrawable[0]!r} cannot be "
            f"simulated. {remedy}"
        )
    tests = [
        ~pt.isnan(reading.transformed(v, "forward", v.x))
        for v in involved
        if has_custom_transform(v)
    ]
    tests += [check for name in potentials for check in reading.factors[name].checks]
    total = pt.add(np.array(0.0), *(reading.factors[name].logp.sum() for name in potentials))
    program = Program([pt.switch(pt.all([np.array(True), *map(pt.all, tests)]), total, -np.inf)])
    if not involved:
        return float(program(reading.data)[0]), 0.0
    simulator, size = (
        _unrestricted_simulator(reading, involved),
        sum(v.layout.size for v in involved),
    )
    affordable = max(_LEAST_DRAWS, min(_MOST_DRAWS, budget.PRIOR_MASS // size))
    schedule = DrawSchedule(_LEAST_DRAWS, 2 ** np.ceil(np.log2(affordable)), batched=False)
    logs = np.zeros(0)
    for n in schedule:
        for part in passes(n, size):
            drawn = simulator(reading.data, part.stop - part.start, rng)
            new = rows(program, {**reading.data, **drawn})[0][:, 0]
            logs = np.append(logs, np.fmax(new, -np.inf))
        weights = np.exp(logs - logs.max())
        mcse = max(weights.std() / weights.mean() / np.sqrt(len(logs)), 1 / len(logs))
        if not (mcse < _GOAL or simulator.slow):
            schedule.require(2 * schedule.total)
    bounded = (weights > 0.5).sum() > 100
    if not mcse < _USELESS or not (bounded or pareto_shape(weights[None])[0] < 0.4):
        raise NotDefinedError(
            f"The mass of the prior with {names} could not be found: it is infinite, or rests on "
            f"too few of {len(logs):,} simulated draws. {remedy}"
        )
    return float(logs.max() + np.log(weights.mean())), float(mcse)
