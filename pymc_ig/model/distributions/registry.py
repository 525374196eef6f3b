"""One record of rules for each PyMC distribution, in `RULES`. See docs/extending.md to add one.

A distribution without a record still gets right answers, by quadrature or simulation.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.distribution import PartialObservedRV
from pymc.distributions.mixture import MixtureRV, _HurdleRV
from pymc.distributions.multivariate import ZeroSumNormalRV, _LKJCholeskyCovRV
from pymc.distributions.timeseries import GARCH11RV, AutoRegressiveRV, EulerMaruyamaRV, RandomWalkRV
from pymc.distributions.truncated import TruncatedRV
from pytensor.graph.basic import Variable

from pymc_ig.engine.rewrite import held
from pymc_ig.model.cache import forget_readings
from pymc_ig.model.distributions import (
    continuous,
    discrete,
    missing,
    mixtures,
    multivariate,
    series,
    spatial,
)
from pymc_ig.model.distributions.closed_form import (
    ClosedForm,
    ClosedForms,
    InformationRule,
    MatrixFormula,
    joined,
    parameters,
)
from pymc_ig.model.reading import Reading, Var
from pymc_ig.numerics.formulas import fisher


@dataclass(frozen=True)
class DistributionRules:
    """What is known of one distribution. Every field is optional."""

    # The Fisher matrix of one scalar observation, in the parameters in the order of `logp`.
    formula: MatrixFormula | None = None
    # The places of the parameters that shift and scale the value, or with `of_log` its logarithm.
    # With `formula`, they give the information of the distribution as a prior.
    location: int | None = None
    scale: int | None = None
    of_log: bool = False

    # Information that those do not give: as a likelihood; as a prior, in the coordinates of its
    # default transform; and along its standardised value.
    fisher: InformationRule | None = None
    prior_information: Callable[[Reading, Var], ClosedForms] | None = None
    standardised: InformationRule | None = None
    # Simpler distributions and their values, whose densities multiply to this one.
    split: Callable[[Variable, Variable], series.Parts] | None = None

    # Approximations, for the metric of the weighted bound: as a likelihood, and for a prior that
    # may be taken as normal, the place of its location, which its scale follows.
    approximate_fisher: InformationRule | None = None
    approximate_location: int | None = None

    # The least and greatest values of a discrete variable, given an `IntervalAnalysis`.
    value_range: Callable[[Any, Variable], discrete.Range] | None = None

    # Where PyMC's density lacks its normaliser: the log of its integral, and as a graph the part
    # of that which changes with the parameters.
    log_mass: Callable[[Reading, Var], float] | None = None
    log_normaliser: Callable[[Reading, Var], Variable] | None = None
    # Where PyMC loses digits in the tails: the log density, from (u, *parameters), and draws of u
    # that are mended, from (rng, u, *parameters).
    stable_logp: Callable[..., Variable] | None = None
    redraw_tails: Callable[..., np.ndarray] | None = None
    # The precision matrix that it was given, if any.
    precision: Callable[[Variable], Variable | None] | None = None

    is_normal: bool = False  # scalar or multivariate
    is_flat: bool = False
    is_mixture: bool = False  # its inputs are the generator, the weights and the components
    is_series: bool = False  # each element is drawn given the earlier ones
    is_autoregression: bool = False
    has_point_mass: bool = False

    @property
    def lacks_normaliser(self) -> bool:
        return self.log_mass is not None


def rules(rv: Variable) -> DistributionRules:
    """Return the record of a random variable's distribution; an empty one if it is unknown."""
    op = getattr(rv.owner.op, "core_op", rv.owner.op)  # `pymc.dims` wraps the plain Op
    for cls in type(op).__mro__:
        known = RULES.get(cls) or RULES.get(cls.__name__)
        if known:
            # A subclass may have another density, and so inherits no formula.
            return known if cls is type(op) or not known.formula else _UNKNOWN
    return _UNKNOWN


def is_multivariate_normal(rv: Variable) -> bool:
    return rules(rv).is_normal and rv.owner.op.ndim_supp == 1


def scale_place(formula: MatrixFormula) -> int | None:
    """Return which parameter of a built-in formula is the scale, if one is."""
    return next((known.scale for known in RULES.values() if known.formula is formula), None)


def split(rv: Variable, value: Variable) -> series.Parts:
    """Return simple distributions and their values, whose densities multiply to that of `rv`."""
    rule = rules(rv).split
    return rule(rv, value) if rule else [(rv, value)]


