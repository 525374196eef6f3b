"""Scan as a loop over time in which each step runs on the whole batch."""

from typing import Any

import numpy as np
from pytensor.graph.basic import Apply, Variable

from pymc_ig.engine.kernels import agreed, batch_shape, common_batch, spread
from pymc_ig.engine.kernels.scalars import Kernel, working_dtype


def _steps(x: np.ndarray, v: Variable) -> list[Any]:
    return list(np.moveaxis(x, len(batch_shape(x, v)), 0))


def _stack(steps: list[Any], inner: Variable, outer: Variable) -> np.ndarray:
    dtype = working_dtype(outer.type.dtype)
    if not steps:
        return np.zeros((0,) * outer.type.ndim, dtype)
    batch = common_batch(steps, [inner] * len(steps))
    return np.stack([spread(x, inner, batch) for x in steps], axis=len(batch), dtype=dtype)


def scan_kernel(node: Apply, step: Kernel) -> Kernel:
    """Return the Scan node as a function, given its inner graph as one.

    Traces are lists, one entry a step, so a state gains batch axes only when it needs them.
    """
    op, info = node.op, node.op.info
    reads = [[t - min(0, *taps) for t in taps] for taps in info.tap_array]
    lags = [-min(0, *taps) for taps in info.tap_array]
    writes = [
        [t + lag for t in info.mit_mot_out_slices[i]] if i < info.n_mit_mot else [lag]
        for i, lag in enumerate(lags)
    ]
    n_traced = len(reads) + info.n_nit_sot
    written = np.cumsum([0, *map(len, writes), *[1] * info.n_nit_sot])

    def run(n_steps: Any, *args: Any) -> Any:
        n_taken = info.n_seqs + len(reads)
        lists = list(map(_steps, args[:n_taken], node.inputs[1:]))
        sequences, traces = lists[: info.n_seqs], lists[info.n_seqs :]
        carried = list(args[n_taken : n_taken + info.n_untraced_sit_sot])
        stored = [*map(len, traces), *args[n_taken + len(carried) :][: info.n_nit_sot]]
        fixed = args[len(args) - info.n_non_seqs :]
        traces += [[] for _ in range(info.n_nit_sot)]
        n_steps, stopped_at = int(agreed(n_steps)), np.array(np.inf)
        for t in range(n_steps):
            taps = [trace[t + i] for trace, read in zip(traces, reads, strict=False) for i in read]
            try:
                results = iter(step(*[s[t] for s in sequences], *taps, *carried, *fixed))
            except Exception:
                agreed(stopped_at)  # the error may be that of a member that has run past its end
                raise
            for trace, write in zip(traces, writes + [[0]] * info.n_nit_sot, strict=True):
                for i in write:
                    trace[t + i : t + i + 1] = [next(results)]
            carried = [next(results) for _ in carried]
            if info.as_while:  # members that have stopped run on, until all have their number
                stopped_at = np.minimum(stopped_at, np.where(next(results), t, np.inf))
            if info.as_while and (stopped_at <= t).all():
                for trace, lag in list(zip(traces, lags, strict=False))[info.n_mit_mot :]:
                    del trace[t + 1 + lag :]
                break
        agreed(stopped_at)
        outputs = [
            _stack(
                traces[i][-int(agreed(stored[i])) :], op.inner_outputs[written[i]], node.outputs[i]
            )
            for i in range(n_traced)
        ] + carried
        return outputs if len(outputs) > 1 else outputs[0]

    return run
