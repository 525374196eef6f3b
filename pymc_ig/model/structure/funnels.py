"""Find, from the graph, the continuous latents whose removal is likely to remove a funnel."""

import pytensor.scalar as ps
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.math import Dot

from pymc_ig.engine.analysis.degree import degree
from pymc_ig.engine.queries import downstream, scalar_op
from pymc_ig.model.cache import per_reading
from pymc_ig.model.density.posterior import posterior
from pymc_ig.model.reading import Reading, Var
from pymc_ig.model.structure.dag import factors_using, sources, users

_LONG = 100


@per_reading
def evident_latents(reading: Reading) -> list[str]:
    """Name a set that is Gaussian given the rest, or else Gaussian effects with a free scale."""
    ordered = sorted(reading.parameters, key=lambda v: -v.layout.size)
    exact = _jointly_gaussian(posterior(reading).terms, ordered)
    effects = list[Var]()
    for v in ordered:
        if v.layout.size > 1 and _is_effect(reading, v, effects):
            effects.append(v)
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


def _is_effect(reading: Reading, v: Var, larger: list[Var]) -> bool:
    """Say whether the prior is Gaussian, and has a free parent or is multiplied by one.

    What multiplies one of the `larger` effects is that effect's scale.
    """
    found, others = posterior(reading), [w for w in reading.parameters if w is not v]
    if degree([found.terms[found.names.index(v.name)]], [v.u]) > 2:
        return False
    if sources(reading, [reading.factors[v.name].logp], others):
        return True
    graphs = [reading.factors[name].logp for name in (v.name, *factors_using(reading, v))]
    own = downstream(graphs, [v.x])
    scales = downstream(graphs, [w.x for w in others if w not in larger])
    scales -= downstream(graphs, [w.x for w in larger])
    # It may be shifted first, as in a (θ − b); but a residual y − θ is scaled by the noise.
    shifted = downstream(graphs, [w.x for w in (*reading.observed, *larger)])
    own_products = own - (shifted & downstream(graphs, [w.x for w in others]))
    return any(
        any(x in scales and x not in own for x in node.inputs)
        and any(x in own_products and degree([x], [v.x]) == 1 for x in node.inputs)
        for node in toposort(graphs)
        if isinstance(scalar_op(node) or getattr(node.op, "core_op", node.op), ps.Mul | Dot)
    )
