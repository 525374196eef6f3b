"""Runs a graph on NumPy arrays with no compilation, or compiled where a backend is named."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pytensor
from pymc.pytensorf import resolve_backend_compile_kwargs
from pytensor.compile.builders import OpFromGraph
from pytensor.conditional.op import IfElse
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.scan.op import Scan
from pytensor.tensor.random.type import RandomType

from pymc_ig.engine.batches import Values, count, first, only
from pymc_ig.engine.divergence import run_apart
from pymc_ig.engine.kernels import (
    Diverged,
    Stream,
    core_shape,
    deferring,
    kernel,
    looped,
    performed,
    spread,
)
from pymc_ig.engine.kernels.scalars import Kernel, zero_absorbs
from pymc_ig.engine.kernels.scan import scan_kernel
from pymc_ig.engine.queries import always_needed, free_inputs, is_complex, value_inputs
from pymc_ig.engine.ragged import ragged
from pymc_ig.engine.rewrite import inline

# A node, its function, and the slots that it reads, writes, and is the last to need.
Step = tuple[Apply, Kernel, list[int], list[int], list[int]]


# Once glibc has freed a block this large, it reuses smaller ones. Until then it gives each pass's
# arrays back to the system, and fetching them again can double the time of a pass.
np.empty(30 * 2**20, np.uint8)


class Program:
    """The outputs as a function of a mapping from inputs to arrays, which may have batch axes.

    Constant parts are computed once, equal nodes are merged, and arrays are freed after their
    last use. Members of a batch that differ in a shape or in control flow are run apart. Results
    may be read-only views.
    """

    def __init__(self, outputs: Sequence[Variable], backend: str | None = None) -> None:
        self.outputs = inline(outputs)
        self.inputs = free_inputs(self.outputs)
        self.slot: dict[Variable, int] = {v: i for i, v in enumerate(self.inputs)}
        self.memory: list[Any] = [None] * len(self.inputs)
        self.steps: list[Step] = []
        self._plan()
        self._meets_nan = False
        self._by_shapes: dict[Any, tuple[list[Step], list[Any]] | None] = {}
        self._compiled = backend and _compile(self.inputs, self.outputs, backend)

    def _plan(self) -> None:
        varying = set(range(len(self.inputs)))
        seen: dict[Any, list[int]] = {}

        def place(v: Variable) -> int:
            if v not in self.slot:
                small = isinstance(v.data, np.ndarray | np.generic) and v.data.size == 1
                key = (v.type, v.data.tobytes()) if small else v
                self.slot[v] = seen.setdefault(key, [len(self.memory)])[0]
                self.memory.append(v.data)
            return self.slot[v]

        nodes = list(toposort(self.outputs))
        self._optional = _only_in_branches(nodes, self.outputs)
        for node in nodes:
            ins = [place(v) for v in node.inputs]
            random = any(isinstance(v.type, RandomType) for v in node.inputs)
            key = node if random else (node.op, *ins)
            if key not in seen:
                outs = seen[key] = [len(self.memory) + i for i in range(len(node.outputs))]
                self.memory += [None] * len(outs)
                function = _kernel_for(node)
                if node in self._optional:
                    function = deferring(function, node)
                step = (node, function, ins, outs, list[int]())
                if varying.isdisjoint(ins):
                    with np.errstate(all="ignore"):
                        run_step(step, self.memory)
                else:
                    varying.update(outs)
                    self.steps.append(step)
            self.slot.update(zip(node.outputs, seen[key], strict=True))

        self.results = [place(v) for v in self.outputs]
        self.steps, self.memory = _pruned(self.steps, self.memory, self.results)

    def start(self, values: Values) -> list[Any]:
        """Return the memory of a new run."""
        return [values[v] for v in self.inputs] + self.memory[len(self.inputs) :]

    def run(self, values: Values) -> list[Any]:
        """Evaluate the outputs under the caller's floating-point error settings."""
        given = [values[v] for v in self.inputs]
        if not all(isinstance(x, np.ndarray | np.generic) for x in given):  # as a random stream
            if any(isinstance(x, Stream) and x.batch for x in given) and self._is_ragged:
                raise Diverged(0)  # a batch that agreed by chance would not be a fair sample
            return self._run(self.steps, self.memory, *given)
        key = zero_absorbs.get(), *map(core_shape, given, self.inputs)
        if key not in self._by_shapes:  # what runs once is not worth settling
            self._by_shapes[key] = None
        elif self._by_shapes[key] is None and all(map(np.size, given)):
            self._by_shapes[key] = self._settled(values)
        steps, memory = self._by_shapes[key] or (self.steps, self.memory)
        return self._run(steps, memory, *given)

    @cached_property
    def _is_ragged(self) -> bool:
        return bool(ragged(self.outputs))

    def _settled(self, values: Values) -> tuple[list[Step], list[Any]]:
        """Return the steps that are left once the shapes are known, and their constants.

        A derivative's graph computes much only for its shape.
        """
        if self._is_ragged or self._optional:
            return self.steps, self.memory
        memory, known = self.start(first(only(values, self.inputs))), list(self.memory)
        varying, steps = set(range(len(self.inputs))), []
        for step in self.steps:
            node, function, ins, outs, last_uses = step
            run_step(step, memory)
            n_shapes = len(ins) - len(value_inputs(node))
            if varying.isdisjoint(ins[n_shapes:]) and set(outs).isdisjoint(self.results):
                for i in outs:
                    known[i] = memory[i]
            else:
                varying.update(outs)
                if n_shapes:
                    known.append(np.broadcast_to(0.0, np.shape(memory[ins[0]])))
                    ins = [len(known) - 1, *ins[1:]]
                steps.append((node, function, ins, outs, last_uses))
            for i in last_uses:
                memory[i] = None
        return _pruned(steps, known, self.results)

    def positional(self, inputs: Sequence[Variable]) -> Kernel:
        """Return `run` as a function of these inputs in order, with the least overhead."""
        places = [inputs.index(v) for v in self.inputs]
        return lambda *args: self._run(self.steps, self.memory, *[args[i] for i in places])

    def _run(self, steps: list[Step], constants: list[Any], *given: Any) -> list[Any]:
        memory = constants.copy()
        memory[: len(given)] = given
        try:
            for step in steps:
                _, function, ins, outs, last_uses = step
                if len(ins) == 2 and len(outs) == 1:  # most steps, without the cost of a call
                    memory[outs[0]] = function(memory[ins[0]], memory[ins[1]])
                else:
                    run_step(step, memory)
                for i in last_uses:
                    memory[i] = None
        except Diverged as diverged:
            again = partial(self._run, steps, constants)
            return run_apart(again, given, self.inputs, self.outputs, diverged)
        return [memory[i] for i in self.results]

    def __call__(self, values: Values) -> list[np.ndarray]:
        if self._compiled:
            return self._compiled(*(values[v] for v in self.inputs))
        with np.errstate(all="ignore"):
            return [np.asarray(x) for x in self.run(values)]

    def derivatives(self, values: Values) -> list[np.ndarray]:
        """Evaluate derivatives, in which a zero factor silences an infinite one."""
        if not self._meets_nan:
            results = self(values)
            if not any(np.isnan(x).any() for x in results):
                return results
            self._meets_nan = not self._compiled  # looking for zeros costs less than a second run
        token = zero_absorbs.set(True)
        try:
            with np.errstate(all="ignore"):
                return [np.asarray(x) for x in self.run(values)]
        finally:
            zero_absorbs.reset(token)

    def width(self, values: Values) -> int:
        """Return the size of the largest varying array for one batch member."""
        return self.measured(values)[1]

    def measured(self, values: Values) -> tuple[list[Any], int]:
        """Return the outputs for the first batch member, and the width.

        A scan works on one step of its arrays at a time, so they count for less.
        """
        memory, width = self.start(first(only(values, self.inputs))), 1
        with np.errstate(all="ignore"):
            for step in self.steps:
                run_step(step, memory)
                width = max(width, *(getattr(memory[i], "size", 1) for i in step[3]))
                for i in step[4]:
                    memory[i] = None
        if any(isinstance(step[0].op, Scan) for step in self.steps):
            width = -(-width // 8)
        return [memory[i] for i in self.results], width


def _kernel_for(node: Apply) -> Kernel:
    """Our kernels are for real numbers, so the Op itself computes complex ones."""
    is_real = not any(map(is_complex, [*node.inputs, *node.outputs]))
    if is_real or isinstance(node.op, Scan | IfElse):
        return kernel(node.op, node)
    return looped(performed(node), node.inputs)


def _only_in_branches(nodes: list[Apply], outputs: list[Variable]) -> set[Apply]:
    """Return the nodes that matter only if some `ifelse` takes one of its branches."""
    if not any(isinstance(node.op, IfElse) for node in nodes):
        return set()
    return set(nodes) - {v.owner for v in always_needed(outputs)}


def _pruned(
    steps: list[Step], memory: list[Any], results: list[int]
) -> tuple[list[Step], list[Any]]:
    """Keep the steps and constants that the results need, and note where each is last used."""
    needed, kept = set(results), []
    for node, function, ins, outs, _ in reversed(steps):
        if not needed.isdisjoint(outs):
            kept.append((node, function, ins, outs, list(set(ins) - needed)))
            needed.update(ins)
    return kept[::-1], [x if i in needed else None for i, x in enumerate(memory)]


def run_step(step: Step, memory: list) -> None:
    """Compute one node into `memory`."""
    _, function, ins, outs, _ = step
    result = function(*[memory[i] for i in ins])
    if len(outs) == 1:
        memory[outs[0]] = result
    else:
        for i, x in zip(outs, result, strict=True):
            memory[i] = x


def _compile(inputs: Sequence[Variable], outputs: Sequence[Variable], backend: str) -> Kernel:
    function = pytensor.function(
        inputs,
        outputs,
        on_unused_input="ignore",
        allow_input_downcast=True,
        **resolve_backend_compile_kwargs(backend, None),
    )
    return looped(lambda *args: [np.array(x) for x in function(*args)], inputs)


def evaluate(outputs: Sequence[Variable], values: Values | None = None) -> list[np.ndarray]:
    """Run a graph once."""
    if all(isinstance(v, Constant) for v in outputs):
        return [v.data for v in outputs]
    return Program(outputs)(values or {})


def rows(program: Program, values: Values, derivatives: bool = False) -> list[np.ndarray]:
    """Return each output flattened, a row per batch member."""
    n, results = count(values), program.derivatives(values) if derivatives else program(values)
    full = [spread(x, v, (n,)) for x, v in zip(results, program.outputs, strict=True)]
    return [x.reshape(n, x.size // n) for x in full]


def _inner(op: OpFromGraph | Scan) -> Kernel:
    return Program(op.inner_outputs).positional(op.inner_inputs)


@kernel.register(OpFromGraph)
def _op_from_graph(op: OpFromGraph, node: Apply) -> Kernel:
    inner = _inner(op)
    return inner if len(node.outputs) > 1 else lambda *args: inner(*args)[0]


@kernel.register(Scan)
def _scan(op: Scan, node: Apply) -> Kernel:
    return scan_kernel(node, _inner(op))
