"""The precision F + P of the Gaussian that approximates a posterior, kept factor by factor."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from pymc_ig.errors import NotDefinedError, listing
from pymc_ig.information.pooling import Conditional
from pymc_ig.linalg.squares import Inverse, Squares, Total
from pymc_ig.model.engine.program import Values
from pymc_ig.model.itemised import Itemised
from pymc_ig.model.layout import Layout, labels
from pymc_ig.model.levels import Level, Levels
from pymc_ig.model.likelihood import Observation, likelihood, potential_information
from pymc_ig.model.prior import prior_information
from pymc_ig.model.reading import Reading
from pymc_ig.model.regularity import Roles, potentials_with_role, sources

Pairs = Callable[[sparse.csr_array, np.ndarray, np.ndarray], np.ndarray]


@dataclass
class Rows:
    """An observed variable's information, by observation."""

    layout: Layout
    found: Itemised

    def divided(self, tangents: sparse.csr_array, pairs: Pairs) -> np.ndarray:
        """Return tr(C Fᵢ) for each observation, where `pairs(D, i, j)` gives entries of D C Dᵀ."""
        total = np.zeros(self.layout.size)
        for jacobian, _ in self.found.squares.parts:
            slopes = jacobian.mean() @ tangents
            for owner, row, col, weight in self.found.terms or ():
                row, col = np.broadcast_arrays(row, col)
                entries = pairs(slopes, row.ravel(), col.ravel()).reshape(row.shape)
                owner, values = np.broadcast_arrays(owner, entries * weight)
                total += np.bincount(owner.ravel(), values.ravel(), len(total))
        return total


class Precision:
    """Each factor's information in the unconstrained coordinates, and the inverse of their sum."""

    def __init__(self, whole: Reading, point: Values, potentials: Roles | None) -> None:
        self.model = model = Levels(whole, point)
        self.columns = {v.name: np.r_[block] for v, block in model.blocks.items()}
        self._none = Squares([], sparse.csr_array((model.tangents.shape[1],) * 2))
        self.notes: list[str] = []
        self.rows: dict[str, Rows] = {}
        self.roles: dict[str, str] = {}
        self.squares: dict[str, Squares] = {}
        self._add_priors()
        self._add_data(potentials)
        self.matrices = {name: squares.matrix for name, squares in self.squares.items()}
        if (bad := ~np.isfinite(sum(abs(m).sum(axis=0) for m in self.matrices.values()))).any():
            raise NotDefinedError(
                f"The information about {listing(np.array(labels(model.chart.layouts))[bad])} is "
                "infinite or undefined at this point. Choose another point for at=."
            )
        self.conditionals: dict[str, Conditional] = {}
        self.passed: dict[str, sparse.csr_array] = {}  # by each level to its scales
        identity = sparse.eye_array(len(bad), format="csc")
        for level in sorted(model.levels, key=lambda level: len(self._below(level))):
            name, free = (
                level.variable,
                np.concatenate([self.columns[b] for b in self._below(level)]),
            )
            inverse = Inverse(self.total(self.squares, identity[:, free]))
            found = Conditional(level.tie, inverse, free, self.columns[name])
            self.conditionals[name], self.passed[name] = found, found.scale_information()
        self.inverse = Inverse(self.total(self.squares, identity))

    def total(self, names: Iterable[str], change: sparse.sparray) -> Total:
        """Return these factors' information, and the scales', given ∂u / ∂ coordinates."""
        parts = [self.squares[name] for name in names]
        parts += [Squares([], matrix) for matrix in self.passed.values()]
        return Total([(part, sparse.csr_array(change)) for part in parts or [self._none]])

    def _add_priors(self) -> None:
        model, ties = self.model, {level.variable: level.tie for level in self.model.levels}
        top, _, unknown = prior_information(model.plain, model.point, [], ties)
        if unknown:
            raise NotDefinedError(
                f"The prior of {listing(map(repr, unknown))} has no second derivative, so its "
                "precision is not known. Use a distribution whose density has one."
            )
        for name, columns in self.columns.items():
            self.roles[name] = "level" if name in ties else "prior"
            if tie := ties.get(name):
                rooted = tie.white is not None
                self.squares[name] = (
                    Squares.of_rows(tie.white) if rooted else Squares([], tie.matrix)
                )
                continue
            own = sparse.diags_array(np.bincount(columns, minlength=top.shape[0]) + 0.0)
            matrix = own @ top @ own
            if (bent := _reflected(matrix, columns)) is not None:
                self.notes.append(
                    f"The prior of {name} curves upward here, so the size of its curvature stands "
                    "in for its precision, and its own data_share is rough."
                )
            self.squares[name] = Squares([], matrix if bent is None else bent)

    def _add_data(self, potentials: Roles | None) -> None:
        """Add the observed variables and Potentials."""
        model, reading = self.model, self.model.reading
        known = [  # a discrete variable that is held is data for its parents
            Observation(reading, v, model.point)
            for v in reading.free
            if not v.continuous and sources(reading, [reading.factors[v.name].logp])
        ]
        for observation in likelihood(reading, model.point).observations + known:
            v, found = observation.var, observation.itemised(model.point, model.tangents)
            self._add(v.name, "data", found.squares)
            if found.terms is not None:
                self.rows[v.name] = Rows(v.layout, found)
            self.notes += observation.notes
        for role in ("likelihood", "prior"):
            for name in potentials_with_role(model.plain, potentials, role):
                curvature = potential_information(reading, name, model.point)
                self._add(name, role.replace("likelihood", "data"), curvature)
        if whole := [n for n, role in self.roles.items() if role == "data" and n not in self.rows]:
            self.notes.append(
                f"{listing(whole)}: by observed information, and not divided among observations."
            )

    def _add(self, name: str, role: str, squares: Squares) -> None:
        self.squares[name] = squares.carried(self.model.tangents)
        self.roles[name] = role

    @cached_property
    def _descendants(self) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {}
        for level in reversed(self.model.levels):
            children = [
                c.variable for c in self.model.levels if c.centred and level.variable in c.above
            ]
            found[level.variable] = {level.variable}.union(*(found.get(c, {c}) for c in children))
        return found

    def _below(self, level: Level) -> list[str]:
        """Return the level, those that hang from it, and those with more groups."""
        below, groups = self._descendants, max(level.layout.shape, default=1)
        larger = [
            below[other.variable]
            for other in self.model.levels
            if max(other.layout.shape, default=1) > groups
            and level.variable not in below[other.variable]
        ]
        return sorted(below[level.variable].union(*larger))


def _reflected(matrix: sparse.csr_array, columns: np.ndarray) -> sparse.csr_array | None:
    """Return a small block with its negative eigenvalues made positive, or None if it has none."""
    if len(columns) > 500:
        return None
    place = sparse.eye_array(matrix.shape[0], format="csr")[columns]
    values, vectors = np.linalg.eigh(np.nan_to_num(matrix[columns][:, columns].toarray()))
    if values.min(initial=0) >= -1e-10 * values.max(initial=0):
        return None
    return sparse.csr_array(place.T @ sparse.csr_array(vectors * abs(values) @ vectors.T) @ place)
