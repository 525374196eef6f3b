"""The data's share in the variables of a hierarchy that are no level."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.core.layout import Layout
from pymc_ig.information.fisher import fisher_information
from pymc_ig.information.matrix import Information
from pymc_ig.model.potentials import Roles
from pymc_ig.model.structure.dag import sources
from pymc_ig.multilevel.gaussian_approximation import GaussianApproximation, curves_upward
from pymc_ig.multilevel.pooling import share
from pymc_ig.numerics.linalg.gram import Gram, Inverse

_MOST_EXACT = 200  # parameters above the levels


def exact_information(
    model: Any, p: GaussianApproximation, potentials: Roles | None
) -> Information | None:
    """Return the exact information about the top variables, where F + P would misjudge them."""
    plain, names = p.model.plain, [level.variable for level in p.model.levels]
    size = sum(len(columns) for name, columns in p.columns.items() if name not in names)
    if not (0 < size <= _MOST_EXACT and p.model.has_coefficients):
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
    top = [v for v in p.model.blocks if v.name not in p.conditionals]
    own = np.concatenate([np.zeros(0, int), *(p.columns[v.name] for v in top)])
    matrix, prior, bent = _prior(p, own) if top else (None, p.inverse, [])
    posterior, change = p.inverse, sparse.eye_array(p.model.tangents.shape[1], format="csr")
    if exact is not None:
        change = p.model.from_user()[:, own]
        posterior = Inverse(Gram([], exact.matrix + change[own].T @ matrix @ change[own]))
    layouts, shares = [], [np.zeros(0)]
    for v in top:
        rows = p.model.gradients(v)
        (varying,) = np.nonzero(abs(rows).sum(axis=1))
        before = prior.variances(rows[varying][:, own])
        removed = 1 - share(posterior.variances(rows[varying] @ change), before)
        shares.append(removed + (np.nan if v.name in bent else 0))
        layouts.append(replace(v.layout, kept=varying))
    note = (
        f"No data_share for {listing(bent)}: with its Potentials the prior curves upward here, so "
        "it has no variance. Write a penalty as a distribution, which also makes it a level."
    )
    return layouts, np.concatenate(shares), [note] * bool(bent)


def _prior(
    p: GaussianApproximation, own: np.ndarray
) -> tuple[sparse.csr_array, Inverse, list[str]]:
    """Return the top variables' prior precision, its inverse, and those for which it fails."""
    priors = [name for name, role in p.roles.items() if role == "prior"]
    plain, potentials = p.model.plain, [name for name in priors if name not in p.columns]
    touched = [v.name for v in sources(plain, [plain.factors[name].logp for name in potentials])]
    for dropped, bent in ([], []), (potentials, touched):
        first, *others = (p.matrices[name] for name in priors if name not in dropped)
        matrix = sum(others, first)[own][:, own]
        with suppress(np.linalg.LinAlgError):
            return matrix, Inverse(Gram([], matrix)), bent
    raise curves_upward("prior")
