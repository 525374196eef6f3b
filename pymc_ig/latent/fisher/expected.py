"""The marginal Fisher matrix: in closed form, as a sum over all data, or from simulated data."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from pymc_ig.core import budget
from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.engine.batches import Values, first
from pymc_ig.latent.fisher.enumerated import summed
from pymc_ig.latent.fisher.gaussian import joint_information
from pymc_ig.latent.fisher.simulated import FisherSimulation
from pymc_ig.latent.marginal import Marginal
from pymc_ig.latent.packing import packing_of
from pymc_ig.model.checks.continuity import require_true_spread
from pymc_ig.model.checks.marginal import require_derivative, require_regular
from pymc_ig.model.checks.regularity import require_expectation_exists
from pymc_ig.model.coordinates import Matrix
from pymc_ig.model.distributions.custom import is_handwritten
from pymc_ig.model.simulate import Simulator

_PILOT = 100  # data sets, at most, that show where the data lie
Draw = Callable[[int], dict]


@dataclass
class MarginalFisher:
    """A Fisher matrix, with the means of equal batches where it was simulated.

    `cancelled` is the size of the terms whose difference each diagonal entry is.
    """

    matrix: Matrix
    notes: list[str]
    batches: list[Matrix] = field(default_factory=list)
    cancelled: np.ndarray | float = 0.0


def expected_information(
    m: Marginal,
    point: Values,
    rng: np.random.Generator,
    draws: int | None = None,
    tolerance: float = 0.01,
) -> MarginalFisher:
    """Return the covariance of the marginal score over data drawn at `point`."""
    for v in (*m.reading.observed, *m.reading.latents):
        require_expectation_exists(m.reading, v)
    if m.joint_curvature:
        require_regular(m.integrand, point, 1)
        require_derivative(m.integrand, point)
        packed, size, n_diffuse = joint_information(m.joint_curvature, point)
        require_possible(m, packed)
        matrix = packing_of(m.integrand).matrix(packed)
        lost = matrix.diagonal() < 1e-10 * size
        notes = list(m.notes)
        if n_diffuse:
            notes.append("The latents have a diffuse level, so only contrasts inform.")
        if not lost.any() or _is_truly_zero(m, point, rng, lost, size):
            kept = sparse.diags_array(1.0 * ~lost, format="csr")
            return MarginalFisher(kept @ matrix @ kept, notes, cancelled=size)
    draw = simulator(m, point, rng)
    pilot = draw(int(np.clip(budget.DATA_RANGE_PILOT // m.integrand.size["data"], 8, _PILOT)))
    order = 1 if m.exact else 1 + m.has_hessian(point)
    m, near = m.solved({**point, **first(pilot)}, rng, order, value=False)
    require_possible(m, near.score if m.is_sampled else near.log_likelihood)
    exact = summed(m, point, pilot, near) if m.exact else None
    if exact is not None:
        return MarginalFisher(exact, [*m.notes, "Summed over all possible data, to about 1e-6."])
    m, matrix, batches, n = FisherSimulation(m, point, draw, rng, near.packing).run(
        draws, tolerance
    )
    note = f"A Monte Carlo mean over {n:,} simulated data sets; see .mcse."
    return MarginalFisher(matrix, [*m.notes, note], batches)


def require_possible(m: Marginal, result: np.ndarray) -> None:
    """Refuse a point at which the integral is zero or has no finite value."""
    if not np.isfinite(result).all():
        names = listing(repr(v.name) for v in m.integral.latents)
        raise NotDefinedError(
            f"The integral over {names} is zero or infinite here: the data are impossible, "
            "a parameter is out of range, or a latent with a flat prior is not determined by the "
            "data. Change at=, or give the latents proper priors."
        )


def _is_truly_zero(
    m: Marginal, point: Values, rng: np.random.Generator, lost: np.ndarray, size: np.ndarray
) -> bool:
    """Say whether information that cancelled is truly zero. Scores keep twice the digits."""
    try:
        data = simulator(m, point, rng)(4)
    except NotDefinedError:  # a flat prior, which absorbs all information about its direction
        return True
    return bool((m.given({**point, **data}).score[:, lost] ** 2 <= 1e-26 * size[lost]).all())


def simulator(m: Marginal, point: Values, rng: np.random.Generator) -> Draw:
    """Return a function that draws so many data sets at `point`."""
    reading, prior = m.reading.whole, m.prior and m.prior.checked(point, rng, 0)
    given = prior.integral.latents if prior else ()
    others = [v for v in (*m.integral.latents, *reading.observed) if v not in given]
    rest = Simulator(reading, others)
    if prior and prior.method.is_approximate:
        prior = prior.sampled()
    placeholders = {**m.integrand.example, **point}

    def complete(n: int, rng: np.random.Generator) -> dict:
        values = placeholders
        if prior:
            source = prior.with_sampler(seed=int(rng.integers(2**63)))
            latents = source.given(point).draw(n, rng)
            values = values | {v.x: latents[v.name][:, 0] for v in given}
        drawn = rest(values, n, rng)
        for v in others:
            if np.isnan(drawn[v.x]).any():
                raise NotDefinedError(
                    f"Some simulated values of {v.name!r} are NaN: the latents reach values at "
                    "which an assertion fails or a function is undefined. Give them priors that "
                    "stay in range."
                )
        return values | drawn

    def draw(n: int) -> dict:
        values = complete(n, rng)
        return {v.x: values[v.x] for v in reading.observed}

    handwritten = [v for v in reading.observed if is_handwritten(v.rv) and v.layout.size]
    if handwritten:  # nothing else checks that its `random` and its `logp` agree
        n = int(np.clip(budget.CUSTOM_DATA_CHECK // m.integrand.size["data"], 32, 1000))
        sample = complete(n, np.random.default_rng(0))
        units = {v.x: sample[v.x].std(axis=0) for v in m.integral.latents if v.continuous}
        for v in handwritten:
            require_true_spread(v.name, reading.factors[v.name].logp, units, [sample])
    return draw
