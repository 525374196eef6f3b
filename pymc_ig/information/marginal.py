"""Expected and observed information of the likelihood with latents marginalised."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from scipy import sparse

from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.core.layout import blocks
from pymc_ig.core.memory import require_memory
from pymc_ig.engine.batches import Values
from pymc_ig.information.matrix import Information
from pymc_ig.latent import Conditional, Marginal, expected_information
from pymc_ig.latent.fisher.expected import require_possible
from pymc_ig.model.charts import Chart
from pymc_ig.model.coordinates import Matrix
from pymc_ig.model.density.integral import unsaid_role
from pymc_ig.model.potentials import Roles, known_roles
from pymc_ig.model.reading import Reading
from pymc_ig.model.structure.dag import sources
from pymc_ig.numerics.linalg.gram import Gram

_ROUNDING = 1e-13  # of a difference, relative to its terms


def reaches_data(m: Marginal) -> bool:
    """Say whether any latent bears on the data."""
    reading = m.reading
    graphs = [reading.factors[v.name].logp for v in reading.observed]
    return bool(sources(reading, graphs, list(reading.latents)))


def without_distribution(name: str) -> NotDefinedError:
    """Return the refusal of a likelihood that is given as a Potential."""
    return NotDefinedError(
        f"The Potential {name!r} is a likelihood that does not say how other data would be "
        "distributed, so it has no expected information. Use ig.observed_information, or write "
        "it as an observed variable, with pm.CustomDist if need be."
    )


def require_roles(m: Marginal, potentials: Roles | None) -> None:
    """Refuse a Potential under the integral that is, or may be, a likelihood."""
    roles = known_roles(m.reading, potentials)
    for name in m.integral.names:
        if name in m.reading.potentials and roles.get(name) != "prior":
            raise without_distribution(name) if name in roles else unsaid_role(name)


def marginal_expected(
    m: Marginal,
    chart: Chart,
    point: Values,
    rng: np.random.Generator,
    draws: int | None = None,
    tolerance: float = 0.01,
) -> Information:
    """Return the marginal Fisher information at a checked point."""
    fisher = expected_information(m, point, rng, draws, tolerance)
    tangents = m.integrand.tangents(chart, point)
    matrix = tangents.T @ fisher.matrix @ tangents
    if not fisher.batches:
        matrix = _cleaned(matrix, (np.zeros(m.size) + fisher.cancelled) @ tangents.power(2))
    batches = [tangents.T @ batch @ tangents for batch in fisher.batches]
    return _information("marginal Fisher information", chart, point, matrix, batches, fisher.notes)


def marginal_observed(
    m: Marginal, conditional: Conditional, chart: Chart, point: Values
) -> Information:
    """Return the marginal observed information, from the conditional at a checked point."""
    require_possible(m, conditional.score if m.is_sampled else conditional.log_likelihood)
    tangents, packing = m.integrand.tangents(chart, point), conditional.packing
    chart_curvature = sparse.csr_array((tangents.shape[1],) * 2)
    if not chart.is_identity:
        score = conditional.score[0] * m.integrand.active(point)
        chart_curvature = chart.curvature(point, list(m.integrand.put("theta", score).values()))
    matrix = (
        tangents.T @ packing.matrix(conditional.packed_observed[0]) @ tangents - chart_curvature
    )
    batches = [
        tangents.T @ batch[0] @ tangents - chart_curvature
        for batch in conditional.information_batches
    ]
    if not batches:
        matrix = _cleaned(matrix, _cancelling_size(m, conditional, chart, tangents, matrix))
    notes = ["Observed information estimates the Fisher information; its bounds are approximate."]
    title = "marginal observed information"
    return _information(title, chart, point, matrix, batches, notes + m.notes)


def _cancelling_size(
    m: Marginal, conditional: Conditional, chart: Chart, tangents: sparse.csr_array, matrix: Matrix
) -> np.ndarray:
    """Return, by row, the size of the terms whose difference is the observed information.

    An inexact method's error counts as a larger size, except in a row that this would wipe out
    though the likelihood does change along it.
    """
    size = abs(conditional.packing.diagonal(conditional.packed_complete[0])) @ tangents.power(2)
    noise, diagonal = size * (1 if m.method.is_exact else 1e5), abs(matrix.diagonal())
    faint = diagonal < 10 * _ROUNDING * noise
    for name, block in blocks(chart.layouts).items():
        own = np.flatnonzero(faint[block]) + block.start
        if len(own) and _changes_likelihood(m, conditional, tangents[:, own] @ size[own] ** -0.5):
            if (diagonal < 10 * _ROUNDING * size)[own].any():
                raise NotDefinedError(
                    f"The information about {name!r} is lost in rounding: the latents "
                    f"{listing(repr(v.name) for v in m.integral.latents)} would say over 10¹² "
                    "times as much as the data do. Write them non-centred, or choose a point with "
                    "a less extreme scale."
                )
            noise[own] = size[own]
    return noise


def _changes_likelihood(m: Marginal, conditional: Conditional, step: np.ndarray) -> bool:
    """Say whether the likelihood changes at all over long multiples of a step."""
    f, point = m.integrand, conditional.values
    for length in np.outer([1e3, 1e5, 1e7, 1e9], [1, -1]).ravel():
        with suppress(NotDefinedError, np.linalg.LinAlgError), np.errstate(all="ignore"):
            moved = m.given({**point, **f.put("theta", f.take("theta", point) + length * step)})
            change = abs(moved.log_likelihood - conditional.log_likelihood)[0]
            if moved.error < 1e-5 and 1e-3 + 1e-5 * f.units.n < change < np.inf:
                return True
    return False


def _cleaned(matrix: Matrix, cancelled: np.ndarray) -> Matrix:
    """Set to zero the directions in which a difference of larger terms is only their rounding."""
    scale = np.sqrt(cancelled + abs(matrix.diagonal()))
    (used,) = np.nonzero(scale > 0)
    if not np.isfinite(matrix.sum()):
        return matrix
    if not isinstance(matrix, np.ndarray):
        inverse = sparse.diags_array(1 / np.where(scale > 0, scale, 1))
        seen = sparse.diags_array(1.0 * (abs(inverse @ matrix @ inverse).sum(axis=0) > _ROUNDING))
        matrix = sparse.csr_array(seen @ matrix @ seen)
        (used,) = np.nonzero(scale * seen.diagonal() > 0)
        if _is_nonsingular(sparse.csr_array(inverse @ matrix @ inverse)[used][:, used]):
            return matrix
        remedy = "Remove the parameters that the data do not identify."
        require_memory(64 * len(scale) ** 2, "A singular marginal information matrix", remedy)
        matrix = matrix.toarray()
    block, units = np.ix_(used, used), np.outer(scale[used], scale[used])
    values, vectors = np.linalg.eigh(matrix[block] / units)
    real, out = abs(values) > _ROUNDING, matrix.copy()
    if not real.all():
        vectors = vectors[:, real] * (np.linalg.norm(vectors[:, real], axis=1) > 1e-7)[:, None]
        out[block] = (vectors * values[real]) @ vectors.T * units
    return out


def _is_nonsingular(matrix: sparse.csr_array) -> bool:
    """Say, by inverse iteration, whether all eigenvalues are well away from zero."""
    from scipy.sparse.linalg import splu

    x = np.random.default_rng(0).standard_normal(matrix.shape[0])
    with suppress(RuntimeError, ValueError), np.errstate(all="ignore"):
        options = {"permc_spec": "COLAMD", "diag_pivot_thresh": 1e-4}
        factor = splu(matrix.tocsc(), options={"SymmetricMode": True}, **options)
        for _ in range(4):
            x = factor.solve(x / np.linalg.norm(x))
        return bool(np.linalg.norm(x) < 0.01 / _ROUNDING)
    return False


def _information(
    title: str,
    chart: Chart,
    point: Values,
    matrix: Matrix,
    batches: Sequence[Matrix],
    notes: list[str],
) -> Information:
    gram, notes = Gram([], sparse.csr_array(matrix)), notes + known_discrete_notes(chart.reading)
    return Information(title, chart, point, gram, list(map(sparse.csr_array, batches)), notes)


def known_discrete_notes(reading: Reading) -> list[str]:
    """Return a note on the discrete variables that are neither parameters nor marginalised."""
    discrete = [v.name for v in reading.free if not v.continuous]
    return [f"Discrete and taken as known: {listing(discrete)}."] if discrete else []
