"""The data's share, 1 − posterior ÷ prior variance, of the variables above a hierarchy's levels.

The levels count as integrated out. Plain F + P has the effects at their shrunken means, which
understates what they say about their scale.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.core.layout import Layout, blocks
from pymc_ig.engine.batches import Values
from pymc_ig.information.fisher import fisher_information
from pymc_ig.information.matrix import Information
from pymc_ig.model.inputs.points import left_out
from pymc_ig.model.potentials import Roles
from pymc_ig.model.reading import Reading
from pymc_ig.model.structure.dag import sources
from pymc_ig.model.structure.effects import random_effects
from pymc_ig.multilevel.gaussian_approximation import (
    GaussianApproximation,
    approximation_at,
    curves_upward,
)
from pymc_ig.multilevel.pooling import variance_ratio
from pymc_ig.numerics.linalg.gram import Gram, Inverse

_MOST_EXACT = 200  # parameters above the levels, whose marginal Fisher matrix is dense


def exact_information(
    model: Any, p: GaussianApproximation, potentials: Roles | None
) -> Information | None:
    """Return the exact information about the top variables, where F + P would misjudge them."""
    plain, names = p.model.plain, [level.variable for level in p.model.levels]
    size = sum(len(columns) for name, columns in p.columns.items() if name not in names)
    if not (0 < size <= _MOST_EXACT and p.model.has_nonlinear_means):
        return None
    at = {v.name: p.model.point[v.x] for v in plain.free}
    try:
        return fisher_information(
            model, at, names, method="gaussian", potentials=potentials, random_seed=0
        )
    except NotDefinedError:
        return None


def data_shares(
    p: GaussianApproximation, exact: Information | None
) -> tuple[list[Layout], np.ndarray, list[str]]:
    """Return the elements that vary, their 1 − posterior ÷ prior variance, and notes."""
    top = [v for v in p.model.blocks if v.name not in p.poolings]
    own = np.concatenate([np.zeros(0, int), *(p.columns[v.name] for v in top)])
    matrix, prior, upward = _prior(p, own) if top else (None, p.inverse, [])
    posterior, change = p.inverse, sparse.eye_array(p.model.tangents.shape[1], format="csr")
    if exact is not None:
        change = p.model.from_user()[:, own]
        posterior = Inverse(Gram([], exact.matrix + change[own].T @ matrix @ change[own]))
    layouts, shares = [], [np.zeros(0)]
    for v in top:
        rows = p.model.gradients(v)
        (varying,) = np.nonzero(abs(rows).sum(axis=1))
        before = prior.variances(rows[varying][:, own])
        removed = 1 - variance_ratio(posterior.variances(rows[varying] @ change), before)
        shares.append(removed + (np.nan if v.name in upward else 0))
        layouts.append(replace(v.layout, kept=varying))
    note = (
        f"No data_share for {listing(upward)}: with its Potentials the prior curves upward here, "
        "so it has no variance. Write a penalty as a distribution, which also makes it a level."
    )
    return layouts, np.concatenate(shares), [note] if upward else []


def hyperparameter_shares(
    reading: Reading, point: Values, potentials: Roles | None
) -> dict[str, np.ndarray]:
    """Return the `data_shares` of the hyperparameters that have one for every element."""
    if all(v in left_out(reading) or not v.continuous for v in random_effects(reading)):
        return {}
    try:
        p = approximation_at(reading, point, potentials)
        layouts, shares, _ = data_shares(p, None)
    except (NotDefinedError, np.linalg.LinAlgError):
        return {}
    above = {name for level in p.model.levels for name in level.above}
    return {
        v.name: shares[block]
        for v, block in zip(layouts, blocks(layouts).values(), strict=True)
        if v.name in above and v.size == np.prod(v.shape) and np.isfinite(shares[block]).all()
    }


def _prior(
    p: GaussianApproximation, own: np.ndarray
) -> tuple[sparse.csr_array, Inverse, list[str]]:
    """Return the top variables' prior precision, its inverse, and those for which it fails."""
    priors = [name for name, role in p.roles.items() if role == "prior"]
    plain, potentials = p.model.plain, [name for name in priors if name not in p.columns]
    touched = [v.name for v in sources(plain, [plain.factors[name].logp for name in potentials])]
    for dropped, upward in ([], []), (potentials, touched):
        first, *others = (p.matrices[name] for name in priors if name not in dropped)
        matrix = sum(others, first)[own][:, own]
        with suppress(np.linalg.LinAlgError):
            return matrix, Inverse(Gram([], matrix)), upward
    raise curves_upward("prior")
