"""The quantities that a Bayesian bound is for, and their gradients at draws from the prior."""

from collections.abc import Sequence

import numpy as np

from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.core.notes import Code
from pymc_ig.engine.batches import Values, count, first
from pymc_ig.engine.program import Program, rows
from pymc_ig.model.checks.regularity import require_differentiable
from pymc_ig.model.checks.smoothness import nonsmooth_under_prior
from pymc_ig.model.local.by_draw import CachedJacobian
from pymc_ig.model.local.joint import JointDistribution
from pymc_ig.model.structure.dag import sources
from pymc_ig.numerics.linalg.assembly import flat


class BoundedQuantities:
    """Free variables and Deterministics, in `u`. Their Jacobian has entries at `rows` and `cols`.

    `smooth` marks the elements whose gradient is continuous, and `gradient_inputs` holds the
    symbols on which any gradient depends.
    """

    def __init__(self, joint: JointDistribution, names: Sequence[str], sample: Values) -> None:
        if not names:
            raise ValueError("var_names is empty. Name a variable, or pass None for all.")
        reading, point = joint.reading, first(sample)
        quantities = [reading.quantity(name) for name in names]
        unknown = [v for v in reading.free if v.x not in point and not v.continuous]
        for name, graph in zip(names, quantities, strict=True):
            used = sources(reading, [graph], reading.observed + unknown)
            if used:
                raise NotDefinedError(
                    f"{name!r} is made of data or discrete values ({listing(v.name for v in used)})"
                    ", so it has no gradient to bound. Leave it out of var_names.",
                    Code.QUANTITY_REFUSED,
                    [name],
                )
            require_differentiable(reading, name, graph, joint.on_user_scale(point))
        graphs = reading.unconstrained(quantities)
        derived = [i for i, name in enumerate(names) if name in reading.deterministics]
        random = [v.u for v in joint.random]
        nonsmooth = nonsmooth_under_prior([graphs[i] for i in derived], random, sample)
        self._program = Program(graphs, reading.backend)
        undefined = [i for i, x in enumerate(self._program(sample)) if not np.isfinite(x).all()]
        for i in [derived[i] for i in nonsmooth.broken] + undefined:
            raise NotDefinedError(
                f"{names[i]!r} jumps, or is undefined for some values that the prior "
                "allows, so it has no Bayesian bound. Leave it out of var_names.",
                Code.QUANTITY_REFUSED,
                [names[i]],
            )
        self._slopes = [CachedJacobian(reading, [graph], point) for graph in graphs]
        shapes = [slopes.shapes[0] for slopes in self._slopes]
        self.layouts = [reading.layout(*pair) for pair in zip(names, shapes, strict=True)]
        sizes = [layout.size for layout in self.layouts]
        self.size, starts = sum(sizes), np.cumsum([0, *sizes])
        self._entries = [flat(slopes.example) for slopes in self._slopes]
        self.rows = np.concatenate(
            [e.rows + i for e, i in zip(self._entries, starts, strict=False)]
        )
        self.cols = np.concatenate([e.cols for e in self._entries])
        kinked = {derived[i] for i in nonsmooth.kinked}
        self.smooth = np.repeat([i not in kinked for i in range(len(names))], sizes)
        self.gradient_inputs = set().union(*(s.inputs for s in self._slopes)) & set(random)
        self.width = max(len(self.rows), *(slopes.width for slopes in self._slopes))

    def __call__(self, values: Values) -> np.ndarray:
        """Return the elements: (element, draw)."""
        return np.hstack(rows(self._program, values)).T

    def gradient(self, values: Values) -> np.ndarray:
        """Return the Jacobian's entries: (entry, draw), with one column if they do not vary."""
        n = count(values) if self.gradient_inputs else 1
        parts = [
            (flat(slopes(values)) if slopes.inputs else entries).values.T
            for slopes, entries in zip(self._slopes, self._entries, strict=True)
        ]
        return np.concatenate([np.broadcast_to(x, (len(x), n)) for x in parts])
