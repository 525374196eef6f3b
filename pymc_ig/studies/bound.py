"""The bound that goes with `at=`: standard, hybrid or Bayesian."""

from collections.abc import Sequence
from typing import Any

from pymc_ig.bayesian.crb import bayesian_crb
from pymc_ig.bayesian.information import hybrid_information
from pymc_ig.information.bound import Bound
from pymc_ig.information.fisher import fisher_information
from pymc_ig.model.experiment import Kind
from pymc_ig.model.inputs.points import At
from pymc_ig.model.potentials import Roles

CONDITIONS = {
    "standard": "The standard bound holds for unbiased estimators. A biased one may lie below it "
    "at some true values, and pays for that at others.",
    "hybrid": "The hybrid bound holds, for the random variables too, only for estimators whose "
    "mean error does not vary with the fixed values. Others may lie below it.",
    "bayesian": "The Bayesian bound holds for every estimator, on average over the prior.",
}


def matching_bound(
    model: Any,
    at: At | None,
    kind: Kind,
    names: Sequence[str] | None,
    potentials: Roles | None,
    draws: int | None,
    seed: int,
) -> Bound:
    """Return the bound of this kind on the named quantities."""
    options: dict[str, Any] = {"potentials": potentials, "random_seed": seed}
    options |= {} if draws is None else {"draws": draws}
    if kind == "standard":
        return fisher_information(model, at, **options).crb(names)
    if kind == "hybrid":
        return hybrid_information(model, at=at, **options).crb(names)
    return bayesian_crb(model, var_names=names, **options)
