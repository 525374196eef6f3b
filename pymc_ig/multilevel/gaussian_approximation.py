"""The precision F + P of the Gaussian that approximates a posterior, kept factor by factor."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from weakref import WeakValueDictionary

import numpy as np
import xarray as xr
from scipy import sparse

from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.core.layout import Layout, labels, to_dataset
from pymc_ig.information.discrete_latents import summed_information
from pymc_ig.model.checks.regularity import Roles, known_roles, potentials_with_role
from pymc_ig.model.density.likelihood import potential_information
from pymc_ig.model.local.by_observation import Itemised
from pymc_ig.model.local.likelihood import Observation, likelihood
from pymc_ig.model.local.prior import prior_information
from pymc_ig.model.structure.dag import sources
from pymc_ig.model.structure.levels import Level, Levels
from pymc_ig.multilevel import scale_information
from pymc_ig.multilevel.pooling import LevelPooling
from pymc_ig.numerics.linalg.gram import Gram, Inverse, Total
from pymc_ig.numerics.optimize.damping import reflected_root

APPROXIMATE = (
    "These figures are a Gaussian approximation at this point, with the levels' scales at their "
    "values there."
)
Pairs = Callable[[sparse.csr_array, np.ndarray, np.ndarray], np.ndarray]
_ALIVE: "WeakValueDictionary[tuple, GaussianApproximation]" = WeakValueDictionary()


@dataclass
class ObservationRows:
    """An observed variable's information, by observation."""

    layout: Layout
    found: Itemised

    def divided(self, tangents: sparse.csr_array, pairs: Pairs) -> np.ndarray:
        """Return tr(C Fᵢ) for each observation, where `pairs(D, i, j)` gives entries of D C Dᵀ."""
        total = np.zeros(self.layout.size)
        for jacobian, _ in self.found.squares.parts:
            slopes = jacobian.mean() @ tangents
            for owner, row, col, weight, _ in self.found.terms or ():
                row, col = np.broadcast_arrays(row, col)
                entries = pairs(slopes, row.ravel(), col.ravel()).reshape(row.shape)
                owner, values = np.broadcast_arrays(owner, entries * weight)
                total += np.bincount(owner.ravel(), values.ravel(), len(total))
        return total

    def along(self, tangents: sparse.csr_array, x: np.ndarray) -> np.ndarray:
        """Return xᵀ Fᵢ x for each observation."""
        return self.divided(tangents, lambda slopes, i, j: (slopes @ x)[i] * (slopes @ x)[j])

    @property
    def roles(self) -> list[str]:
        return [term.role for term in self.found.terms or ()]

    @property
    def has_several(self) -> bool:
        """Whether an observation's distribution has several unknown parameters."""
        terms = self.found.terms or ()
        return len(terms) > 1 or any(np.any(term.row != term.col) for term in terms)

    def only(self, role: str) -> "ObservationRows":
        """Return the part that is about a Normal's mean, or its sd."""
        terms = [term for term in self.found.terms or () if term.role == role]
        parts = [
            (jacobian, w._replace(values=w.values * np.isin(w.rows, terms[0].row)))
            for jacobian, w in self.found.squares.parts
        ]
        return ObservationRows(
            self.layout, Itemised(replace(self.found.squares, parts=parts), terms)
        )

    def roots(self, tangents: sparse.csr_array) -> list[sparse.csr_array]:
        """Return √weight · D[row] for each term, which must lie on W's diagonal."""
        ((jacobian, _),) = self.found.squares.parts
        slopes = jacobian.mean() @ tangents
        terms = (np.broadcast_arrays(t.owner, t.row, t.weight) for t in self.found.terms or ())
        return [sparse.diags_array(w.ravel() ** 0.5) @ slopes[row.ravel()] for _, row, w in terms]


