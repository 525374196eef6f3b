"""Whether a likelihood is built of components, and so likely to have several optima."""

import pymc as pm
from pytensor.graph.traversal import ancestors

from pymc_ig.model.density.complete_data import Integrand


def has_components(f: Integrand) -> bool:
    """Say whether there are discrete latents, or a mixture of like components."""
    if f.discrete:
        return True
    for v in (*f.real, *f.observed):
        for x in ancestors([v.rv], [w.rv for w in f.reading.whole.free if w is not v]):
            if x.owner and isinstance(x.owner.op, pm.Mixture.rv_type):
                kinds = [type(c.owner.op) for c in x.owner.inputs[2:]]
                if len(kinds) == 1 or len(set(kinds)) < len(kinds):
                    return True
    return False
