"""Name a NaN or an infinity in a model's arrays, if it reaches the density.

Many do not: the limits of a censored variable, or the values that a mask or a switch removes.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors
from scipy import sparse

from pymc_ig.errors import listing
from pymc_ig.model.engine.program import Program, Values
from pymc_ig.model.engine.rewrite import free_inputs, inline, is_float, rebuild


def suspects(logp: Variable) -> list[Constant]:
    """Return the constants of a density that hold NaN, and its data that hold an infinity."""
    constants = [v for v in ancestors(inline([logp])) if isinstance(v, Constant) and is_float(v)]
    return [c for c in constants if _is_suspect(c)]


def _is_suspect(c: Constant) -> bool:
    entries = _entries(c.data)
    finite = np.isfinite(entries)
    if finite.all():
        return False
    # An unnamed constant of nothing but infinities is how a density marks its support.
    return bool(np.isnan(entries).any() or finite.any() or c.name)


def require_finite(name: str, logp: Variable, points: Sequence[Values]) -> None:
    """Refuse a density that is not finite at these points, and would be with finite constants."""
    culprit = None
    # A point that the model rejects for a reason of its own shows nothing.
    with suppress(ValueError, IndexError, AssertionError):
        culprit = _culprit(name, inline([logp])[0], points)
    if culprit is not None:
        raise ValueError(
            f"{name!r} depends on {_described(culprit)}, so its density is not finite. Correct or "
            "impute such values, or drop their rows."
        )


def _culprit(name: str, logp: Variable, points: Sequence[Values]) -> Constant | None:
    if np.isfinite(_values(logp, {}, points)).all():
        return None
    mended = {c: c.type.make_constant(_mended(c.data)) for c in suspects(logp)}
    sound = np.isfinite(_values(logp, mended, points))
    # −inf may rightly forbid one state of a discrete latent.
    has_states = any(not is_float(v) and v.name != name for v in free_inputs([logp]))
    for c in mended:
        values = _values(logp, {k: x for k, x in mended.items() if k is not c}, points)
        impossible = (sound & np.isinf(values)).all(axis=0).any()
        if (sound & np.isnan(values)).any() or (impossible and not has_states):
            return c
    return None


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