class GaussianApproximation:
    """Each factor's information in the unconstrained coordinates, and the inverse of their sum."""

    @classmethod
    def of(cls, model: Levels, potentials: Roles | None) -> "GaussianApproximation":
        """Return the one that someone still holds, as a report does, or else a new one."""
        key = model, frozenset(known_roles(model.reading, potentials).items())
        if (found := _ALIVE.get(key)) is None:
            found = _ALIVE[key] = cls(model, potentials)
        return found

    def __init__(self, model: Levels, potentials: Roles | None) -> None:
        self.model = model
        self.columns = {v.name: np.r_[block] for v, block in model.blocks.items()}
        self._none = Gram([], sparse.csr_array((model.tangents.shape[1],) * 2))
        self.notes: list[str] = []
        self.rows: dict[str, ObservationRows] = {}
        self.noise: dict[str, ObservationRows] = {}  # the part of `rows` that `passed` has replaced
        self.roles: dict[str, str] = {}
        self.squares: dict[str, Gram] = {}
        self._add_priors()
        self._add_data(potentials)
        self.matrices = {name: squares.matrix for name, squares in self.squares.items()}
        if (bad := ~np.isfinite(sum(abs(m).sum(axis=0) for m in self.matrices.values()))).any():
            raise NotDefinedError(
                f"The information about {listing(np.array(labels(model.chart.layouts))[bad])} is "
                "infinite or undefined at this point. Choose another point for at=."
            )
        self.conditionals: dict[str, LevelPooling] = {}
        self.passed: dict[str, sparse.csr_array] = {}  # by each factor to its scales
        identity = sparse.eye_array(len(bad), format="csc")
        latent = np.r_[(*(self.columns[level.variable] for level in model.levels), slice(0, 0))]
        joint = self._normal_levels(latent)
        below = {level.variable: self._below(level) for level in model.levels}
        names = np.array(list(self.matrices), object)
        bears_on = sparse.csc_array([abs(m).sum(axis=0) > 0 for m in self.matrices.values()])
        for level in sorted(model.levels, key=lambda level: len(below[level.variable])):
            name = level.variable
            free = np.concatenate([self.columns[b] for b in below[name]])
            near = names[np.unique(bears_on[:, free].indices)]
            inverse = Inverse(self.total(near, identity[:, free]))
            found = LevelPooling(level.tie, inverse, free, self.columns[name])
            self.conditionals[name] = found
            if name not in joint:
                self.passed[name] = found.scale_information(self._silent(name))
        if model.levels:
            self._add_scales(joint, latent)
        self.inverse = Inverse(self.total(self.squares, identity))

    def total(self, names: Iterable[str], change: sparse.sparray) -> Total:
        """Return these factors' information, and the scales', given ∂u / ∂ coordinates."""
        parts = [self.squares[name] for name in names]
        parts += [Gram([], matrix) for matrix in self.passed.values()]
        return Total([(part, sparse.csr_array(change)) for part in parts or [self._none]])

    def along(self, name: str, x: np.ndarray) -> float:
        """Return a factor's information along x, from its roots: the matrix has half the digits."""
        return self.squares[name].along(x[:, None])[1].item()

    def by_observation(self, values: dict[str, np.ndarray]) -> xr.Dataset:
        """Label an array for each observed variable."""
        flat = np.concatenate([np.zeros(0), *values.values()])
        return to_dataset([self.rows[name].layout for name in values], flat)

    def _silent(self, level: str) -> np.ndarray:
        """Mark the coordinates that one 0/1 datum alone bears on: its mean fixes its variance."""
        seen = np.zeros(self.model.tangents.shape[1])
        for name, matrix in self.matrices.items():
            if name in self.rows and self.rows[name].roles == ["binary"]:
                seen += (self.rows[name].roots(self.model.tangents)[0] != 0).sum(axis=0)
            elif name != level:
                seen += 2 * (matrix.diagonal() != 0)
        return seen == 1

    def _normal_levels(self, latent: np.ndarray) -> dict[str, scale_information.Residuals]:
        """Return the levels whose scales can be judged together."""
        return {
            level.variable: found
            for level in self.model.levels
            if (tie := level.tie).normal and tie.white is not None
            if (found := scale_information.residuals(tie.white, tie.spreads, tie.turns, latent))
        }

    def _add_scales(
        self, joint: dict[str, scale_information.Residuals], latent: np.ndarray
    ) -> None:
        """Add the information about those levels' scales and the noise's, with its cross terms."""
        tangents = self.model.tangents
        ties = [level.tie.matrix for level in self.model.levels]
        alone = [name for name, matrix in self.passed.items() if matrix.count_nonzero()]
        for name, rows in list(self.rows.items()):
            if rows.roles == ["binary"] and joint:
                (white,) = rows.roots(tangents)
                joint[name] = scale_information.binary(white, sum(ties[1:], ties[0]), latent)
            elif rows.roles == ["mean", "sd"]:
                white, spread = rows.roots(tangents)
                if found := scale_information.residuals(white, [spread], {}, latent):
                    joint[name], self.noise[name] = found, rows.only("sd")
                    self.rows[name] = rows.only("mean")
                    self._add(name, "data", self.rows[name].found.squares)
                    self.matrices[name] = self.squares[name].matrix
            if name not in joint and rows.has_several:
                alone.append(name)
        total = self.total(self.squares, sparse.eye_array(tangents.shape[1]))
        self.passed |= scale_information.scale_information(joint, total, latent)
        if alone and len({*alone, *(n for n, m in self.passed.items() if m.count_nonzero())}) > 1:
            self.notes.append(
                f"The scales and shapes of {listing(alone)} are judged with the other scales "
                "known, so confounding between them does not show."
            )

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
                self.squares[name] = Gram.of_rows(tie.white) if rooted else Gram([], tie.matrix)
                continue
            own = sparse.diags_array(np.bincount(columns, minlength=top.shape[0]) + 0.0)
            matrix = own @ top @ own
            if (bent := _reflected(matrix, columns)) is not None:
                self.notes.append(
                    f"The prior of {name} curves upward here, so the size of its curvature stands "
                    "in for its precision, and its own data_share is rough."
                )
            self.squares[name] = Gram([], matrix if bent is None else bent)

    def _add_data(self, potentials: Roles | None) -> None:
        """Add the observed variables and Potentials."""
        model, reading, inside = self.model, self.model.reading, list[str]()
        if model.summed:
            matrix, inside, notes = summed_information(model, potentials)
            name = listing(v.name for v in reading.observed)
            self._add(name, "data", Gram([], matrix))
            self.notes += [*notes, f"{name}: not divided among observations."]
        else:
            self._add_observations()
        for role in ("likelihood", "prior"):
            for name in potentials_with_role(model.plain, potentials, role):
                if name not in inside:
                    curvature = potential_information(reading, name, model.point)
                    self._add(name, role.replace("likelihood", "data"), curvature)
        whole = [n for n, role in self.roles.items() if role == "data" and n not in self.rows]
        if whole and not model.summed:
            self.notes.append(
                f"{listing(whole)}: by observed information, and not divided among observations."
            )

    def _add_observations(self) -> None:
        model, reading = self.model, self.model.reading
        known = [  # a discrete variable that is held is data for its parents
            Observation(reading, v, model.point)
            for v in reading.free
            if not v.continuous and sources(reading, [reading.factors[v.name].logp])
        ]
        for observation in likelihood(reading, example=model.point).observations + known:
            v, found = observation.var, observation.itemised(model.point, model.tangents)
            self._add(v.name, "data", found.squares)
            if found.terms is not None:
                self.rows[v.name] = ObservationRows(v.layout, found)
            self.notes += observation.notes

    def _add(self, name: str, role: str, squares: Gram) -> None:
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
        below, groups = self._descendants, level.groups
        larger = [
            below[other.variable]
            for other in self.model.levels
            if other.groups > groups and level.variable not in below[other.variable]
        ]
        return sorted(below[level.variable].union(*larger))


def curves_upward(what: str) -> NotDefinedError:
    return NotDefinedError(
        f"The log {what} curves upward at this point, so no Gaussian approximates it there. "
        "Choose a point nearer the posterior's mode for at=."
    )


def _reflected(matrix: sparse.csr_array, columns: np.ndarray) -> sparse.csr_array | None:
    """Return a small block with its negative eigenvalues made positive, or None if it has none."""
    if len(columns) > 500:
        return None
    place = sparse.eye_array(matrix.shape[0], format="csr")[columns]
    root, values = reflected_root(np.nan_to_num(matrix[columns][:, columns].toarray()))
    if values.min(initial=0) >= -1e-10 * values.max(initial=0):
        return None
    return sparse.csr_array(place.T @ sparse.csr_array(root.T @ root) @ place)
