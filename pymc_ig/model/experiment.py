"""The experiment that a simulation study repeats: what is fixed, what is drawn, what is seen."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import xarray as xr

from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.core.layout import Layout
from pymc_ig.engine.program import Program, evaluate, rows
from pymc_ig.model.distributions.registry import rules
from pymc_ig.model.inputs.arguments import as_point
from pymc_ig.model.inputs.data import reused_containers
from pymc_ig.model.inputs.points import At, left_out, read_point
from pymc_ig.model.reading import Arrays, Reading, Var
from pymc_ig.model.simulate import Simulator
from pymc_ig.model.structure.dag import children, sources, with_ancestors

Kind = Literal["standard", "hybrid", "bayesian"]


def read_fixed(reading: Reading, at: At | None) -> tuple[dict[Var, np.ndarray], Kind]:
    """Return the variables that `at` fixes, and the kind of bound that goes with them."""
    at = as_point(at)
    point = read_point(reading, {} if at is None else at, partial=not isinstance(at, xr.DataTree))
    unknown = [v for v in reading.free if v not in left_out(reading)]
    fixed = {v: point[v.x] for v in unknown if v.x in point}
    if len(fixed) == len(unknown):
        return fixed, "standard"
    return fixed, "hybrid" if fixed else "bayesian"


class Experiment:
    """Draws the variables that `at` leaves free, then the data. Arrays go by variable name.

    A fixed variable is set, not conditioned on: its parents keep their priors.
    """

    def __init__(self, reading: Reading, at: At | None) -> None:
        if not reading.observed:
            raise NotDefinedError(
                "The model has no observed variable, so there are no data to simulate. Give one "
                "observed= values of the right shape; zeros will do."
            )
        self.reading = reading
        self.fixed, self.kind = read_fixed(reading, at)
        self.known = [v for v in self.fixed if not v.continuous]
        self._random = [v for v in reading.free if v not in self.fixed]
        for v in self._random:
            if rules(v.rv).is_flat:
                raise NotDefinedError(
                    f"{v.name!r} has a flat prior, from which no true value can be drawn. Fix it, "
                    f"as in at={{{v.name!r}: 1.0}}, for the hybrid bound, or give it a proper one."
                )
        self._simulator = Simulator(reading, self._random + reading.observed)
        self._point = reading.data | {v.x: value for v, value in self.fixed.items()}
        self.size = sum(v.layout.size for v in reading.free + reading.observed)
        self.cut_off = _cut_off(reading, list(self.fixed))
        self._layouts = {v.name: v.layout for v in reading.free}

    def draw(self, n: int, rng: np.random.Generator) -> tuple[Arrays, np.ndarray]:
        """Return every variable for `n` replicates, and which are usable: a prior may overflow."""
        drawn, lost = self._simulator.attempt(self._point, n, rng)
        for x in drawn.values():
            lost = lost | ~np.isfinite(x).reshape(n, -1).all(axis=1)
        fixed = {v.name: np.broadcast_to(x, (n, *x.shape)) for v, x in self.fixed.items()}
        return fixed | {v.name: drawn[v.x] for v in self._simulator.variables}, ~lost

    def layout(self, name: str) -> Layout:
        """Return the layout of something to estimate: a free variable or a Deterministic."""
        if name not in self._layouts:
            reading, graph = self.reading, self.reading.quantity(name)
            data = sources(reading, [graph], reading.observed)
            if data:
                raise NotDefinedError(
                    f"{name!r} is a function of the data {data[0].name!r}, so it is nothing to "
                    "estimate. Name a function of the free variables instead."
                )
            ones = {v.x: np.ones(v.layout.shape, v.x.type.dtype) for v in reading.free}
            shape = graph.type.shape
            shape = evaluate([graph.shape], ones)[0].tolist() if None in shape else shape
            self._layouts[name] = reading.layout(name, shape)
        return self._layouts[name]

    def parents(self, name: str) -> list[str]:
        """Return the free variables that a quantity is made of."""
        reading = self.reading
        return [v.name for v in sources(reading, [reading.quantity(name)], reading.free)]

    def evaluate(self, name: str, values: Arrays) -> np.ndarray:
        """Return a quantity, a row per replicate, from its parents."""
        free = self.reading.free
        point = {v.x: np.ones(v.layout.shape, v.x.type.dtype) for v in free}
        point |= {v.x: values[v.name].astype(v.x.type.dtype) for v in free if v.name in values}
        return rows(Program([self.reading.quantity(name)]), point)[0].astype(float)

    @property
    def notes(self) -> list[str]:
        """What a reader should know about how the data were simulated."""
        reading, notes = self.reading, []
        drawn = [v for v in self._random if set(children(reading, v)) & set(self.fixed)]
        if drawn:
            note = (
                f"{listing(v.name for v in drawn)}: drawn from the prior, whatever the values in "
                "at= of the variables below them."
            )
            if self.cut_off:
                note += f" The data then say nothing of {listing(v.name for v in self.cut_off)}."
            notes.append(note)
        reused = reused_containers(reading)
        if reused:
            notes.append(
                f"{listing(reused)}: observed, and also used elsewhere in the model. There it is "
                "part of the design and keeps its values, as in pm.sample_prior_predictive. To "
                "simulate that use too, write it with the observed variable, or with pm.AR."
            )
        if self.known:
            notes.append(f"Discrete and taken as known: {listing(v.name for v in self.known)}.")
        return notes


def _cut_off(reading: Reading, fixed: Sequence[Var]) -> list[Var]:
    """Return the random variables that reach the data only through fixed ones."""
    above_data = with_ancestors(reading, reading.observed, reading.free)
    connected = with_ancestors(reading, reading.observed, reading.free, blocked=fixed)
    return [v for v in above_data if v not in connected and v not in fixed]