def closed_forms(rv: Variable, value: Variable) -> ClosedForms:
    """Return the Fisher information of `rv` at `value`, or None if it has no closed form."""
    return joined([_fisher(*part) for part in split(rv, value)])


def _fisher(rv: Variable, value: Variable) -> ClosedForms:
    known = rules(rv)
    if known.fisher:
        return known.fisher(rv, value)
    formula = known.formula or REGISTERED.get(type(rv.owner.op))
    if formula is None or rv.owner.op.ndim_supp:
        return None
    return [ClosedForm(formula, parameters(rv), value)]


def standardised_forms(rv: Variable, x: Variable) -> ClosedForms:
    """Return the information along the standardised value, such as (x − μ)/σ, if there is one.

    That value is the first parameter of each closed form.
    """
    return joined([_standardised(*part) for part in split(rv, x)])


def _standardised(rv: Variable, x: Variable) -> ClosedForms:
    known = rules(rv)
    if known.standardised:
        return known.standardised(rv, x)
    if known.formula is None or known.scale is None:
        return None
    params = parameters(rv)
    scale = params[known.scale]
    if known.location is None:
        along, z = known.scale, pt.log(x / scale)
    else:
        along = known.location
        z = ((pt.log(x) if known.of_log else x) - params[along]) / scale
    weight = held(known.formula(*params)[along][along] * scale**2)
    return [ClosedForm(lambda _, w: [[w, 0], [0, 0]], [z, weight], x)]


