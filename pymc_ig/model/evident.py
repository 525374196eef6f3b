"""Find, from the graph, the continuous latents whose removal is likely to remove a funnel."""

import pytensor.scalar as ps
from pytensor.graph.traversal import toposort
from pytensor.tensor.math import Dot

from pymc_ig.model.cache import per_reading
from pymc_ig.model.degree import degree
from pymc_ig.model.engine.rewrite import downstream, scalar_op
from pymc_ig.model.posterior import posterior
from pymc_ig.model.reading import Reading, Var
from pymc_ig.model.regularity import sources

_LONG = 100


@per_reading
def evident_latents(reading: Reading) -> list[str]:
    """Name a set that is Gaussian given the rest, or else Gaussian effects with a free scale."""
    terms, exact = posterior(reading).terms, list[Var]()
    ordered = sorted(reading.parameters, key=lambda v: -v.layout.size)
    for v in ordered:
        if degree(terms, [w.u for w in (*exact, v)]) <= 2:
            exact.append(v)
    effects = list[Var]()
    for v in ordered:
        if v.layout.size > 1 and _is_effect(reading, v, effects):
            effects.append(v)
    chosen = exact if set(effects[:1]) <= set(exact) else effects
    # A marginal posterior is fitted densely, so other long vectors, as of nuisances, go too.
    whole = chosen + [v for v in ordered if chosen and v.layout.size > _LONG and v not in chosen]
    chosen = whole if len(whole) < len(ordered) else chosen
    return [v.name for v in chosen] if len(chosen) < len(ordered) else []


def _is_effect(reading: Reading, v: Var, larger: list[Var]) -> bool:
    """Say whether the prior is Gaussian, and has a free parent or is multiplied by one.

    What multiplies one of the `larger` effects is that effect's scale.
    """
    found, others = posterior(reading), [w for w in reading.parameters if w is not v]
    if degree([found.terms[found.names.index(v.name)]], [v.u]) > 2:
        return False
    if sources(reading, [reading.factors[v.name].logp], others):
        return True
    graphs = [f.logp for f in reading.factors.values()]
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
