"""Which latents to marginalise, so that the posterior of the rest has no funnel."""

import pytensor.scalar as ps
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.math import Dot

from pymc_ig.engine.analysis.degree import degree
from pymc_ig.engine.queries import downstream, scalar_op
from pymc_ig.model.cache import per_reading
from pymc_ig.model.density.log_density import posterior_terms
from pymc_ig.model.reading import Reading, Var
from pymc_ig.model.structure.dag import factors_using, users
from pymc_ig.model.structure.effects import random_effects

_LONG = 100  # elements, beyond which a vector is too costly to leave in a dense fit


@per_reading
def suggested_latents(reading: Reading) -> list[str]:
    """Name a set that is Gaussian given the rest, or else Gaussian effects with a free scale."""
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
