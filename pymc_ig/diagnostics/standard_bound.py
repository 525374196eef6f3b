"""The Cramér-Rao bound at the posterior mean, and the share of precision owed to the data."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from pymc_ig.core.errors import NotDefinedError
from pymc_ig.core.layout import Layout, blocks
from pymc_ig.engine.batches import Values
from pymc_ig.information.discrete_latents import summed_out
from pymc_ig.information.fisher import expected, require_sampling_distribution
from pymc_ig.information.marginal import marginal_expected, reaches_data, require_roles
from pymc_ig.latent import marginal
from pymc_ig.model.charts import chart
from pymc_ig.model.inputs.points import discrete_latents, mean_point
from pymc_ig.model.local.prior import prior_information
from pymc_ig.model.potentials import Roles, potentials_with_role
from pymc_ig.model.reading import Reading
from pymc_ig.model.structure.dag import sources
from pymc_ig.multilevel.data_share import hyperparameter_shares
from pymc_ig.multilevel.pooling import variance_ratio
from pymc_ig.numerics.linalg.gram import Gram, Inverse


class StandardBound(NamedTuple):
    """Each element's bound and data share, and why one is missing or infinite."""

    crb: np.ndarray
    crb_mcse: np.ndarray
    data_share: np.ndarray
    reason: np.ndarray


def standard_bound(
    reading: Reading,
    draws: Values,
    layouts: Sequence[Layout],
    smooth: Sequence[str],
    potentials: Roles | None,
    rng: np.random.Generator,
) -> StandardBound:
    """Return the bound and data share of the `smooth` quantities, and NaN for the others."""
    whole, size, where = reading, sum(layout.size for layout in layouts), blocks(layouts)
    missing = np.full(size, np.nan)
    out = StandardBound(missing, missing.copy(), missing.copy(), np.full(size, "", object))
    try:
        require_sampling_distribution(reading, potentials)
        information, names = expected, discrete_latents(reading)
        if names and summed_out(reading):
            m = marginal(reading, names, potentials, method="sum-product")
            require_roles(m, potentials)
            hidden = [v for v in reading.free if v not in m.reading.free]
            smooth = [n for n in smooth if not sources(reading, [reading.quantity(n)], hidden)]
            for name in where.keys() - smooth:
                out.reason[where[name]] = "No standard bound: it is a latent, or made of one."
            reading = m.reading
            if reaches_data(m):
                information = partial(marginal_expected, m)
        at = np.r_[(*(where[name] for name in smooth), slice(0, 0))]
        point = mean_point(reading, draws)
        coordinates = chart(reading, "unconstrained")
        fisher = information(coordinates, point, rng, tolerance=0.02)
        _, gradients = coordinates.gradients(point, smooth)
        out.crb[at], out.crb_mcse[at] = fisher.variances(gradients)
    except NotDefinedError as error:
        out.reason[:] = f"No standard bound: {error}"
        return out
    out.reason[np.isinf(out.crb)] = "Without the priors the data do not determine it: crb is inf."
    try:
        priors = potentials_with_role(reading, potentials, "prior")
        matrix, blind, unknown = prior_information(reading, point, priors)
        prior = Gram([], matrix)
        before, after = (Inverse(s).variances(gradients) for s in (prior, fisher.gram + prior))
    except NotDefinedError as error:
        out.reason[at] += f" No data share: {error}"
        return out
    except np.linalg.LinAlgError:
        out.reason[at] += " No data share: the priors have no definite curvature at the mean."
        return out
    out.data_share[at] = 1 - variance_ratio(after, before, undefined=np.nan)
    out.reason[at[np.isinf(after)]] += " No data share: data and priors together leave it free."
    above = hyperparameter_shares(whole, point, potentials)
    for name in above.keys() & set(smooth):
        out.data_share[where[name]] = above[name]
    for name in set(blind).intersection(smooth) - above.keys():
        unseen = np.r_[where[name]][np.isinf(out.crb[where[name]])]
        out.data_share[unseen] = np.nan
        out.reason[unseen] += " No data share: it is no location or scale of its children's prior."
    for name in set(unknown).intersection(smooth):
        out.data_share[where[name]] = np.nan
        out.reason[where[name]] += " No data share: its prior has no second derivative."
    return out
