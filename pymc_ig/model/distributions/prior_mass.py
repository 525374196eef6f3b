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
from pymc.distributions.transforms import Ordered, _default_transform
from pytensor.graph.basic import Variable
from pytensor.tensor.random.type import RandomType
from scipy import sparse, special
from scipy.sparse import csgraph

from pymc_ig.core import budget
from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.engine.program import Program, evaluate, rows
from pymc_ig.engine.queries import downstream, scalar_op
from pymc_ig.model.distributions.custom import is_handwritten, log_prior_mass, parts, with_insides
from pymc_ig.model.potentials import Roles
from pymc_ig.model.reading import Reading, Var
from pymc_ig.model.simulate import Simulator, has_custom_transform, is_exchangeable
from pymc_ig.model.structure.dag import sources, with_ancestors
from pymc_ig.numerics.integration.mean import DrawSchedule
from pymc_ig.numerics.integration.pareto import pareto_shape
from pymc_ig.numerics.linalg import factorise
from pymc_ig.numerics.passes import passes

_MONOTONE = ("log", "logodds", "interval", "log_exp_m1")
_MOST_DRAWS = 2**21
_GOAL, _USELESS = 0.004, 0.05  # standard errors of a simulated log mass


class Mass(NamedTuple):
    """The log of the prior's integral, with its Monte Carlo error and what was done."""

    log: float
    mcse: float
    notes: list[str]


def prior_mass(reading: Reading, roles: Roles, rng: np.random.Generator) -> Mass:
    """Integrate the priors and their Potentials, or refuse."""
    if unsaid := [name for name in reading.potentials if name not in roles]:
        raise NotDefinedError(
            f"The Potential {unsaid[0]!r} may be part of the prior, which then has to be "
            f"normalised, or of the likelihood. Pass potentials={{{unsaid[0]!r}: 'prior'}} or "
            f"potentials={{{unsaid[0]!r}: 'likelihood'}}."
        )
    for v in reading.free:
        _require_proper(reading, v)
    tilts = [name for name in reading.potentials if roles[name] == "prior"]
    known = {v: _log_mass(reading, v, rng) for v in reading.free}
    unknown = [v for v, log in known.items() if log is None]
    involved = _ancestry(reading, [*tilts, *(v.name for v in unknown)])
    own = {
        v.name: log
        for v, log in known.items()
        if log and not (v in involved and has_custom_transform(v))
    }
    notes = [
        f"The prior of {name!r} has log mass {log:.4g} as written, and was normalised."
        for name, log in own.items()
    ]
    if not (tilts or unknown):
        return Mass(sum(own.values()), 0.0, notes)
    names = listing(map(repr, [*(v.name for v in involved if has_custom_transform(v)), *tilts]))
    log, mcse = _simulated(reading, involved, tilts, names, rng)
    notes.append(
        f"The prior with {names} has log mass {log:.4g} ± {mcse:.1g} by simulation, and was "
        "normalised as a whole."
    )
    return Mass(log + sum(own.values()), mcse, notes)


def _is(rv: Variable, *distributions: Any) -> bool:
    op = getattr(rv.owner.op, "core_op", rv.owner.op)
    return isinstance(op, tuple(d.rv_type for d in distributions))


def _has_point_mass(built_of: Sequence[Variable]) -> bool:
    """Say whether something random is clipped, or is mixed with a constant."""
    drawn = [x for x in built_of if any(isinstance(i.type, RandomType) for i in x.owner.inputs)]
    random = {*drawn, *downstream(built_of, drawn)}
    for x in built_of:
        op, varies = scalar_op(x.owner), [i in random for i in x.owner.inputs]
        clipped = isinstance(op, ps.Clip | ps.Maximum | ps.Minimum) and any(varies)
        switched = isinstance(op, ps.Switch) and any(varies) and not all(varies[1:])
        if clipped or switched or _is(x, pm.DiracDelta, pm.Censored):
            return True
    return False


