"""Elementary functions for whichever kind of array a formula is given."""

from functools import singledispatch
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import special

_NUMPY = SimpleNamespace(
    exp=np.exp,
    expm1=np.expm1,
    log=np.log,
    log1p=np.log1p,
    where=np.where,
    trigamma=lambda x: special.zeta(2, x),
)


@singledispatch
def functions(x: Any) -> SimpleNamespace:
    """Return `exp`, `expm1`, `log`, `log1p`, `where` and `trigamma` for arrays like `x`."""
    return _NUMPY
