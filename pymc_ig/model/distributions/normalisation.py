"""Integrate hand-written densities, to find or to test their normalising constants."""

from collections.abc import Iterator

import numpy as np
from pytensor.graph.basic import Variable
from scipy import special

from pymc_ig.core.errors import NotDefinedError
from pymc_ig.engine.batches import Values
from pymc_ig.engine.program import Program, rows
from pymc_ig.model.checks.regularity import require_symmetric_precision
from pymc_ig.model.distributions.custom import is_handwritten, parts, with_insides
from pymc_ig.model.distributions.registry import rules
from pymc_ig.model.reading import Reading, Var, stabilise
from pymc_ig.model.structure.dag import sources
from pymc_ig.numerics.integration.rules import log_trapezoid
from pymc_ig.numerics.passes import passes

_REACH = 45.0  # of the grid, which is even in the log of the distance from its centre


_GRID_ERROR = 2e-3  # in a prior's log mass, when the grid is thinned or narrowed
_SLACK = 0.02  # in the log mass of a likelihood, for the grid's error at an edge or a corner


def _log_integral(
    program: Program, x: Variable, values: Values, nodes: np.ndarray, log_widths: np.ndarray
) -> np.ndarray:
    """Return the log of Σ width · density, for each element."""
    total = np.array(-np.inf)
    for part in passes(len(nodes), nodes[0].size):
        logp, *checks = rows(program, {**values, x: nodes[part].astype(x.type.dtype)})
        for check in checks:
            passed = check if check.shape == logp.shape else check.all(axis=1, keepdims=True)
            logp = np.where(passed, logp, -np.inf)
        terms = np.fmax(logp, -np.inf) + log_widths[part].reshape(len(logp), -1)
        total = np.logaddexp(total, special.logsumexp(terms, axis=0))
    return total


def _half_line(n: int, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return nodes on the positive half line and their log widths, for every element."""
    nodes, log_widths = (x.reshape(n, *[1] * len(shape)) for x in log_trapezoid(n, _REACH))
    return np.broadcast_to(nodes, (n, *shape)), log_widths


def _whole_line(n: int, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return the same on the whole real line."""
    nodes, widths = _half_line(n, shape)
    return np.concatenate([-nodes, nodes]), np.concatenate([widths, widths])


def log_prior_mass(reading: Reading, v: Var) -> float:
    """Return the log integral of a scalar prior with no free parent, by quadrature."""
    factor, shape = reading.factors[v.name], v.layout.shape
    graphs = [factor.logp + reading.transformed(v, "log_jac_det", v.u), *factor.checks]
    scalar = v.continuous and not v.rv.owner.op.ndim_supp and factor.logp.ndim == len(shape)
    scalar = scalar and not getattr(v.transform, "ndim_supp", 0)
    if scalar and sources(reading, graphs, reading.free) == [v]:
        program = Program(stabilise(reading.unconstrained(graphs)))
        nodes, widths = _whole_line(int(np.clip(2**22 // v.layout.size, 2**10, 2**17)), shape)
        near = abs(nodes.reshape(len(nodes), -1)[:, 0]) < np.exp(_REACH / 2)
        whole, coarse, inner = (
            _log_integral(program, v.u, reading.data, nodes[at], widths[at])
            for at in (slice(None), slice(None, None, 2), near)
        )
        if abs(whole - coarse - np.log(2)).sum() + abs(whole - inner).sum() < _GRID_ERROR:
            return float(whole.sum()) if abs(whole.sum()) > 1e-6 else 0.0
    raise NotDefinedError(
        f"{v.name!r} has a hand-written logp whose integral is infinite or could not be found: "
        "that takes a continuous scalar density with no free parent. Build it with "
        "CustomDist(dist=...), or compare by elpd."
    )


def _supports(y: np.ndarray, discrete: bool) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield rules for each support that the data allow: a logp need not say which is meant."""
    n = int(np.clip(2**23 // y.size, 2**8, 2**13))
    if np.all(y == np.round(y)) and y.min() >= 0:
        for top in (2, int(y.max()) + 1, min(n, 20 * int(y.max()) + 200)):
            counts = np.arange(top).reshape(top, *[1] * y.ndim)
            yield np.broadcast_to(counts, (top, *y.shape)), np.zeros(top)
    if discrete:
        return
    nodes, widths = _whole_line(n, y.shape)
    yield y + nodes, widths
    if y.min() >= 0:
        yield (y + nodes), np.where(y + nodes > 0, widths, -np.inf)
        yield _half_line(2 * n, y.shape)
    if y.min() >= 0 and y.max() <= 1:
        odds, widths = _half_line(2 * n, y.shape)
        yield odds / (1 + odds), np.where(odds < 1e15, widths - 2 * np.log1p(odds), -np.inf)


def require_normalised(reading: Reading, point: Values) -> list[str]:
    """Refuse a likelihood that does not integrate to 1 over the data; note one that is untested."""
    notes = []
    for v in reading.observed:
        require_symmetric_precision(reading, v)
        built_of = with_insides(parts(reading, v))
        if any(rules(x).is_flat or rules(x).lacks_normaliser for x in built_of):
            raise NotDefinedError(
                f"The likelihood {v.name!r} is not a normalised density of all its data, having a "
                "flat, CAR or ICAR part. Give it a proper init_dist, or write it as an MvNormal."
            )
        if not any(map(is_handwritten, built_of)):
            continue
        factor, y = reading.factors[v.name], np.asarray(v.data)
        program, values = Program([factor.logp, *factor.checks]), {**point, **reading.data}
        if v.rv.owner.op.ndim_supp or program(values)[0].shape != y.shape:
            notes.append(f"The hand-written logp of {v.name!r} is taken to be normalised.")
        elif not any(
            (abs(_log_integral(program, v.x, values, *rule)) < _SLACK).mean() > 0.95
            for rule in _supports(y, not v.continuous)
        ):
            raise NotDefinedError(
                f"The hand-written logp of {v.name!r} does not integrate to 1 over the data, so "
                "any criterion would be off by what it leaves out. Add its normalising constant."
            )
    return notes