_UNKNOWN = DistributionRules()
RULES: dict[type | str, DistributionRules] = {
    # Continuous scalars
    pm.Normal.rv_type: DistributionRules(fisher.normal, location=0, scale=1, is_normal=True),
    pm.LogNormal.rv_type: DistributionRules(fisher.normal, location=0, scale=1, of_log=True),
    pm.StudentT.rv_type: DistributionRules(fisher.student_t, location=1, scale=2),
    pm.Cauchy.rv_type: DistributionRules(fisher.cauchy, location=0, scale=1),
    pm.Laplace.rv_type: DistributionRules(fisher.laplace, location=0, scale=1),
    pm.Logistic.rv_type: DistributionRules(fisher.logistic, location=0, scale=1),
    pm.HalfNormal.rv_type: DistributionRules(fisher.normal, scale=1),
    pm.HalfCauchy.rv_type: DistributionRules(fisher.half_cauchy, scale=0),
    pm.HalfStudentT.rv_type: DistributionRules(fisher.half_student_t, scale=1),
    pm.Exponential.rv_type: DistributionRules(fisher.exponential, scale=0),
    pm.Weibull.rv_type: DistributionRules(fisher.weibull, scale=1),
    pm.Gamma.rv_type: DistributionRules(
        fisher.gamma,
        scale=1,
        fisher=continuous.gamma_fisher,
        prior_information=continuous.gamma_prior,
    ),
    pm.InverseGamma.rv_type: DistributionRules(
        fisher.inverse_gamma,
        scale=1,
        fisher=partial(continuous.gamma_fisher, sign=-1),
        prior_information=partial(continuous.gamma_prior, sign=-1),
    ),
    pm.Beta.rv_type: DistributionRules(
        fisher.beta,
        fisher=continuous.beta_fisher,
        prior_information=continuous.beta_prior,
        stable_logp=continuous.logit_beta_logp,
        redraw_tails=continuous.redraw_beta_tails,
    ),
    pm.Uniform.rv_type: DistributionRules(prior_information=continuous.uniform_prior),
    pm.Gumbel.rv_type: DistributionRules(approximate_location=0),
    pm.Moyal.rv_type: DistributionRules(approximate_location=0),
    pm.SkewNormal.rv_type: DistributionRules(approximate_location=0),
    pm.TruncatedNormal.rv_type: DistributionRules(approximate_location=0),
    pm.SkewStudentT.rv_type: DistributionRules(approximate_location=2),
    pm.Flat.rv_type: DistributionRules(is_flat=True),
    pm.HalfFlat.rv_type: DistributionRules(is_flat=True),
    # Discrete
    pm.Poisson.rv_type: DistributionRules(fisher.poisson, value_range=discrete.count_range),
    pm.Geometric.rv_type: DistributionRules(fisher.geometric, value_range=lambda *_: (1, np.inf)),
    pm.Bernoulli.rv_type: DistributionRules(
        fisher=discrete.bernoulli_fisher, value_range=lambda *_: (0, 1)
    ),
    pm.Binomial.rv_type: DistributionRules(
        fisher=discrete.binomial_fisher, value_range=discrete.successes_range
    ),
    pm.NegativeBinomial.rv_type: DistributionRules(
        fisher=discrete.negative_binomial_fisher, value_range=discrete.count_range
    ),
    pm.Categorical.rv_type: DistributionRules(
        fisher=discrete.categorical_fisher, value_range=discrete.categorical_range
    ),
    pm.Multinomial.rv_type: DistributionRules(
        fisher=discrete.multinomial_fisher, value_range=discrete.multinomial_range
    ),
    pm.BetaBinomial.rv_type: DistributionRules(value_range=discrete.successes_range),
    pm.DirichletMultinomial.rv_type: DistributionRules(value_range=discrete.multinomial_range),
    pm.DiscreteUniform.rv_type: DistributionRules(value_range=discrete.bounded_range),
    pm.DiscreteWeibull.rv_type: DistributionRules(value_range=discrete.count_range),
    pm.HyperGeometric.rv_type: DistributionRules(
        value_range=partial(discrete.successes_range, trials=2)
    ),
    # Multivariate
    pm.MvNormal.rv_type: DistributionRules(
        fisher=multivariate.normal_fisher,
        standardised=multivariate.normal_standardised,
        precision=multivariate.normal_precision,
        is_normal=True,
    ),
    pm.MvStudentT.rv_type: DistributionRules(approximate_location=1),
    ZeroSumNormalRV: DistributionRules(
        prior_information=multivariate.zero_sum_prior,
        standardised=multivariate.zero_sum_standardised,
    ),
    pm.Dirichlet.rv_type: DistributionRules(
        fisher=multivariate.dirichlet_fisher, prior_information=multivariate.dirichlet_prior
    ),
    _LKJCholeskyCovRV: DistributionRules(
        standardised=partial(multivariate.lkj_standardised, _standardised)
    ),
    # Spatial
    pm.CAR.rv_type: DistributionRules(log_mass=spatial.car_log_mass),
    pm.ICAR.rv_type: DistributionRules(
        prior_information=spatial.icar_prior,
        log_mass=spatial.icar_log_mass,
        log_normaliser=spatial.icar_log_normaliser,
    ),
    # Time series. That of pymc-extras goes by its name, since it may not be installed.
    AutoRegressiveRV: DistributionRules(
        split=series.split_autoregression, is_series=True, is_autoregression=True
    ),
    RandomWalkRV: DistributionRules(split=series.split_random_walk, is_series=True),
    GARCH11RV: DistributionRules(is_series=True),
    EulerMaruyamaRV: DistributionRules(is_series=True),
    "DiscreteMarkovChainRV": DistributionRules(
        value_range=discrete.markov_chain_range, is_series=True
    ),
    # Built of other distributions
    MixtureRV: DistributionRules(
        fisher=partial(mixtures.extra_zeros_fisher, _fisher),
        approximate_fisher=partial(mixtures.complete_data_fisher, closed_forms),
        value_range=discrete.mixture_range,
        is_mixture=True,
    ),
    _HurdleRV: DistributionRules(
        fisher=partial(mixtures.extra_zeros_fisher, _fisher),
        approximate_fisher=partial(mixtures.complete_data_fisher, closed_forms),
    ),
    PartialObservedRV: DistributionRules(fisher=partial(missing.partial_fisher, _fisher)),
    CensoredRV: DistributionRules(value_range=discrete.censored_range, has_point_mass=True),
    TruncatedRV: DistributionRules(value_range=discrete.bounded_range),
    pm.DiracDelta.rv_type: DistributionRules(
        value_range=discrete.constant_range, has_point_mass=True
    ),
}
REGISTERED: dict[type, MatrixFormula] = {}  # by users


def register_information(distribution: Any, form: MatrixFormula) -> None:
    """Give a scalar distribution a closed form for its Fisher matrix.

    Parameters
    ----------
    distribution
        A distribution class such as `pm.Gumbel`, or a variable made by `pm.CustomDist`.
    form
        A function of the distribution's parameters, as NumPy arrays in the order that its `logp`
        takes them. It returns the Fisher matrix of one observation as nested lists, a row and a
        column per parameter, with entries that broadcast against the observations.
    """
    owner = getattr(distribution, "owner", None)
    op_type = type(owner.op) if owner else getattr(distribution, "rv_type", None)
    if not (isinstance(op_type, type) and hasattr(op_type, "dist_params") and callable(form)):
        raise TypeError(
            "register_information takes a distribution class such as pm.Gumbel, or a variable made "
            "by pm.CustomDist, and then a function of its parameters."
        )
    REGISTERED[op_type] = form
    forget_readings()
