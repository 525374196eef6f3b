"""Refuse a model whose pm.Data no longer fit each other, as after setting only the covariates."""

import re

import numpy as np
from pytensor.graph.traversal import ancestors

from pymc_ig.core.errors import listing
from pymc_ig.engine.program import evaluate
from pymc_ig.model.reading import Reading

# NumPy and PyTensor have no error class for shapes that do not fit.
_MISMATCH = re.compile("broadcast|mismatch|reshape|SpecifyShape")


def require_matching(reading: Reading) -> None:
    """Run the densities that use a pm.Data of another length than their own observed values."""
    shapes = {v: np.shape(c.data) for v, c in reading.snapshot.items() if v.name and c.type.ndim}
    if not shapes:
        return
    for v in reading.observed:
        used = [x for x in ancestors([v.rv]) if x in shapes]
        if all(set(shapes[x]) & set(v.layout.shape) for x in used):
            continue
        zeros = {w.x: np.zeros(w.layout.shape, w.x.type.dtype) for w in reading.free}
        values = {x: a + 0.5 if a.dtype.kind == "f" else a for x, a in zeros.items()}
        logp = reading.factors[v.name].logp
        try:
            evaluate([logp], {**values, **reading.data})
        except (ValueError, AssertionError) as error:
            if _MISMATCH.search(str(error)):
                raise ValueError(
                    f"{v.name!r} has observed values of shape {v.layout.shape}, which do not fit "
                    f"its pm.Data {listing(f'{x.name} {shapes[x]}' for x in used)}. Give "
                    "pm.set_data all that have a row for each observation, the observed values "
                    "too. Zeros will do for those where only the design matters."
                ) from error
        except IndexError:  # these values need not be in a discrete variable's range
            continue
