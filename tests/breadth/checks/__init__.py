"""For each public call, a function that makes it on a `Trial` and checks the answer.

A check returns, perhaps with a remark, or raises one of the outcomes in `../trial.py`. Simulated
references allow five standard errors, so they find errors of a tenth or a third, and not of 1%.
"""

from importlib import import_module

from tests.breadth.checks.common import CHECKS, GROUPS

for area in "information", "graphs", "posteriors", "latents", "bayesian", "studies", "plots":
    import_module(f"{__name__}.{area}")  # in the order of the table's columns

__all__ = ["CHECKS", "GROUPS"]