def _require_proper(reading: Reading, v: Var) -> None:
    built_of = with_insides(parts(reading, v))
    if v.continuous and _has_point_mass(built_of):
        raise NotDefinedError(
            f"The prior of {v.name!r} has a point mass, which no draw can reach, so its density "
            "does not integrate to 1. Write the choice as a Bernoulli variable, or compare by elpd."
        )
    for part in built_of:
        where = repr(v.name) if part is v.rv else f"A part of {v.name!r}, such as its init_dist,"
        if _is(part, pm.Flat, pm.HalfFlat):
            raise NotDefinedError(
                f"{where} has a flat prior, which is improper, so the evidence is arbitrary. Give "
                "it a proper prior, or compare by elpd."
            )
        nested = part.owner is not v.rv.owner
        if nested and (_is(part, pm.ICAR, pm.CAR) or is_handwritten(part)):
            raise NotDefinedError(
                f"{where} has a density that need not integrate to 1. Use a built-in continuous "
                "distribution, or compare by elpd."
            )


def _log_mass(reading: Reading, v: Var, rng: np.random.Generator) -> float | None:
    """Return the log mass of one prior given its parents, or None if that takes simulation."""
    if is_handwritten(v.rv):
        return log_prior_mass(reading, v)
    if _is(v.rv, pm.ICAR, pm.CAR) or isinstance(v.rv.owner.op, _LKJCholeskyCovRV):
        if has_custom_transform(v):
            raise _unknown_transform(v)
        if _is(v.rv, pm.ICAR, pm.CAR):
            return _field(reading, v)
        sd = v.rv.owner.inputs[-1]  # of which only the positive half counts
        return _between(reading, v, sd, pt.zeros(sd.shape), pt.full(sd.shape, 1e80), rng, True)
    if not has_custom_transform(v):
        return 0.0
    chain = getattr(v.transform, "transform_list", [v.transform])
    if [t.name for t in chain] == ["circular"]:  # the evidence covers one turn
        ends = [pt.full(v.layout.shape, end) for end in (-np.pi, np.pi)]
        if (log := _between(reading, v, v.rv, ends[0], ends[1], rng)) is not None:
            return log
    if any(t.name not in (*_MONOTONE, "ordered") for t in chain):
        raise _unknown_transform(v)
    if _is_sorted(v, chain):
        return -float(special.gammaln(v.layout.shape[-1] + 1)) * v.layout.size / v.layout.shape[-1]
    if any(isinstance(t, Ordered) for t in chain) or hasattr(v.rv.type, "dims"):
        return None
    inputs = v.rv.owner.inputs
    ends = [v.transform.backward(pt.full(v.layout.shape, u), *inputs) for u in (-200.0, 200.0)]
    return _between(reading, v, v.rv, pt.minimum(*ends), pt.maximum(*ends), rng)


def _unknown_transform(v: Var) -> NotDefinedError:
    return NotDefinedError(
        f"The transform of {v.name!r} keeps an unknown share of its prior. Use a distribution "
        "that has the constraint built in, such as ZeroSumNormal, Dirichlet or Truncated."
    )


def _is_sorted(v: Var, chain: Sequence[Any]) -> bool:
    """Say whether like elements are ordered, and nothing else is cut from their support."""
    if not is_exchangeable(v):
        return False
    default = _default_transform(v.rv.owner.op, v.rv)
    if chain[-1].positive:
        return len(chain) == 1 and getattr(default, "name", "") == "log"
    return len(chain) == 1 or (
        len(chain) == 2 and not has_custom_transform(replace(v, transform=chain[0]))
    )


def _between(
    reading: Reading,
    v: Var,
    rv: Variable,
    low: Variable,
    high: Variable,
    rng: np.random.Generator,
    required: bool = False,
) -> float | None:
    """Return log P(low < rv < high), if that is the same for all values of the parents."""
    if required and getattr(_default_transform(rv.owner.op, rv), "name", "") in ("log", "logodds"):
        return 0.0
    with suppress(NotImplementedError, NotDefinedError):
        upper, lower = (reading.density(v.name, pm.logcdf(rv, x)).logp for x in (high, low))
        program = Program([upper + pt.log1mexp(lower - upper)])
        parents = [w for w in _ancestry(reading, [v.name]) if w is not v]
        needed = bool(sources(reading, program.outputs, parents))
        drawn = _uncut(reading, parents)(reading.data, 64, rng) if needed else {}
        logs = rows(program, {**reading.data, **drawn})[0].sum(axis=1)
        if np.isfinite(logs).all() and np.ptp(logs) < 1e-9:
            return float(logs[0]) if abs(logs[0]) > 1e-9 else 0.0
    if required:
        raise NotDefinedError(
            f"The sd_dist of {v.name!r} may give weight to negative values, which leaves the prior "
            "short of mass 1. Use a positive distribution, such as HalfNormal."
        )
    return None


