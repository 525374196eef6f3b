"""Which variables are random effects. `fit`, `compare` and `hierarchy` all ask here.

A random effect has hyperparameters, in one of two forms:

- centred, a ~ Normal(mu, tau): its distribution has free parents;
- non-centred, mu + tau · z: it lies about zero, and the model uses it only times a scale.

Each call then takes those that its method can handle. `hierarchy` needs a centred equivalent,
`fit` marginalises the `suggested_latents`, and BIC is refused for the `latent_levels`.
"""

from dataclasses import dataclass

import pytensor.scalar as ps
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.math import Dot

from pymc_ig.engine.analysis.degree import degree
from pymc_ig.engine.batches import Values
from pymc_ig.engine.queries import downstream, scalar_op
from pymc_ig.model.cache import per_reading
from pymc_ig.model.density.log_density import posterior_terms
from pymc_ig.model.distributions.ranges import example_values
from pymc_ig.model.reading import Reading, Var
from pymc_ig.model.reduced import Reduced
from pymc_ig.model.structure.dag import factors_using, sources, users
from pymc_ig.model.structure.non_centred import CentredForm, Scaling, find_scaling, fixed_scales

_LONG = 100  # elements, beyond which a vector is too costly to leave in a dense fit


@dataclass(frozen=True)
class Effect:
    """How a random effect depends on its hyperparameters."""

    parents: list[Var]  # the parameters of its distribution
    scaling: Scaling | None  # if it is non-centred

    @property
    def scales(self) -> list[Var]:
        """The parameters that multiply it."""
        return self.scaling.scales if self.scaling else []

    def centred_form(self, point: Values) -> CentredForm | None:
        """Return the equivalent centred effects, if it is non-centred and they exist."""
        return self.scaling.centred_form(point) if self.scaling else None


@per_reading
def random_effects(reading: Reading) -> dict[Var, Effect]:
    """Return the random effects, discrete ones included, in the model's order."""
    example, effects = example_values(reading), {}
    for v in reading.free:
        parents = _parents(reading, v)
        scaling = find_scaling(reading, v, example) if v.continuous else None
        if parents or scaling:
            effects[v] = Effect(parents, scaling)
    return effects


def _parents(reading: Reading, v: Var) -> list[Var]:
    """Return what a distribution depends on, leaving out the slopes in Bambi's intercept."""
    used = [p for p in sources(reading, [reading.factors[v.name].logp]) if p is not v]
    written = set(ancestors(v.rv.owner.inputs)) if used else set()
    return [p for p in used if p.rv in written]


def centred_vectors(reading: Reading, among: list[Var]) -> list[str]:
    """Name the centred vectors whose joint density with a parent `among` these has a funnel."""
    variables = set(among)
    return [
        v.name
        for v, effect in random_effects(reading).items()
        if v in variables and v.layout.size > 1 and variables.intersection(effect.parents)
    ]


def latent_levels(reading: Reduced) -> list[str]:
    """Name the effects with a hyperparameter that reaches the data through effects alone.

    Until they are marginalised, the likelihood cannot identify that hyperparameter.
    """
    whole, example = reading.whole, example_values(reading.whole)
    effects = {v: effect for v, effect in random_effects(whole).items() if v in reading.free}
    non_centred = tuple(
        v for v, effect in effects.items() if effect.scales and effect.centred_form(example)
    )
    factors = fixed_scales(whole, non_centred).factors
    direct = sources(reading, [factors[v.name].logp for v in reading.observed])
    indirect = set(reading.parameters).difference(direct)
    return [
        v.name
        for v, effect in effects.items()
        if indirect.intersection(effect.parents + (effect.scales if v in non_centred else []))
    ]


@per_reading
def suggested_latents(reading: Reading) -> list[str]:
    """Name the latents whose removal is likely to leave a posterior without a funnel.

    They are a set that is Gaussian given the rest, or else the effects with Gaussian priors.
    """
    ordered = sorted(reading.parameters, key=lambda v: -v.layout.size)
    exact = _jointly_gaussian([term.logp for term in posterior_terms(reading)], ordered)
    effects = _gaussian_effects(reading, ordered)
    chosen = exact if set(effects[:1]) <= set(exact) else effects
    # A marginal posterior is fitted densely, so other long vectors, as of nuisances, go too.
    whole = chosen + [v for v in ordered if chosen and v.layout.size > _LONG and v not in chosen]
    chosen = whole if len(whole) < len(ordered) else chosen
    return [v.name for v in chosen] if len(chosen) < len(ordered) else []


def _jointly_gaussian(terms: list[Variable], ordered: list[Var]) -> list[Var]:
    """Take each variable in turn if the terms stay quadratic in all that are taken.

    A run of variables is tried at once, and halved only if it fails.
    """
    places = users(dict(enumerate(terms)))
    taken, runs = list[Var](), [ordered]
    while runs:
        run = runs.pop()
        touched = {terms[i] for v in run for i in places.get(v.u, ())}
        if degree(list(touched), [v.u for v in taken + run]) <= 2:
            taken += run
        elif len(run) > 1:
            half = len(run) // 2
            runs += [run[half:], run[:half]]
    return taken


def _gaussian_effects(reading: Reading, ordered: list[Var]) -> list[Var]:
    """Return the vectors with Gaussian priors that are random effects or latent factors."""
    effects = random_effects(reading)
    priors = {term.name: term.logp for term in reversed(posterior_terms(reading))}
    gaussian = [v for v in ordered if v.layout.size > 1 and degree([priors[v.name]], [v.u]) <= 2]
    scales = {scale for v in gaussian if v in effects for scale in effects[v].scales}
    chosen = list[Var]()
    for v in gaussian:
        effect = effects.get(v)
        if effect and effect.parents:
            chosen.append(v)
        elif effect and effect.scales:
            # An integral over both an effect and its scale would have the funnel inside it.
            if set(chosen).isdisjoint(effect.scales):
                chosen.append(v)
        elif v not in scales and _has_loading(reading, v, chosen):
            chosen.append(v)
    return chosen


def _has_loading(reading: Reading, v: Var, larger: list[Var]) -> bool:
    """Say whether a parameter multiplies `v`, as in a factor or an item response model.

    What multiplies one of the `larger` latents is that one's loading, and no latent itself.
    """
    others = [w for w in reading.parameters if w is not v]
    graphs = [reading.factors[name].logp for name in (v.name, *factors_using(reading, v))]
    own = downstream(graphs, [v.x])
    loadings = downstream(graphs, [w.x for w in others if w not in larger])
    loadings -= downstream(graphs, [w.x for w in larger])
    # It may be shifted first, as in a (θ − b); but a residual y − θ is scaled by the noise.
    shifted = downstream(graphs, [w.x for w in (*reading.observed, *larger)])
    own_products = own - (shifted & downstream(graphs, [w.x for w in others]))
    return any(
        any(x in loadings and x not in own for x in node.inputs)
        and any(x in own_products and degree([x], [v.x]) == 1 for x in node.inputs)
        for node in toposort(graphs)
        if isinstance(scalar_op(node) or getattr(node.op, "core_op", node.op), ps.Mul | Dot)
    )
