"""A model's reading with its latent variables marginalised: a view of what is left."""

from collections.abc import Sequence

import numpy as np
from pytensor.graph.basic import Variable

from pymc_ig.core.errors import NotDefinedError, listing, unknown_name
from pymc_ig.core.layout import listed
from pymc_ig.model.cache import per_reading
from pymc_ig.model.inputs.arguments import as_point
from pymc_ig.model.inputs.points import At, left_out, read_point
from pymc_ig.model.reading import Reading, Var
from pymc_ig.model.structure.dag import sources


class Reduced(Reading):
    """The variables that are left once `latents` are marginalised. It shares `whole`'s symbols.

    Imputed values on which nothing depends are left out too.
    """

    def __init__(self, whole: Reading, latents: tuple[Var, ...]) -> None:
        self._share_model(whole)
        self.whole, self.latents = whole, latents
        self.free = [v for v in whole.free if v not in latents and v not in left_out(whole)]
        self.parameters = [v for v in self.free if v.continuous]
        kept = set(self.free)
        self.hidden = [v for v in whole.free if v not in kept]
        for v, graph in zip(self.parameters, self.forward.outputs, strict=True):
            parents = [p.name for p in sources(whole, [graph], list(latents))]
            if parents:
                raise NotDefinedError(
                    f"The range or origin of {v.name!r} moves with {listing(parents)}, which is "
                    f"marginalised. Add {v.name!r} to marginalize=."
                )

    def on_values(self, graphs: Sequence[Variable], owner: str) -> list[Variable]:
        return self.whole.on_values(graphs, owner)

    def quantity(self, name: str) -> Variable:
        graph = self.whole.quantity(name)
        hidden = sources(self, [graph], self.hidden)
        if hidden:
            raise NotDefinedError(
                f"{name!r} is no function of the parameters once {listing(v.name for v in hidden)} "
                "is marginalised. Leave it out of var_names, or use ig.latent_marginals."
            )
        return graph

    def point(self, at: At | None) -> dict[Variable, np.ndarray]:
        """Return the checked values at `at`, and the data. Values for the latents are ignored."""
        at = as_point(at)
        if isinstance(at, dict):
            hidden = {x for v in self.hidden for x in (v.name, v.u.name)}
            at = {name: value for name, value in at.items() if name not in hidden}
        return read_point(self, {} if at is None and not self.free else at)


def reduced(reading: Reading, names: str | Sequence[str] | None) -> Reduced:
    """Return the reading without the variables that `marginalize=` names."""
    free = {v.name: v for v in reading.free}
    if not free:
        raise NotDefinedError("The model has no free variable, so it has no latent either.")
    wanted = listed(names, "marginalize=")
    if not wanted:
        raise ValueError(f"marginalize= is empty. Name some of {listing(free)}.")
    for name in wanted:
        if name in reading.deterministics:
            behind = sources(reading, [reading.quantity(name)], reading.free)
            raise ValueError(
                f"marginalize= takes free variables, and {name!r} is a Deterministic. Name the "
                f"latent ones among {listing(v.name for v in behind)}."
            )
        if any(v.name == name for v in reading.observed):
            raise ValueError(f"marginalize= takes free variables, and {name!r} is observed.")
        if name not in free:
            raise unknown_name(name, free, "marginalize=")
    return _reduced(reading, tuple(v for v in reading.free if v.name in wanted))


_reduced = per_reading(Reduced)
