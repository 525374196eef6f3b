"""Factorise symmetric matrices and read variances from them without forming an inverse."""

from pymc_ig.numerics.linalg.definite import Factorisation, factorise
from pymc_ig.numerics.linalg.semidefinite import Semidefinite, factorise_semidefinite

__all__ = ["Factorisation", "Semidefinite", "factorise", "factorise_semidefinite"]
