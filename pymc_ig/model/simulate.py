"""Forward (ancestral) sampling of some variables given the others, true to the log density."""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType

from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.engine.batches import Values, count, first, select
from pymc_ig.engine.kernels import Stream
from pymc_ig.engine.kernels.random import OutOfRange, Undrawable, WatchedStream
from pymc_ig.engine.program import Program
from pymc_ig.engine.rewrite import rebuild
from pymc_ig.model.checks.bayesian import PriorOverflow
from pymc_ig.model.checks.regularity import require_expectation_exists
from pymc_ig.model.distributions.registry import rules
from pymc_ig.model.distributions.transforms import has_custom_transform, is_exchangeable
from pymc_ig.model.reading import Reading, Var
from pymc_ig.model.structure.dag import sources

Drawn = dict[Variable, np.ndarray]
_REJECTION_ROUNDS = 1000  # of a whole batch, so an acceptance rate of 1 in 1,000 is enough
_REJECTION_ROUNDS_EACH = 20_000  # where each draw has its own parents, the unluckiest one counts
_SETTLED = 1e-9  # relative change below which a filter's draws have reached their fixed point
_SINGLE_TRIALS = 20  # draws of a variable, to see whether it is the one that fails
_RANDOM = "Give the distribution a `random` method, or use ig.observed_information."
_RANGE = "Choose priors or values that keep its parameters in range."
_NARROW = "Its mean is too large for a 64-bit count. Narrow the priors, or choose smaller values."


def _require_plain_priors(reading: Reading, latent: list[Var]) -> None:
    """Refuse terms of the density that change a prior behind the back of PyMC's simulation."""
    for name in reading.potentials:
        changed = sources(reading, [reading.factors[name].logp], latent)
        if changed:
            raise NotDefinedError(
                f"The Potential {name!r} changes the distribution of {changed[0].name!r}, which "
                "therefore cannot be simulated. Write that prior as a distribution."
            )
    for v in latent:
        omitted = rules(v.rv).log_normaliser
        changed = sources(reading, [omitted(reading, v)], latent) if omitted else []
        if changed:
            raise NotDefinedError(
                f"PyMC leaves out the normaliser of {v.name!r}, which changes the prior of "
                f"{changed[0].name!r}, so that cannot be simulated. Give the ICAR sigma=1 and "
                "multiply it by the scale."
            )


def _sort(graphs: list[Variable], names: set[str]) -> list[Variable]:
    """Return the graphs with the draws of the named variables sorted."""

    def visit(node: Apply) -> list[Variable] | None:
        if isinstance(node.op, RandomVariable) and node.outputs[1].name in names:
            return [node.outputs[0], pt.sort(node.outputs[1])]
        return None

    return rebuild(graphs, visit=visit) if names else graphs


