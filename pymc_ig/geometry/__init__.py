"""The information geometry of families of distributions, on arrays. Knows nothing of PyMC."""

from pymc_ig.geometry.discrete import Bernoulli, Categorical, Poisson
from pymc_ig.geometry.distribution import Distribution, kl
from pymc_ig.geometry.gamma import Beta, Dirichlet, Exponential, Gamma
from pymc_ig.geometry.gaussian import MvNormal, Normal
from pymc_ig.geometry.geodesics import Distance, fisher_rao, geodesic
from pymc_ig.geometry.mixture import Mixture
from pymc_ig.geometry.orders import Interactions, interactions
from pymc_ig.geometry.projections import (
    Pythagoras,
    Submanifold,
    e_projection,
    e_span,
    fixed_moments,
    fixed_natural,
    independence,
    m_projection,
    m_span,
    pythagoras,
)

__all__ = [
    "Bernoulli",
    "Beta",
    "Categorical",
    "Dirichlet",
    "Distance",
    "Distribution",
    "Exponential",
    "Gamma",
    "Interactions",
    "Mixture",
    "MvNormal",
    "Normal",
    "Poisson",
    "Pythagoras",
    "Submanifold",
    "e_projection",
    "e_span",
    "fisher_rao",
    "fixed_moments",
    "fixed_natural",
    "geodesic",
    "independence",
    "interactions",
    "kl",
    "m_projection",
    "m_span",
    "pythagoras",
]
