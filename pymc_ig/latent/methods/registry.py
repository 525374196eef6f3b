"""The methods of integrating latents out. The first that applies is the default."""

from pymc_ig.latent.methods.discrete import SUM_PRODUCT
from pymc_ig.latent.methods.gaussian import GAUSSIAN
from pymc_ig.latent.methods.laplace import LAPLACE
from pymc_ig.latent.methods.loopy import LOOPY
from pymc_ig.latent.methods.quadrature import QUADRATURE
from pymc_ig.latent.methods.sampling import SAMPLING

METHODS = [GAUSSIAN, SUM_PRODUCT, QUADRATURE, LAPLACE, LOOPY, SAMPLING]


def draws_have_density(name: str) -> bool:
    """Look this property up by the name that a stored result records."""
    return all(method.draws_have_density for method in METHODS if method.name == name)
