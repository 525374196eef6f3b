"""Forward derivatives through a Scan, as one more loop over the same steps.

PyTensor's way, to transpose the pullback, adds two longer loops and takes seconds to build them.
These graphs only run on our kernels, and cannot be differentiated again.
"""

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.graph.traversal import toposort
from pytensor.scan.op import Scan

from pymc_ig.engine.derivatives.reverse import pushforward
from pymc_ig.engine.kernels import core_shape, kernel
from pymc_ig.engine.kernels.scalars import Kernel
from pymc_ig.engine.kernels.scan import scan_kernel
from pymc_ig.engine.program import Program
from pymc_ig.engine.queries import downstream, is_float
from pymc_ig.engine.rewrite import rebuild


def scans(outputs: Sequence[Variable], wrt: Sequence[Variable]) -> list[Apply]:
    """Return the loops that carry a derivative, in order."""
    loops = [node for node in toposort(outputs, blockers=wrt) if isinstance(node.op, Scan)]
    varying = downstream(outputs, wrt) if loops else set()
    return [node for node in loops if any(v in varying and is_float(v) for v in node.inputs)]


def along(
    outputs: Sequence[Variable], wrt: Sequence[Variable], tangents: Sequence[Variable]
) -> list[Variable]:
    """Return directional derivatives: PyTensor's between the loops, and ours through them."""
    loops = scans(outputs, wrt)
    if not loops:
        return pushforward(outputs, wrt, tangents)
    varying, known = downstream(outputs, wrt), dict(zip(wrt, tangents, strict=True))
    cuts: dict[Variable, Variable] = {}  # a free input in place of each loop output

    def between_loops(graphs: Sequence[Variable]) -> list[Variable]:
        slopes = pushforward(rebuild(graphs, cuts), list(known), list(known.values()))
        return rebuild(slopes, {cut: v for v, cut in cuts.items()})

    for node in loops:
        moving = [i for i, v in enumerate(node.inputs) if v in varying and is_float(v)]
        inputs = [*node.inputs, *between_loops([node.inputs[i] for i in moving])]
        slopes = Apply(_Tangent(node, moving), inputs, [v.type() for v in node.outputs]).outputs
        for v, slope in zip(node.outputs, slopes, strict=True):
            cuts[v] = v.type()
            if is_float(v):
                known[cuts[v]] = slope
    return between_loops(outputs)


class _Tangent(Op):
    """A loop's tangents, from its inputs and then the tangents of those that are `moving`."""

    def __init__(self, loop: Apply, moving: list[int]) -> None:
        op: Scan = loop.op
        self.loop, self.moving, self.info = loop, moving, op.info
        outer = op.get_oinp_iinp_iout_oout_mappings()["outer_inp_from_inner_inp"]
        states = range(op.info.n_seqs, len(op.inner_inputs) - op.info.n_non_seqs)
        self.places = [
            i
            for i, v in enumerate(op.inner_inputs)
            if is_float(v) and (i in states or outer[i] in moving)
        ]
        wrt = [op.inner_inputs[i] for i in self.places]
        tangents, real = [v.type() for v in wrt], list(filter(is_float, op.inner_outputs))
        slopes = iter(along(real, wrt, tangents))
        outputs = [next(slopes) if is_float(v) else v for v in op.inner_outputs]
        self.step = Program(op.inner_outputs).positional(op.inner_inputs)
        self.slope = Program(outputs).positional([*op.inner_inputs, *tangents])

    def perform(self, node: Apply, inputs: Sequence[Any], storage: Any) -> None:
        raise NotImplementedError


@kernel.register(_Tangent)
def _tangent(op: _Tangent, node: Apply) -> Kernel:
    n = len(op.loop.inputs)

    def run(*args: Any) -> Any:
        seen = deque[tuple[Any, ...]]()

        def record(*values: Any) -> list[Any]:
            seen.append(values)
            return op.step(*values)

        def slope(*tangents: Any) -> list[Any]:
            return op.slope(*seen.popleft(), *[tangents[i] for i in op.places])

        scan_kernel(op.loop, record)(*args[:n])
        starts = [
            np.broadcast_to(0.0, core_shape(x, v)) if is_float(v) else x
            for x, v in zip(args, op.loop.inputs, strict=False)
        ]
        for i, x in zip(op.moving, args[n:], strict=True):
            starts[i] = x
        return scan_kernel(op.loop, slope)(*starts)

    return run
