"""The methods of integrating latents out. The first that applies is the default."""

from pymc_ig.latent.discrete import SUM_PRODUCT
from pymc_ig.latent.gaussian import GAUSSIAN
from pymc_ig.latent.laplace import LAPLACE
from pymc_ig.latent.loopy import LOOPY
from pymc_ig.latent.quadrature import QUADRATURE
from pymc_ig.latent.sampling import SAMPLING

METHODS = [GAUSSIAN, SUM_PRODUCT, QUADRATURE, LAPLACE, LOOPY, SAMPLING]
