"""The marginal Fisher matrix of latents and data that are Gaussian together, in linear time.

Let P be their precision, C = P⁻¹, H the latents' block of P, and Σ = H⁻¹ padded with zeros. With
G = C − Σ, and bᵢ the derivative in θᵢ of the density's slope at its mean,

    Fᵢⱼ = bᵢᵀ G bⱼ + ½ tr(G ∂ᵢP G ∂ⱼP).

The mixed trace tr(C ∂ᵢP Σ ∂ⱼP) belongs to diag(P, H), moved along ∂P between its blocks.
"""

import numpy as np
from scipy import linalg

from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.engine.batches import Values
from pymc_ig.latent.packing import Packing, packing_of
from pymc_ig.latent.precision import LatentPrecision
from pymc_ig.model.cache import per_reading
from pymc_ig.model.density.complete_data import Integrand
from pymc_ig.model.reading import Reading
from pymc_ig.numerics.linalg.batched_precision import BatchedPrecision, Structure
from pymc_ig.numerics.linalg.semidefinite import factorise_semidefinite

_DENSE = 150  # columns that one dense factorisation takes faster than they are planned
_DIFFUSE = 1e-11  # a pivot this much below its diagonal entry marks a direction without a prior


class JointCurvature(LatentPrecision):
    """The curvature in latents and data, with the patterns of H and of diag(P, H)."""

    def __init__(self, integrand: Integrand) -> None:
        super().__init__(integrand, "continuous+data")
        self.probes.dense = _DENSE
        rows, cols, n, m = self.probes.rows, self.probes.cols, self.n, integrand.size["continuous"]
        self.inner, self._below = (rows < m) & (cols < m), cols < m
        self._above = (rows < m) & (rows != cols)
        self.latents = h = Structure(rows[self.inner], cols[self.inner], m, _DENSE)
        self._both = Structure(
            np.concatenate([rows, n + h.rows, n + cols[self._below], n + rows[self._above]]),
            np.concatenate([cols, n + h.cols, rows[self._below], cols[self._above]]),
            n + m,
            _DENSE,
        )

    def traces(
        self,
        whole: BatchedPrecision,
        latents: BatchedPrecision,
        changes: np.ndarray,
        packing: Packing,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return tr(C ∂ᵢP C ∂ⱼP) + tr(Σ ∂ᵢP Σ ∂ⱼP), and 2 tr(C ∂ᵢP Σ ∂ⱼP)."""
        units, varying = self.integrand.units, self.varying_slots(packing)
        unit = np.concatenate([units.continuous, units.data, units.continuous])
        own = packing.traces(whole, changes, varying, unit)
        own += packing.traces(latents, changes[..., self.inner], varying, unit)
        blocks = np.hstack([whole.entries, latents.entries])
        between = np.concatenate([changes[..., self._below], changes[..., self._above]], axis=-1)
        both = BatchedPrecision(self._both, np.pad(blocks, [(0, 0), (0, between.shape[-1])]))
        between = np.pad(between, [(0, 0), (0, 0), (blocks.shape[-1], 0)])
        return own[0], packing.traces(both, between, varying, unit)[0]


@per_reading
def joint_curvature(reading: Reading, integrand: Integrand) -> JointCurvature | None:
    """Return the curvature of latents and data, if they are Gaussian together."""
    return JointCurvature(integrand) if integrand.is_quadratic("continuous+data") else None


def joint_information(joint: JointCurvature, point: Values) -> tuple[np.ndarray, np.ndarray, int]:
    """Return F packed, the size of what cancels in its diagonal, and the diffuse dimension.

    Where the latents have a diffuse direction, so have the data, and F is that of their contrasts.
    It is NaN where the integral does not exist.
    """
    probes, n, m = joint.probes, joint.n, joint.integrand.size["continuous"]
    packing, units = packing_of(joint.integrand), joint.integrand.units
    rows, cols, origin = probes.rows, probes.cols, np.zeros((1, joint.n))
    entries, inner = joint.entries(point, origin), joint.inner
    latents = BatchedPrecision(joint.latents, entries[:, inner])
    least = np.log(1e-15 * latents.entries[:, joint.latents.diagonal].clip(1e-290))
    if not ((latents.log_pivots > least).all() and joint.integrand.allowed(point)):
        return np.full(packing.shape, np.nan), np.zeros(0), 0
    whole, free = BatchedPrecision(probes, entries), np.ones(n, bool)
    null = _diffuse(whole)
    if null.shape[1]:
        changes = joint.changes(point, origin, whole, packing)[1]
        matrices = map(probes.matrix, changes[:, 0])
        moved = [(d @ null, abs(d) @ abs(null)) for d in matrices]
        if all((abs(image) <= 1e-6 * size.max()).all() for image, size in moved):
            scaled = null[m:] * np.sqrt(entries[0, probes.diagonal[m:], None])
            free[m + linalg.qr(scaled.T, mode="r", pivoting=True)[1][: null.shape[1]]] = False
            whole = BatchedPrecision(probes, entries * ((free[rows] & free[cols]) | (rows == cols)))
        elif not (whole.log_pivots - np.log(entries[:, probes.diagonal]) > np.log(1e-14)).all():
            raise NotDefinedError(
                f"The start of {listing(repr(v.name) for v in joint.integrand.real)} is diffuse, "
                "and the information grows without limit with its size. Give it a proper prior, "
                "or use ig.observed_information."
            )
    mean = origin
    for _ in range(2):
        mean = mean + whole.solve(joint.slope(point, mean) * free)
    slopes, changes = joint.changes(point, mean, whole, packing)
    slopes, changes = slopes * free, changes * (free[rows] & free[cols])
    inside = slopes[..., :m]
    unit = np.r_[units.continuous, units.data]
    total = packing.gram(slopes[:, None], whole.solve(slopes)[:, None], unit)[0]
    size = packing.diagonal(total).copy()
    total -= packing.gram(inside[:, None], latents.solve(inside)[:, None], units.continuous)[0]
    if len(joint.varying_slots(packing)):
        own, mixed = joint.traces(whole, latents, changes, packing)
        total += (own - mixed) / 2
        size += packing.diagonal(own)
    return total, size, n - free.sum()


def _diffuse(whole: BatchedPrecision) -> np.ndarray:
    """Return the directions in which a precision is zero or all but zero."""
    diagonal = whole.entries[:, whole.structure.diagonal]
    if (whole.log_pivots - np.log(diagonal) > np.log(1e3 * _DIFFUSE)).all():
        return np.zeros((whole.structure.n, 0))
    matrix = whole.structure.matrix(whole.entries[0])
    rounding = _DIFFUSE / len(diagonal[0]) ** 0.5
    return factorise_semidefinite(matrix, rounding=rounding).null_space.toarray()
