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
    sigmoid=special.expit,
    where=np.where,
    trigamma=lambda x: special.zeta(2, x),
    series=lambda term, n, like: sum(term(i) for i in range(n)),
)


@singledispatch
def functions(x: Any) -> SimpleNamespace:
    """Return `exp`, `expm1`, `log`, `log1p`, `sigmoid`, `where` and `trigamma` for arrays like `x`.

    `series(term, n, like)` adds up term(0) to term(n − 1), which have as many axes as `like`.
    """
    return _NUMPY
