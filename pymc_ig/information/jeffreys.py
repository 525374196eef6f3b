"""Jeffreys' prior, ½ log det F, as a term for a model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pymc_ig.core.calls import public
from pymc_ig.core.errors import NotDefinedError, listing, unknown_name, warn
from pymc_ig.core.layout import listed
from pymc_ig.engine.batches import Values
from pymc_ig.engine.program import evaluate
from pymc_ig.model.cache import read
from pymc_ig.model.checks.regularity import require_parameters
from pymc_ig.model.checks.smoothness import only_by_steps
from pymc_ig.model.distributions.transforms import is_cholesky
from pymc_ig.model.inputs.arguments import known_names, selected
from pymc_ig.model.inputs.points import is_imputed, left_out
from pymc_ig.model.local.symbolic import SymbolicFisher, trial_points
from pymc_ig.model.potentials import Roles, known_roles, marked_priors
from pymc_ig.model.reading import Reading, Var
from pymc_ig.model.structure.dag import children, sources

_SINGULAR = 1e-13  # an eigenvalue of the matrix scaled to a unit diagonal


@public("Jeffreys' prior")
def jeffreys_prior(
    var_names: str | Sequence[str] | None = None,
    model: Any = None,
    *,
    potentials: Roles | None = None,
    progressbar: bool = True,
) -> Any:
    """Return Jeffreys' log prior, ½ log det F on the user's scale, for `pm.Potential`.

    Call it after the likelihood is declared. The model is not changed. The term is not
    normalised, can be differentiated, and follows `pm.set_data`.

    Parameters
    ----------
    var_names
        Free variables with flat priors, such as `pm.Flat`, `pm.HalfFlat`, `pm.Uniform` or a
        Dirichlet of ones; by default all continuous ones. F is their block of the Fisher matrix.
        If it depends on other variables, their priors are multiplied too, and a warning says so.
    model
        By default the one on the context stack.
    potentials
        "prior" for each Potential on these variables that is no part of the likelihood.
    progressbar
        Whether to show progress once the call has run for two seconds.

    Returns
    -------
    TensorVariable
        A scalar. This library's other calls know a Potential of it to be a prior.

    Examples
    --------
    >>> with pm.Model():
    ...     beta = pm.Flat("beta", shape=X.shape[1])
    ...     pm.Bernoulli("y", logit_p=X @ beta, observed=y)
    ...     pm.Potential("jeffreys", ig.jeffreys_prior("beta"))
    """
    reading = require_parameters(read(model).native)
    if reading.is_bambi:
        raise TypeError("jeffreys_prior makes a term for a pm.Model, and this is a Bambi model.")
    named = _named(reading, var_names)
    _require_plain_potentials(reading, named, potentials)
    points = trial_points(model, reading)
    for v in named:
        _require_likelihood(reading, v)
        _require_flat(reading, v, points)
    logps = [reading.factors[v.name].logp for v in reading.observed]
    stepped = set(only_by_steps(reading, logps, points[0])) & {v.name for v in named}
    if stepped:
        raise NotDefinedError(
            f"The likelihood is a step function of {listing(map(repr, sorted(stepped)))}, so there "
            "is no Fisher information. Leave it out of var_names, or make the step smooth."
        )
    fisher = SymbolicFisher(model, reading, named, points[0])
    others = [v for v in sources(reading, [fisher.graph], reading.free) if v not in named]
    _require_no_latent(reading, others)
    _require_nonsingular(fisher, points)
    if others:
        names = listing(repr(v.name) for v in others)
        warn(
            f"The information about {listing(repr(v.name) for v in named)} depends on {names}, so "
            f"this term also changes the prior of {names}. For the joint Jeffreys prior, give "
            "them flat priors and name them too.",
        )
    return fisher.half_log_determinant()


def _named(reading: Reading, var_names: Any) -> list[Var]:
    default = [v.name for v in reading.parameters if not is_imputed(reading, v)]
    names = selected(var_names, default, known_names(reading))
    free = {v.name: v for v in reading.free}
    if var_names is not None and not listed(var_names):
        raise ValueError("var_names is empty. Name a free variable, or leave it out for all.")
    for name in names:
        if name in reading.deterministics:
            behind = listing(v.name for v in sources(reading, [reading.quantity(name)]))
            raise ValueError(
                f"{name!r} is a Deterministic. Name the free variables behind it ({behind}): "
                "Jeffreys' prior is the same in any parameterisation."
            )
        if name not in free:
            raise unknown_name(name, free, "var_names")
        if not free[name].continuous:
            raise NotDefinedError(
                f"{name!r} is discrete, so it has no Fisher information. Leave it out of var_names."
            )
    return [v for v in reading.parameters if v.name in names]


def _require_plain_potentials(reading: Reading, named: list[Var], potentials: Roles | None) -> None:
    roles, marked = known_roles(reading, potentials), marked_priors(reading)
    for name in reading.potentials:
        twice = [repr(v.name) for v in named if v.name in marked.get(name, ())]
        if twice:
            raise NotDefinedError(
                f"The Potential {name!r} is already Jeffreys' prior for {listing(twice)}, and a "
                "second would square it. Name all variables in one call."
            )
        if roles.get(name) != "prior" and sources(reading, [reading.factors[name].logp], named):
            raise NotDefinedError(
                f"If the Potential {name!r} is a likelihood, it has no distribution of data and so "
                "no Fisher information: write it as an observed variable. If it is a prior or a "
                f"constraint, pass potentials={{{name!r}: 'prior'}}."
            )


def _require_likelihood(reading: Reading, v: Var) -> None:
    below = [repr(c.name) for c in children(reading, v) if c not in left_out(reading)]
    if below:
        raise NotDefinedError(
            f"{v.name!r} is a parameter of the latent {listing(below)}. Jeffreys' prior for it "
            "needs the information with those integrated out, which has no closed form here. Write "
            "the marginal likelihood, such as an MvNormal, or choose a proper prior."
        )
    if not sources(reading, [reading.factors[o.name].logp for o in reading.observed], [v]):
        raise NotDefinedError(
            f"No observed variable depends on {v.name!r}, so the information about it is zero. "
            "Call jeffreys_prior after the likelihood is declared, and name only its parameters."
        )


def _require_flat(reading: Reading, v: Var, points: list[Values]) -> None:
    logp = np.array([evaluate([reading.factors[v.name].logp], p)[0].sum() for p in points])
    if np.ptp(logp[np.isfinite(logp)] if np.isfinite(logp).any() else 0) > 1e-12:
        raise NotDefinedError(
            f"{v.name!r} already has a prior that is not flat, and Jeffreys' would multiply it, "
            "not replace it. Declare it with pm.Flat, pm.HalfFlat, pm.Uniform or a Dirichlet of "
            "ones, or leave it out of var_names."
        )
    if is_cholesky(v.support):
        raise NotDefinedError(
            f"Jeffreys' prior for the constrained matrix {v.name!r} is not available. Build the "
            "matrix from flat scales and correlations, or leave it out of var_names."
        )


def _require_no_latent(reading: Reading, others: list[Var]) -> None:
    for v in others:
        parents = [p for p in sources(reading, [reading.factors[v.name].logp]) if p is not v]
        if parents or not v.continuous or is_imputed(reading, v):
            raise NotDefinedError(
                f"The information depends on the latent {v.name!r}. Jeffreys' prior needs it "
                "integrated out, and that information has no closed form here. Write the marginal "
                "likelihood, or choose a proper prior."
            )


def _require_nonsingular(fisher: SymbolicFisher, points: list[Values]) -> None:
    """Refuse a matrix that is singular at every trial point."""
    unseen = []
    for point in points:
        unseen.append(_in_null_space(fisher.at(point)))
        if not unseen[-1].any():
            return
    rows = np.flatnonzero(min(unseen, key=np.count_nonzero))
    raise NotDefinedError(
        f"The Fisher matrix is singular, so Jeffreys' prior is zero everywhere: the data cannot "
        f"tell apart values of {listing(np.array(fisher.labels)[rows])}. Remove what is redundant; "
        "ig.fisher_information(...).identifiability() names the combination."
    )


def _in_null_space(matrix: np.ndarray) -> np.ndarray:
    """Return which rows take part in a null vector."""
    diagonal = matrix if matrix.ndim == 1 else matrix.diagonal()
    empty = ~((diagonal > 0) & np.isfinite(diagonal))
    if empty.any() or matrix.ndim == 1:
        return empty
    values, vectors = np.linalg.eigh(matrix / np.outer(diagonal**0.5, diagonal**0.5))
    return (abs(vectors[:, values < _SINGULAR * values[-1]]) > 1e-4).any(axis=1)
