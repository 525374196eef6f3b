"""Name a NaN or an infinity in a model's arrays, if it reaches the density.

Many do not: the limits of a censored variable, or the values that a mask or a switch removes.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import ancestors, toposort
from pytensor.scalar import Clip
from scipy import sparse

from pymc_ig.core.errors import listing
from pymc_ig.engine.batches import Values
from pymc_ig.engine.program import Program, evaluate
from pymc_ig.engine.queries import downstream, free_inputs, is_float, scalar_op, value_inputs
from pymc_ig.engine.rewrite import inline, rebuild


def suspects(logp: Variable) -> list[Constant]:
    """Return the constants of a density that hold NaN, and its data that hold an infinity."""
    return [c for c in _constants([logp]) if is_float(c) and _is_suspect(c)]


def _constants(graphs: Sequence[Variable]) -> dict[Constant, None]:
    """Return the constants in order, with those of inner graphs, such as a scan's step."""
    constants: dict[Constant, None] = {}
    for v in ancestors(graphs):
        if isinstance(v, Constant):
            constants[v] = None
        elif v.owner and isinstance(v.owner.op, HasInnerGraph):
            constants |= _constants(v.owner.op.inner_outputs)
    return constants


def _is_suspect(c: Constant) -> bool:
    entries = _entries(c.data)
    finite = np.isfinite(entries)
    if finite.all():
        return False
    # An unnamed constant of nothing but infinities is how a density marks its support.
    return bool(np.isnan(entries).any() or finite.any() or c.name)


def finite_density(name: str, logp: Variable, points: Sequence[Values]) -> Variable:
    """Return a density less its masked values, or refuse it if its constants make it not finite.

    `points` lie in the support, and the last has no equal elements.
    """
    culprit = None
    # A point that the model rejects for a reason of its own shows nothing.
    with suppress(ValueError, IndexError, AssertionError):
        culprit = _culprit(name, inline([logp])[0], points)
        logp = _without_masked(logp, points[-1])
    if culprit is not None:
        raise ValueError(
            f"{name!r} depends on {_described(culprit)}, so its density is not finite. Correct or "
            "impute such values, or drop their rows."
        )
    return logp


def _culprit(name: str, logp: Variable, points: Sequence[Values]) -> Constant | None:
    if np.isfinite(_values(logp, {}, points)).all():
        return None
    outer = set(ancestors([logp]))
    mended = {c: c.type.make_constant(_mended(c.data)) for c in suspects(logp) if c in outer}
    sound = _values(logp, mended, points)
    # −inf may rightly forbid one state of a discrete latent.
    has_states = any(not is_float(v) and v.name != name for v in free_inputs([logp]))
    for c in mended:
        values = _values(logp, {k: x for k, x in mended.items() if k is not c}, points)
        undefined = (np.isnan(values) & ~np.isnan(sound)).any()
        impossible = (np.isinf(values) & np.isfinite(sound)).all(axis=0).any()
        if undefined or (impossible and not has_states):
            return c
    # A constant inside a loop cannot be replaced, so it takes the blame for what is left.
    inner = [c for c in suspects(logp) if c not in outer]
    is_left = np.isnan(sound).any() and (~np.isfinite(sound)).all(axis=0).any()
    return inner[0] if inner and is_left else None


def _values(logp: Variable, replace: Mapping[Any, Variable], points: Sequence[Values]) -> Any:
    program = Program(rebuild([logp], replace))
    return np.array([program(point)[0] for point in points])


def _entries(array: Any) -> np.ndarray:
    return array.data if sparse.issparse(array) else np.asarray(array)


def _mended(array: Any) -> Any:
    """Return a copy in which the nearest of its finite values stand for the others."""
    array = array.copy() if sparse.issparse(array) else np.array(array)
    entries = _entries(array)
    finite = entries[np.isfinite(entries)]
    low, middle, high = np.quantile(finite, [0, 0.5, 1]) if finite.size else (-1.0, 1.0, 1.0)
    np.nan_to_num(entries, copy=False, nan=middle, posinf=high, neginf=low)
    return array


def _described(c: Constant) -> str:
    entries, shape = _entries(c.data), np.shape(c.data)
    has_nan = np.isnan(entries).any()
    bad = np.isnan(entries) if has_nan else np.isinf(entries)
    kind = "NaN" if has_nan else "an infinite value (inf)"
    if entries.size == 1:
        return f"{repr(c.name) if c.name else 'a constant'}, which is {kind}"
    if sparse.issparse(c.data):
        return f"a sparse matrix of shape {shape}, which holds {kind}"
    places = listing((str(index.tolist()) for index in np.argwhere(bad)), 4)
    array = f"the data {c.name!r}" if c.name else f"an array of shape {shape}"
    return f"{array}, with {kind} at {places}"


def _without_masked(logp: Variable, point: Values) -> Variable:
    """Return the density with finite values for those that a fixed mask removes.

    Its value is the same. But a masked NaN would spoil its derivatives, where it meets a zero.
    """
    varying = downstream([logp], free_inputs([logp]))
    spoilt = downstream([logp], suspects(logp)) - varying
    nodes = [node for node in toposort([logp]) if node.outputs[0] in varying]
    data = list(dict.fromkeys(v for node in nodes for v in node.inputs if v in spoilt))
    data = [v for v in data if is_float(v) and not free_inputs([v])]
    choices = [v for node in nodes if _chooses(node, varying) for v in value_inputs(node)]
    arrays = {v: x for v, x in zip(data, evaluate(data), strict=True) if _is_dense(x)}

    def filled(fill: Callable[[Any], Any]) -> dict[Variable, Variable]:
        return {v: v.type.make_constant(fill(x).astype(v.type.dtype)) for v, x in arrays.items()}

    # NaN shows how far a value reaches. A choice that the variables make is no fixed mask.
    traced = filled(lambda x: np.where(np.isfinite(x), x, np.nan))
    reached = evaluate(rebuild([logp, *filter(is_float, choices)], traced), point)
    if any(np.isnan(x).any() for x in reached if _is_dense(x)):
        return logp
    return rebuild([logp], filled(_mended))[0]


def _is_dense(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.kind == "f"


def _chooses(node: Apply, varying: set[Variable]) -> bool:
    """Say whether a node may drop a value at one point and use it at another."""
    if isinstance(node.op, HasInnerGraph) or isinstance(scalar_op(node), Clip):
        return True
    return any(v in varying and not is_float(v) for v in (*node.inputs, *node.outputs))