class Simulator:
    """Draws of `variables`, with every other variable fixed at a given value.

    PyMC's own simulation ignores Potentials and transforms that restrict the support (`ordered`).
    Here the first are refused and the second enforced by sorting or rejection.
    """

    def __init__(self, reading: Reading, variables: Sequence[Var]) -> None:
        self.variables = list(variables)
        latent = [v for v in variables if v.data is None]
        _require_plain_priors(reading, latent)
        for v in variables:
            require_expectation_exists(reading, v)
        self._looped = {reading.loops[v.name]: v.x for v in variables if v.name in reading.loops}
        graphs = reading.draws_of(variables, self._looped)
        self._program = Program(_sort(graphs, {v.name for v in latent if is_exchangeable(v)}))
        self.slow = bool(self._looped)  # whether Python loops over draws or over whole runs
        self._restricted = [v for v in latent if has_custom_transform(v)]
        forward = [reading.transformed(v, "forward", v.x) for v in self._restricted]
        self._inside = Program([~pt.isnan(u) for u in forward])

    def __call__(self, values: Values, draws: int, rng: np.random.Generator) -> Drawn:
        """Return the draws, or refuse if one has parameters that are out of range."""
        return self._by_rejection(values, draws, rng, tolerant=False)[0]

    def attempt(
        self, values: Values, draws: int, rng: np.random.Generator
    ) -> tuple[Drawn, np.ndarray]:
        """Return the draws, and which of them are meaningless, for parameters out of range."""
        return self._by_rejection(values, draws, rng, tolerant=True)

    def _by_rejection(
        self, values: Values, draws: int, rng: np.random.Generator, tolerant: bool
    ) -> tuple[Drawn, np.ndarray]:
        """Draw again and again, until every draw satisfies the transforms."""
        same_parents = count(values) == 1
        waiting, filled = np.arange(draws), list[np.ndarray]()
        for _ in range(_REJECTION_ROUNDS if same_parents else _REJECTION_ROUNDS_EACH):
            given = values if same_parents else select(values, waiting)
            n = draws if same_parents else len(waiting)
            new, lost = self._draw(given, n, rng, tolerant)
            if not self._restricted:
                return {x: np.array(array) for x, array in new.items()}, lost
            inside = np.ones(n, bool)
            for test in self._inside({**given, **new}):
                inside &= test.reshape(n, -1).all(axis=1)
            accepted = np.flatnonzero(inside)[: len(waiting)]
            # Where each draw has parents of its own, it can only fill its own place.
            places = np.arange(len(accepted)) if same_parents else accepted
            filled = filled or [np.array(x) for x in (*new.values(), lost)]
            for whole, x in zip(filled, (*new.values(), lost), strict=True):
                whole[waiting[places]] = x[accepted]
            waiting = np.delete(waiting, places)
            if not len(waiting):
                return dict(zip(new, filled, strict=False)), filled[-1]
        cause = f"fewer than 1 in {_REJECTION_ROUNDS:,} draws satisfy their transforms"
        remedy = "Move the priors to where the transforms allow."
        raise NotDefinedError(_cannot_draw(self._restricted, cause, remedy))

    def _draw(
        self, values: Values, draws: int, rng: np.random.Generator, tolerant: bool
    ) -> tuple[Drawn, np.ndarray]:
        """Draw without regard to the transforms."""
        if not self._looped:
            return self._once(values, draws, rng, tolerant)
        # Each step of a filter is drawn given the data before it. Feeding the draws back, with
        # the same random numbers, settles one more step each time.
        seed, new = rng.integers(2**63), Drawn()
        for _ in range(max(np.size(values[x]) for x in self._looped.values()) + 1):
            old = new
            new, lost = self._once({**values, **old}, draws, np.random.default_rng(seed), tolerant)
            if old and all(np.allclose(old[x], new[x], rtol=_SETTLED, atol=0) for x in new):
                return new, lost
        cause = "their parameters depend on their own later values"
        raise NotDefinedError(_cannot_draw(self.variables, cause, _RANDOM))

    def _once(
        self, values: Values, draws: int, rng: np.random.Generator, tolerant: bool
    ) -> tuple[Drawn, np.ndarray]:
        """Run the random graphs once: on a whole batch if they take one, or else draw by draw."""
        state = rng.bit_generator.state
        try:
            try:
                *arrays, lost = self._run(values, (draws,), rng, tolerant)
            except OutOfRange:
                raise
            except (ValueError, IndexError):  # a rejection loop takes no batch
                rng.bit_generator.state = state
                self.slow = True
                *arrays, lost = self._draw_by_draw(values, draws, rng, tolerant)
        except (NotImplementedError, ValueError) as error:
            cause, remedy = str(error).strip().split(". ")[0].rstrip("."), _RANDOM
            if isinstance(error, Undrawable):
                cause, remedy = error.args
            kind = NotDefinedError
            if isinstance(error, ValueError):
                overflows = "too large" in cause  # NumPy tells this from other causes by words only
                kind, remedy = (PriorOverflow, _NARROW) if overflows else (kind, _RANGE)
            raise kind(_cannot_draw(self._culprit(values, draws), cause, remedy)) from error
        return {v.x: x for v, x in zip(self.variables, arrays, strict=True)}, lost

    def _run(
        self, values: Values, batch: tuple[int, ...], rng: np.random.Generator, tolerant: bool
    ) -> list[np.ndarray]:
        """Return each variable, and then which draws are lost."""
        stream, lost = WatchedStream(rng, batch), np.zeros(batch, bool)
        stream.lost = lost if tolerant else None
        random = [v for v in self._program.inputs if isinstance(v.type, RandomType)]
        out = self._program({**values, **dict.fromkeys(random, stream)})
        self.slow |= stream.looped and not lost.any()
        pairs = zip(out, self.variables, strict=True)
        return [*(x.reshape(batch + v.layout.shape) for x, v in pairs), lost]

    def _draw_by_draw(
        self, values: Values, draws: int, rng: np.random.Generator, tolerant: bool
    ) -> list[np.ndarray]:
        lost = [np.zeros(v.layout.shape, v.x.type.dtype) for v in self.variables] + [np.array(True)]
        results = []
        for i in range(draws):
            try:
                results.append(self._run(select(values, i % count(values)), (), rng, False))
            except OutOfRange:
                if not tolerant:
                    raise
                results.append(lost)
        return list(map(np.array, zip(*results, strict=True)))

    def _culprit(self, values: Values, draws: int) -> list[Var]:
        """Return the first variable that cannot be drawn, or all if none fails again."""
        rng = np.random.default_rng(0)
        for v, graph in zip(self.variables, self._program.outputs, strict=True):
            program = Program([graph])
            random = [x for x in program.inputs if isinstance(x.type, RandomType)]
            try:
                for _ in range(_SINGLE_TRIALS):
                    program({**first(values), **dict.fromkeys(random, Stream(rng, ()))})
            except (NotImplementedError, ValueError):
                return [v]
            try:
                program({**values, **dict.fromkeys(random, Stream(rng, (draws,)))})
            except (ValueError, IndexError) as error:  # a rejection loop takes no batch
                if isinstance(error, OutOfRange):
                    return [v]
        return self.variables


def _cannot_draw(culprits: Sequence[Var], cause: str, remedy: str) -> str:
    return (
        f"This needs simulated values of {listing(repr(v.name) for v in culprits)}, which "
        f"cannot be drawn: {cause}. {remedy}"
    )
