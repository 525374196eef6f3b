"""The precision F + P of the Gaussian that approximates a posterior, kept factor by factor."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from weakref import WeakSet

import numpy as np
import xarray as xr
from scipy import sparse

from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.core.layout import Layout, labels, to_dataset
from pymc_ig.engine.batches import Values
from pymc_ig.information.discrete_latents import summed_information
from pymc_ig.model.cache import per_reading
from pymc_ig.model.density.likelihood import potential_information
from pymc_ig.model.local.likelihood import Itemised, Observation, likelihood
from pymc_ig.model.local.prior import prior_information
from pymc_ig.model.potentials import Roles, known_roles, potentials_with_role
from pymc_ig.model.reading import Reading
from pymc_ig.model.structure.dag import sources
from pymc_ig.model.structure.levels import Level, Levels
from pymc_ig.multilevel.pooling import LevelPooling
from pymc_ig.multilevel.scale_information import (
    Residuals,
    binary_residuals,
    normal_residuals,
    scale_information,
)
from pymc_ig.numerics.linalg.gram import Gram, GramSum, Inverse
from pymc_ig.numerics.optimize.damping import reflected_root

APPROXIMATE = (
    "These figures are a Gaussian approximation at this point, with the levels' scales at their "
    "values there."
)
_MOST_REFLECTED = 500  # coordinates of one prior, whose eigenvalues are computed densely
Pairs = Callable[[sparse.csr_array, np.ndarray, np.ndarray], np.ndarray]


@dataclass
class ObservationInformation:
    """An observed variable's information, by observation."""

    layout: Layout
    itemised: Itemised

    def traces(self, tangents: sparse.csr_array, pairs: Pairs) -> np.ndarray:
        """Return tr(C Fᵢ) for each observation, where `pairs(D, i, j)` gives entries of D C Dᵀ."""
        total = np.zeros(self.layout.size)
        for jacobian, _ in self.itemised.squares.parts:
            slopes = jacobian.mean() @ tangents
            for owner, row, col, weight, _ in self.itemised.terms or ():
                row, col = np.broadcast_arrays(row, col)
                entries = pairs(slopes, row.ravel(), col.ravel()).reshape(row.shape)
                owner, values = np.broadcast_arrays(owner, entries * weight)
                total += np.bincount(owner.ravel(), values.ravel(), len(total))
        return total

    def along(self, tangents: sparse.csr_array, x: np.ndarray) -> np.ndarray:
        """Return xᵀ Fᵢ x for each observation."""
        return self.traces(tangents, lambda slopes, i, j: (slopes @ x)[i] * (slopes @ x)[j])

    @property
    def roles(self) -> list[str]:
        return [term.role for term in self.itemised.terms or ()]

    @property
    def has_several(self) -> bool:
        """Whether an observation's distribution has several unknown parameters."""
        terms = self.itemised.terms or ()
        return len(terms) > 1 or any(np.any(term.row != term.col) for term in terms)

    def only(self, role: str) -> "ObservationInformation":
        """Return the part that is about a Normal's mean, or its sd."""
        terms = [term for term in self.itemised.terms or () if term.role == role]
        parts = [
            (jacobian, w._replace(values=w.values * np.isin(w.rows, terms[0].row)))
            for jacobian, w in self.itemised.squares.parts
        ]
        return ObservationInformation(
            self.layout, Itemised(replace(self.itemised.squares, parts=parts), terms)
        )

    def roots(self, tangents: sparse.csr_array) -> list[sparse.csr_array]:
        """Return √weight · D[row] for each term, which must lie on W's diagonal."""
        ((jacobian, _),) = self.itemised.squares.parts
        slopes = jacobian.mean() @ tangents
        terms = (np.broadcast_arrays(t.owner, t.row, t.weight) for t in self.itemised.terms or ())
        return [sparse.diags_array(w.ravel() ** 0.5) @ slopes[row.ravel()] for _, row, w in terms]


