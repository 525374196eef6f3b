"""What a variable's transform says about it. Other modules ask here, and never read its name."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.transforms import Ordered, _default_transform
from pytensor.graph.basic import Variable
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.op import RandomVariable

from pymc_ig.engine.program import evaluate
from pymc_ig.engine.queries import free_inputs, is_copy
from pymc_ig.model.reading import Var, lower

_CONSTRAINTS = (
    "simplex",
    "sumto1",
    "zerosum",
    "cholesky_corr",
    "cholesky-cov",
)  # these fix elements
_NEAR_PI = 2.5  # an angle that is drawn beyond this is taken to reach ±π


def links(transform: Any) -> list[Any]:
    """Return the transforms in a chain, a single one, or none."""
    return [t for t in getattr(transform, "transform_list", [transform]) if t]


def transform_name(v: Var) -> str:
    """Return PyMC's name for the variable's transform, or "none"."""
    return getattr(v.transform, "name", None) or "none"


def link_names(v: Var) -> list[str]:
    return [t.name for t in links(v.transform)]


def is_log_scale(v: Var) -> bool:
    """Say whether `u` is the logarithm of the value."""
    return transform_name(v) == "log"


def is_unbounded(v: Var) -> bool:
    """Say whether the support is a linear space, so that the variable can be rescaled."""
    return getattr(v.support, "name", None) in (None, "zerosum")


def is_in_interval(v: Var) -> bool:
    """Say whether each element has bounds of its own, as a probability has."""
    return link_names(v) in (["logodds"], ["interval"])


def is_simplex(v: Var) -> bool:
    return "simplex" in link_names(v)


def is_permutable(v: Var) -> bool:
    """Say whether permuting the elements permutes `u`, once a simplex's last one is restored."""
    return set(link_names(v)) <= {"log", "logodds", "interval", "simplex"}


def is_cholesky(transform: Any) -> bool:
    """Say whether a transform is that of a covariance or correlation matrix, or of its root."""
    return getattr(transform, "name", "").startswith("cholesky")


def is_packed_cholesky(v: Var) -> bool:
    """Say whether `u` is the packed root of a covariance, with the logarithm of its diagonal."""
    return transform_name(v) == "cholesky-cov-packed"


def is_angle(v: Var) -> bool:
    return "circular" in link_names(v)


def wraps_around(v: Var, u: np.ndarray) -> np.ndarray:
    """Mark the draws of an angle that are near ±π, where its value jumps."""
    return (abs(u) > _NEAR_PI) & (transform_name(v) == "circular")


def is_ordered(v: Var) -> bool:
    return "ordered" in link_names(v)


def is_only_ascending(v: Var) -> bool:
    """Say whether the transform puts the elements in ascending order, and does nothing else."""
    return isinstance(v.transform, Ordered) and v.transform.ascending and not v.transform.positive


def is_exchangeable(v: Var) -> bool:
    """Say whether this is an ordered run of like, independent elements, which sorting draws."""
    chain, node = links(v.transform), v.rv.owner
    return (
        bool(chain)
        and isinstance(chain[-1], Ordered)
        and chain[-1].ascending
        and isinstance(node.op, RandomVariable)
        and node.op.ndim_supp == 0
        and all(all(p.type.broadcastable[-1:]) for p in node.op.dist_params(node))
    )


def has_custom_transform(v: Var) -> bool:
    """Say whether the user gave the variable a transform, which may restrict its support."""
    if v.transform is None:
        return False
    if hasattr(v.rv.type, "dims"):
        return _has_custom_dims_transform(v)
    default = _default_transform(v.rv.owner.op, v.rv)
    codes = [getattr(getattr(t, "args_fn", None), "__code__", None) for t in (v.transform, default)]
    return type(v.transform) is not type(default) or codes[0] is not codes[1]


def _has_custom_dims_transform(v: Var) -> bool:
    """`pymc.dims` has transforms of its own: compare with that of the plain distribution."""
    (rv,) = lower([v.rv.values])
    while isinstance(rv.owner.op, DimShuffle) or is_copy(rv.owner):
        rv = rv.owner.inputs[0]
    default = _default_transform(rv.owner.op, rv)
    if getattr(default, "name", None) != v.transform.name:
        return True
    if v.transform.name != "interval":
        return False
    ends = zip(default.args_fn(*rv.owner.inputs), (-np.inf, np.inf), strict=True)
    own = [pt.as_tensor(far if end is None else end) for end, far in ends]
    if free_inputs(own):  # the transform's ends are constants
        return True
    given = v.transform.lower.data, v.transform.upper.data
    pairs = zip(evaluate(own), given, strict=True)
    return not all(np.array_equal(np.unique(a), np.unique(b)) for a, b in pairs)


# The transforms, by PyMC's names, under which some elements follow from the others.
def constraint(v: Var) -> tuple[np.ndarray, Variable, Variable] | None:
    """Describe a variable, such as a simplex, of which some elements follow from the others.

    Return the indices of the free elements, a symbol for them, and the variable as their function.
    """
    transforms = {t.name: t for t in links(v.support)}
    kind = next((k for k in transforms if k in _CONSTRAINTS), None)
    if kind is None:
        return None
    shape, grid = v.layout.shape, np.arange(v.layout.size).reshape(v.layout.shape)
    free = pt.dvector(v.name)
    if kind.startswith("cholesky"):
        below = np.tril_indices(shape[-1], -1 if kind == "cholesky_corr" else 0)
        kept = grid[..., *below].ravel()
        x = pt.zeros(grid.size)[kept].inc(free).reshape(shape)
        if kind == "cholesky_corr":
            return kept, free, x + np.eye(shape[-1]) * pt.sqrt(1 - (x**2).sum(-1, keepdims=True))
        return kept, free, x + x.mT * (1 - np.eye(shape[-1]))
    axes = v.sum_axes(transforms[kind])
    for axis in axes:
        grid = np.delete(grid, -1, axis)
    x = free.reshape(grid.shape)
    for axis in axes:
        x = pt.concatenate([x, float(kind != "zerosum") - x.sum(axis, keepdims=True)], axis)
    return grid.ravel(), free, x