def _field(reading: Reading, v: Var) -> float:
    """Return the log of the constant that PyMC leaves out of a CAR or an ICAR density."""
    intrinsic, n = _is(v.rv, pm.ICAR), v.layout.shape[-1]
    params = reading.on_values(v.rv.owner.op.dist_params(v.rv.owner), v.name)
    fixed = params[:2] if intrinsic else params[1:2]
    if moving := sources(reading, fixed, reading.free):
        raise NotDefinedError(
            f"PyMC leaves out the normaliser of {v.name!r}, which changes with "
            f"{listing(repr(w.name) for w in moving)}, so the prior is not the one written. Give "
            "the ICAR sigma=1 and multiply it by the scale."
        )
    adjacency, *sigma = evaluate(fixed)
    links = sparse.csr_array(adjacency.reshape(n, n), dtype=float)
    if v.layout.size > n or (intrinsic and csgraph.connected_components(links)[0] > 1):
        raise NotDefinedError(
            f"{v.name!r} is several fields that no edge joins, so its density is improper or has "
            "no known normaliser. Give each connected part its own variable."
        )
    if not intrinsic:
        return float(n * np.log(2 * np.pi) - np.log(links.sum(axis=0)).sum()) / 2
    # The Laplacian's nonzero eigenvalues multiply to n times any minor; the soft sum gives 1/√n.
    minor = factorise(sparse.csr_array(csgraph.laplacian(links))[1:, 1:]).logdet
    return float((n - 1) * np.log(2 * np.pi * sigma[0].item() ** 2) - minor) / 2 - np.log(n)


def _ancestry(reading: Reading, names: Sequence[str]) -> list[Var]:
    """Return the free variables in these factors and their ancestors, in the model's order."""
    used = sources(reading, [reading.factors[name].logp for name in names], reading.free)
    reached = with_ancestors(reading, used, reading.free, through_transforms=True)
    return [v for v in reading.free if v in reached]


def _uncut(reading: Reading, variables: Sequence[Var]) -> Simulator:
    """Return a simulator that ignores transforms and Potentials."""
    plain, bare = copy(reading), {v: replace(v, transform=None) for v in variables}
    plain.free, plain.potentials = [bare.get(v, v) for v in reading.free], {}
    return Simulator(plain, list(bare.values()))


def _simulated(
    reading: Reading, involved: list[Var], tilts: list[str], names: str, rng: np.random.Generator
) -> tuple[float, float]:
    """Average, over draws that ignore them, what the transforms and the Potentials keep."""
    remedy = "Write that prior as a distribution, or compare by elpd."
    if odd := [v.name for v in involved if is_handwritten(v.rv) or _is(v.rv, pm.ICAR, pm.CAR)]:
        raise NotDefinedError(
            f"The mass of the prior with {names} is unknown, as {odd[0]!r} cannot be simulated. "
            f"{remedy}"
        )
    tests = [
        ~pt.isnan(reading.transformed(v, "forward", v.x))
        for v in involved
        if has_custom_transform(v)
    ]
    tests += [check for name in tilts for check in reading.factors[name].checks]
    total = pt.add(np.array(0.0), *(reading.factors[name].logp.sum() for name in tilts))
    program = Program([pt.switch(pt.all([np.array(True), *map(pt.all, tests)]), total, -np.inf)])
    if not involved:
        return float(program(reading.data)[0]), 0.0
    simulator, size = _uncut(reading, involved), sum(v.layout.size for v in involved)
    affordable = max(2**12, min(_MOST_DRAWS, budget.PRIOR_MASS // size))
    schedule = DrawSchedule(2**12, 2 ** np.ceil(np.log2(affordable)), batched=False)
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