class GaussianApproximation:
    """Each factor's information in the unconstrained coordinates, and the inverse of their sum.

    Attributes
    ----------
    roles, grams, matrices
        By factor: "prior", "level" or "data"; its information with its roots; and as a matrix.
    about_scales
        By factor, what it says about its scales once the levels are integrated out.
    rows, noise
        By observed variable, each observation's information. That about a Normal's sd is in
        `noise` where `about_scales` has taken its place.
    poolings
        By level, its covariance with the levels above it known.
    """

    def __init__(self, model: Levels, potentials: Roles | None) -> None:
        self.model, self.potentials = model, known_roles(model.reading, potentials)
        self.columns = {v.name: np.r_[block] for v, block in model.blocks.items()}
        self._none = Gram([], sparse.csr_array((model.tangents.shape[1],) * 2))
        self.notes: list[str] = []
        self.rows: dict[str, ObservationInformation] = {}
        self.noise: dict[str, ObservationInformation] = {}
        self.roles: dict[str, str] = {}
        self.grams: dict[str, Gram] = {}
        self._add_priors()
        self._add_data(potentials)
        self.matrices = {name: gram.matrix for name, gram in self.grams.items()}
        bad = ~np.isfinite(sum(abs(m).sum(axis=0) for m in self.matrices.values()))
        if bad.any():
            raise NotDefinedError(
                f"The information about {listing(np.array(labels(model.chart.layouts))[bad])} is "
                "infinite or undefined at this point. Choose another point for at=."
            )
        self.poolings: dict[str, LevelPooling] = {}
        self.about_scales: dict[str, sparse.csr_array] = {}
        identity = sparse.eye_array(len(bad), format="csc")
        latent = np.r_[(*(self.columns[level.variable] for level in model.levels), slice(0, 0))]
        joint = self._normal_levels(latent)
        below = {level.variable: self._below(level) for level in model.levels}
        names = np.array(list(self.matrices), object)
        bears_on = sparse.csc_array([abs(m).sum(axis=0) > 0 for m in self.matrices.values()])
        for level in sorted(model.levels, key=lambda level: len(below[level.variable])):
            name = level.variable
            free = np.concatenate([self.columns[b] for b in below[name]])
            touching = names[np.unique(bears_on[:, free].indices)]
            inverse = Inverse(self.total(touching, identity[:, free]))
            pooling = LevelPooling(level.factor, inverse, free, self.columns[name])
            self.poolings[name] = pooling
            if name not in joint:
                self.about_scales[name] = pooling.scale_information(self._single_binary(name))
        if model.levels:
            self._add_scales(joint, latent)
        self.inverse = Inverse(self.total(self.grams, identity))

    def total(self, names: Iterable[str], change: sparse.sparray) -> GramSum:
        """Return these factors' information, and the scales', given ∂u / ∂ coordinates."""
        parts = [self.grams[name] for name in names]
        parts += [Gram([], matrix) for matrix in self.about_scales.values()]
        return GramSum([(part, sparse.csr_array(change)) for part in parts or [self._none]])

    def along(self, name: str, x: np.ndarray) -> float:
        """Return a factor's information along x, from its roots: the matrix has half the digits."""
        return self.grams[name].along(x[:, None])[1].item()

    def by_observation(self, values: dict[str, np.ndarray]) -> xr.Dataset:
        """Label an array for each observed variable."""
        flat = np.concatenate([np.zeros(0), *values.values()])
        return to_dataset([self.rows[name].layout for name in values], flat)

    def _single_binary(self, level: str) -> np.ndarray:
        """Mark the coordinates that one 0/1 datum alone bears on: its mean fixes its variance."""
        seen = np.zeros(self.model.tangents.shape[1])
        for name, matrix in self.matrices.items():
            if name in self.rows and self.rows[name].roles == ["binary"]:
                seen += (self.rows[name].roots(self.model.tangents)[0] != 0).sum(axis=0)
            elif name != level:
                seen += 2 * (matrix.diagonal() != 0)
        return seen == 1

    def _normal_levels(self, latent: np.ndarray) -> dict[str, Residuals]:
        """Return the residuals of the levels whose scales can be judged together."""
        levels = {}
        for level in self.model.levels:
            f = level.factor
            if f.normal and f.whitened is not None:
                residuals = normal_residuals(f.whitened, f.sd_slopes, f.cov_slopes, latent)
                if residuals:
                    levels[level.variable] = residuals
        return levels

    def _add_scales(self, joint: dict[str, Residuals], latent: np.ndarray) -> None:
        """Add the information about those levels' scales and the noise's, with its cross terms."""
        tangents = self.model.tangents
        priors = [level.factor.matrix for level in self.model.levels]
        alone = [name for name, matrix in self.about_scales.items() if matrix.count_nonzero()]
        for name, rows in list(self.rows.items()):
            if rows.roles == ["binary"] and joint:
                (whitened,) = rows.roots(tangents)
                joint[name] = binary_residuals(whitened, sum(priors[1:], priors[0]), latent)
            elif rows.roles == ["mean", "sd"]:
                whitened, sd_slopes = rows.roots(tangents)
                residuals = normal_residuals(whitened, [sd_slopes], {}, latent)
                if residuals:
                    joint[name], self.noise[name] = residuals, rows.only("sd")
                    self.rows[name] = rows.only("mean")
                    self._add(name, "data", self.rows[name].itemised.squares)
                    self.matrices[name] = self.grams[name].matrix
            if name not in joint and rows.has_several:
                alone.append(name)
        total = self.total(self.grams, sparse.eye_array(tangents.shape[1]))
        self.about_scales |= scale_information(joint, total, latent)
        if (
            alone
            and len({*alone, *(n for n, m in self.about_scales.items() if m.count_nonzero())}) > 1
        ):
            self.notes.append(
                f"The scales and shapes of {listing(alone)} are judged with the other scales "
                "known, so confounding between them does not show."
            )

    def _add_priors(self) -> None:
        model, factors = self.model, {level.variable: level.factor for level in self.model.levels}
        top, _, unknown = prior_information(model.plain, model.point, [], factors)
        if unknown:
            raise NotDefinedError(
                f"The prior of {listing(map(repr, unknown))} has no second derivative, so its "
                "precision is not known. Use a distribution whose density has one."
            )
        for name, columns in self.columns.items():
            self.roles[name] = "level" if name in factors else "prior"
            if name in factors:
                self.grams[name] = factors[name].gram
                continue
            own = sparse.diags_array(np.bincount(columns, minlength=top.shape[0]) + 0.0)
            matrix = own @ top @ own
            reflected = _reflected(matrix, columns)
            if reflected is not None:
                self.notes.append(
                    f"The prior of {name} curves upward here, so the size of its curvature stands "
                    "in for its precision, and its own data_share is rough."
                )
            self.grams[name] = Gram([], matrix if reflected is None else reflected)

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
        known = [  # a discrete variable with a given value is data for its parents
            Observation(reading, v, model.point)
            for v in reading.free
            if not v.continuous and sources(reading, [reading.factors[v.name].logp])
        ]
        for observation in likelihood(reading, example=model.point).observations + known:
            v, itemised = observation.var, observation.itemised(model.point, model.tangents)
            self._add(v.name, "data", itemised.squares)
            if itemised.terms is not None:
                self.rows[v.name] = ObservationInformation(v.layout, itemised)
            self.notes += observation.notes

    def _add(self, name: str, role: str, gram: Gram) -> None:
        self.grams[name] = gram.carried(self.model.tangents)
        self.roles[name] = role

    @cached_property
    def _descendants(self) -> dict[str, set[str]]:
        below: dict[str, set[str]] = {}
        for level in reversed(self.model.levels):
            children = [
                c.variable for c in self.model.levels if c.centred and level.variable in c.above
            ]
            below[level.variable] = {level.variable}.union(*(below.get(c, {c}) for c in children))
        return below

    def _below(self, level: Level) -> list[str]:
        """Return the level, those that hang from it, and those with more groups."""
        below, groups = self._descendants, level.groups
        larger = [
            below[other.variable]
            for other in self.model.levels
            if other.groups > groups and level.variable not in below[other.variable]
        ]
        return sorted(below[level.variable].union(*larger))


