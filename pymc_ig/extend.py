"""Teach the library about an Op of your own. Neither registration is needed for a right answer.

`@kernel.register(MyOp)` takes `(op, node)` and returns a function of arrays, which may have leading
batch axes. `@rule.register(MyOp)` takes `(op, call)` and returns a `Pattern` for each output.
"""

from pymc_ig.engine.analysis.dependence import Call, rule
from pymc_ig.engine.analysis.pattern import Pattern
from pymc_ig.engine.kernels import kernel

__all__ = ["Call", "Pattern", "kernel", "rule"]
