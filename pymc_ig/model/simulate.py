"""Draw variables given the others, from the distribution that the log density describes."""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.transforms import Ordered, _default_transform
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType

from pymc_ig.errors import NotDefinedError, listing
from pymc_ig.model.engine.kernels import Stream
from pymc_ig.model.engine.program import Program, Values, first
from pymc_ig.model.engine.rewrite import rebuild
from pymc_ig.model.reading import Reading, Var
from pymc_ig.model.regularity import sources

_RANDOM = "Give the distribution a `random` method, or use ig.observed_information."
_RANGE = "Choose priors or values that keep its parameters in range."


def is_cut(v: Var) -> bool:
    """Say whether the user gave the variable a transform, which may cut its support."""
    if v.transform is None:
        return False
    default = _default_transform(v.rv.owner.op, v.rv)
    if hasattr(v.rv.type, "dims"):
        return v.transform.name not in ("log", "logodds", "simplex", "zerosum")
    codes = [getattr(getattr(t, "args_fn", None), "__code__", None) for t in (v.transform, default)]
    return type(v.transform) is not type(default) or codes[0] is not codes[1]


def _exchangeable(v: Var) -> bool:
    """Say whether this is an ordered run of like, independent elements, which sorting draws."""
    last = getattr(v.transform, "transform_list", [v.transform])[-1]
    node = v.rv.owner
    return (
        isinstance(last, Ordered)
        and last.ascending
        and isinstance(node.op, RandomVariable)
        and node.op.ndim_supp == 0
        and all(all(p.type.broadcastable[-1:]) for p in node.op.dist_params(node))
    )


def _sort(graphs: list[Variable], names: set[str]) -> list[Variable]:
    def visit(node: Apply) -> list[Variable] | None:
        if isinstance(node.op, RandomVariable) and node.outputs[1].name in names:
            return [node.outputs[0], pt.sort(node.outputs[1])]
        return None

    return rebuild(graphs, visit=visit) if names else graphs


class Simulator:
    """Draws of `variables`, with every other variable held at a given value.

    PyMC's own simulation ignores Potentials and transforms that cut the support (`ordered`).
    Here the first are refused and the second enforced by sorting or rejection.
    """

    def __init__(self, reading: Reading, variables: Sequence[Var]) -> None:
        self.variables = list(variables)
        latent = [v for v in variables if v.data is None]
        for name in reading.potentials:
            if tilted := sources(reading, [reading.factors[name].logp], latent):
                raise NotDefinedError(
                    f"The Potential {name!r} changes the distribution of {tilted[0].name!r}, which "
                    "therefore cannot be simulated. Write that prior as a distribution."
                )
        held = reading.values_of([v for v in reading.free + reading.observed if v not in variables])
        self._looped = {reading.loops[v.name]: v.x for v in variables if v.name in reading.loops}
        graphs = reading.freeze([v.rv for v in variables], held | self._looped)
        self._program = Program(_sort(graphs, {v.name for v in latent if _exchangeable(v)}))
        self.slow = bool(self._looped)  # whether Python loops over draws or over whole runs
        self._cut = cut = [v for v in latent if is_cut(v)]
        self._inside = Program([~pt.isnan(reading.transformed(v, "forward", v.x)) for v in cut])

    def __call__(
        self, values: Values, draws: int, rng: np.random.Generator
    ) -> dict[Variable, np.ndarray]:
        kept, found = [], 0
        for _ in range(1000):
            new = self._draw(values, draws, rng)
            inside = np.ones(draws, bool)
            for test in self._inside({**values, **new}):
                inside &= test.reshape(draws, -1).all(axis=1)
            kept.append([x[inside] for x in new.values()])
            found += inside.sum()
            if found >= draws:
                parts = zip(*kept, strict=True)
                return {v: np.concatenate(x)[:draws] for v, x in zip(new, parts, strict=True)}
        cause = "fewer than 1 in 1,000 draws satisfy their transforms"
        raise self._refusal(cause, "Move the priors to where the transforms allow.", self._cut)

    def _draw(
        self, values: Values, draws: int, rng: np.random.Generator
    ) -> dict[Variable, np.ndarray]:
        if not self._looped:
            return self._once(values, draws, rng)
        # Each step of a filter is drawn given the data before it. Feeding the draws back, with
        # the same random numbers, settles one more step each time.
        seed, new = rng.integers(2**63), dict[Variable, np.ndarray]()
        for _ in range(max(np.size(values[x]) for x in self._looped.values()) + 1):
            old, new = new, self._once({**values, **new}, draws, np.random.default_rng(seed))
            if old and all(np.allclose(old[x], new[x], rtol=1e-9, atol=0) for x in new):
                return new
        raise self._refusal(
            "their parameters depend on their own later values", _RANDOM, self.variables
        )

    def _once(
        self, values: Values, draws: int, rng: np.random.Generator
    ) -> dict[Variable, np.ndarray]:
        def run(batch: tuple[int, ...]) -> list[np.ndarray]:
            random = [v for v in self._program.inputs if isinstance(v.type, RandomType)]
            out = self._program({**values, **dict.fromkeys(random, Stream(rng, batch))})
            return [
                x.reshape(batch + v.layout.shape) for x, v in zip(out, self.variables, strict=True)
            ]

        state = rng.bit_generator.state
        try:
            try:
                arrays = run((draws,))
            except (ValueError, IndexError) as error:
                if "too large" in str(error):  # drawing again would cut off the prior's tail
                    raise
                # A rejection loop or a user's `random` may not take a batch: go one by one.
                rng.bit_generator.state = state
                self.slow = True
                arrays = list(map(np.array, zip(*(run(()) for _ in range(draws)), strict=True)))
        except (NotImplementedError, ValueError) as error:
            remedy = _RANGE if isinstance(error, ValueError) else _RANDOM
            cause = str(error).strip().split(". ")[0].rstrip(".")
            raise self._refusal(cause, remedy, self._culprit(values)) from error
        return {v.x: x for v, x in zip(self.variables, arrays, strict=True)}

    def _culprit(self, values: Values) -> list[Var]:
        """Return the first variable that cannot be drawn, or all if none fails again."""
        stream = Stream(np.random.default_rng(0), ())
        for v, graph in zip(self.variables, self._program.outputs, strict=True):
            program = Program([graph])
            random = [x for x in program.inputs if isinstance(x.type, RandomType)]
            try:
                for _ in range(20):
                    program({**first(values), **dict.fromkeys(random, stream)})
            except (NotImplementedError, ValueError):
                return [v]
        return self.variables

    def _refusal(self, cause: str, remedy: str, culprits: Sequence[Var]) -> NotDefinedError:
        return NotDefinedError(
            f"This needs simulated values of {listing(repr(v.name) for v in culprits)}, which "
            f"cannot be drawn: {cause}. {remedy}"
        )