@per_reading
def _in_use(reading: Reading) -> WeakSet[GaussianApproximation]:
    """Return those that a result still refers to. They are too large to keep for longer."""
    return WeakSet()


def approximation_at(
    reading: Reading, point: Values, potentials: Roles | None
) -> GaussianApproximation:
    """Return the approximation at a point. The parts of a report share one."""
    for known in _in_use(reading):
        if known.model.is_at(point) and known.potentials == known_roles(reading, potentials):
            return known
    approximation = GaussianApproximation(Levels(reading, point), potentials)
    _in_use(reading).add(approximation)
    return approximation


def curves_upward(what: str) -> NotDefinedError:
    return NotDefinedError(
        f"The log {what} curves upward at this point, so no Gaussian approximates it there. "
        "Choose a point nearer the posterior's mode for at=."
    )


def _reflected(matrix: sparse.csr_array, columns: np.ndarray) -> sparse.csr_array | None:
    """Return a small block with its negative eigenvalues made positive, or None if it has none."""
    if len(columns) > _MOST_REFLECTED:
        return None
    place = sparse.eye_array(matrix.shape[0], format="csr")[columns]
    root, values = reflected_root(np.nan_to_num(matrix[columns][:, columns].toarray()))
    if values.min(initial=0) >= -1e-10 * values.max(initial=0):
        return None
    return sparse.csr_array(place.T @ sparse.csr_array(root.T @ root) @ place)
