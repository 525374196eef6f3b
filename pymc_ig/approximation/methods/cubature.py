"""The e-projection by cubature, for a hierarchy too large for an integral at every draw.

With so many data the marginal posterior of the few other parameters is nearly Gaussian, and the
latents' conditional changes smoothly across it. So integrals at the centre and at two points on
each axis give both. Integrals at other points then test both.

Where only Laplace's integral applies, as for crossed effects, it is biased. Markov chains of the
latents measure the error of its gradient at two points, and a quadratic removes it.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import optimize

from pymc_ig.approximation.draws import ProjectionDraws
from pymc_ig.approximation.methods.curvature import Sample, definite
from pymc_ig.approximation.methods.e_projection import EProjection
from pymc_ig.approximation.project import Interpolation, Projected
from pymc_ig.approximation.targets import JointPosterior, MarginalPosterior
from pymc_ig.approximation.verdict import INTERPOLATION_LIMIT
from pymc_ig.core import budget
from pymc_ig.core.errors import MethodFailed, NotDefinedError
from pymc_ig.core.progress import count_iteration
from pymc_ig.engine.batches import first
from pymc_ig.latent import Conditional
from pymc_ig.latent.methods.gaussian import GaussianConditional
from pymc_ig.latent.methods.quadrature import Quadrature
from pymc_ig.numerics.formulas.functions import log_density
from pymc_ig.numerics.integration.gaussian import Gaussian, balanced, stratified
from pymc_ig.numerics.linalg.batched_precision import BatchedPrecision

_REACH = np.sqrt(3)  # in sds, as in the Gauss-Hermite rule of three points
_MOST_COORDINATES = 100  # each of which costs two integrals a round
_MOST_IN_BLOCK = 2  # latents of one unit; quadrature's nodes grow as a power of this
_ROUNDS = 6  # of natural gradient, which a nearly Gaussian posterior needs few of
_TEST_PAIRS = 6  # of antithetic points off the axes, at which the interpolation is tested
_SETTLED = 0.2  # the step, in sds, after which the design need not move again
_HOPELESS = 1.0  # an interpolation error, in sds, at which no draws are made
_CHAIN = 40  # the first length of the chains that measure Laplace's bias
_DRIFT = 0.25  # the fraction of the curvature that the correction may change
_UNSETTLED = 2e-3  # quadrature's error in a unit's log likelihood


class _Integrals:
    """Evaluates the marginal posterior at single points, each starting from the last's mode."""

    def __init__(self, target: MarginalPosterior) -> None:
        self.target, self._marginal = target, target.marginal.coarse()
        self._near: Conditional | None = None
        zero = np.zeros(target.size)
        self.correction = zero, zero, np.diag(zero)  # a quadratic's origin, slope and Hessian

    def at(self, u: np.ndarray) -> tuple[float, np.ndarray, Conditional]:
        """Return the log density, its gradient, and the latents' conditional."""
        density = self.target.density
        logp, score = density(u[None])
        given = self._marginal.given(density.point(u[None]), self._near)
        logp, score = logp + given.log_likelihood, score + density.pullback(u[None], given.score)
        count_iteration()
        if not np.isfinite(logp + score.sum()).all():
            return -np.inf, np.zeros(len(u)), given
        self._near = given
        origin, slope, hessian = self.correction
        offset = u - origin
        change = hessian @ offset
        return float(logp[0] + (slope + change / 2) @ offset), score[0] + slope + change, given

    def bias(self, u: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, bool]:
        """Return what Laplace's gradient lacks, its error, and if the latents' moments hold."""
        density, given = self.target.density, self.at(u)[2]
        sampler = self.target.marginal.with_sampler(length=_CHAIN).sampler
        sample = sampler.until_mixed(first(density.point(u[None])), rng)
        gap, mcse = (
            density.pullback(u[None], x)[0] for x in (sample.score - given.score, sample.score_mcse)
        )
        return gap, abs(mcse), _resembles(given, sample)

    def over(self, points: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return log densities, gradients, and the latents' means and log sds, a row per point."""
        rows = []
        for u in points:
            logp, score, given = self.at(u)
            if logp == -np.inf or given.error > _UNSETTLED or getattr(given, "far", False):
                raise MethodFailed("An integral is inaccurate, or has no value.")
            rows.append((logp, score, *_moments(given)))
        return tuple(map(np.array, zip(*rows, strict=True)))

    def precision(self, u: np.ndarray) -> BatchedPrecision:
        """Return the latents' precision at their mode."""
        given = self.at(u)[2]
        if isinstance(given, GaussianConditional):
            return given.precision
        assert isinstance(given, Quadrature)
        return self._marginal.curvature.mode(given.values, given.modes[0])[1]


def _resembles(given: Conditional, sample: Conditional) -> bool:
    """Say whether the latents' means and sds are those of a sample, within its error."""
    ours, theirs = given.moments(), sample.moments()
    return all(
        np.all(
            abs(ours[key][name] - theirs[key][name])
            <= INTERPOLATION_LIMIT * theirs["sd"][name] + 4 * theirs[error][name]
        )
        for key, error in (("mean", "mcse"), ("sd", "sd_mcse"))
        for name in theirs["mean"]
    )


def _moments(given: Conditional) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the log sd of each of the latents' coordinates."""
    if isinstance(given, GaussianConditional):
        return given.centre[0], np.log(given.precision.sd[0])
    assert isinstance(given, Quadrature)
    z = given.locate(np.arange(len(given.weights)))[0][:, 0]
    weights = given.weights[:, 0, given.integrand.units.continuous]
    mean = (weights * z).sum(axis=0)
    return mean, np.log((weights * (z - mean) ** 2).sum(axis=0)) / 2


class _Parabolas(NamedTuple):
    """A function of standard coordinates, as a sum of one parabola along each axis."""

    centre: np.ndarray
    slopes: np.ndarray
    quadratic: np.ndarray

    @classmethod
    def through(cls, values: np.ndarray) -> "_Parabolas":
        """Interpolate the values at the centre, up each axis, and down each axis."""
        centre, (up, down) = values[0], np.split(values[1:], 2)
        return cls(centre, (up - down) / (2 * _REACH), ((up + down) / 2 - centre) / _REACH**2)

    @property
    def expected(self) -> np.ndarray:
        return self.centre + self.quadratic.sum(axis=0)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self.centre + x @ self.slopes + x**2 @ self.quadratic


class _Design:
    """The integrals on the axes of q, and the natural-gradient step to `goal` that they give."""

    def __init__(self, integrals: _Integrals, q: Gaussian) -> None:
        size = len(q.mean)
        axes = q.offsets(np.eye(size))
        self.q, self._inverse = q, q.precision @ axes.T
        points = q.mean + _REACH * np.vstack([np.zeros(size), axes, -axes])
        logp, score, self._mean, self._log_sd = map(_Parabolas.through, integrals.over(points))
        self.elbo = float(logp.expected - q.log_density(np.array(size)))
        curvature = -self._inverse @ score.slopes
        curvature = (curvature + curvature.T) / 2
        precision = definite(curvature, q).precision
        self.goal = Gaussian.of(q.mean + np.linalg.solve(precision, score.expected), precision)
        log_scale = np.log(abs(np.linalg.eigvalsh(axes @ curvature @ axes.T))) / 2
        shift = (self.goal.mean - q.mean) @ self._inverse
        self.settled = precision is curvature and max(*abs(log_scale), *abs(shift)) < _SETTLED

    def latents(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the latents' conditional means and log sds, interpolated to these points."""
        x = (u - self.q.mean) @ self._inverse
        return self._mean(x), self._log_sd(x)


def _at_mode(integrals: _Integrals, q: Gaussian) -> Gaussian:
    """Move q to the mode by BFGS, which also learns roughly how much too narrow it was."""
    axes = q.offsets(np.eye(len(q.mean)))

    def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
        logp, score, _ = integrals.at(q.mean + x @ axes)
        return -logp, -axes @ score

    options = {"gtol": 0.02, "maxiter": 50}
    mode = optimize.minimize(loss, np.zeros(len(axes)), method="BFGS", jac=True, options=options)
    return Gaussian.of_covariance(q.mean + mode.x @ axes, axes.T @ mode.hess_inv @ axes)


def _corrected(
    integrals: _Integrals, q: Gaussian, rng: np.random.Generator
) -> tuple[Gaussian, float, bool]:
    """Correct Laplace's marginal. Return q moved with it, the error in sds, and if it is sound."""
    slope, mcse, sound = integrals.bias(q.mean, rng)
    shift = q.factor.solve(slope)
    step = shift * (1 + _REACH / np.sqrt(slope @ shift))
    further, _, still = integrals.bias(q.mean + step, rng)
    # The least symmetric matrix that takes the step to the change in slope (Powell 1970).
    change, square = further - slope, step @ q.precision @ step
    dual = q.precision @ step / square
    half = np.outer(change - (change @ step) * dual / 2, dual)
    integrals.correction = q.mean, slope, half + half.T
    steady = change @ q.factor.solve(change) < _DRIFT**2 * square
    return replace(q, mean=q.mean + shift), float((mcse * q.sd).max()), sound and still and steady


def _settle(integrals: _Integrals, q: Gaussian) -> tuple[_Design, list[float]]:
    """Take natural-gradient steps until they are short. Return the last design, and the ELBOs."""
    trace = []
    for _ in range(_ROUNDS):
        design = _Design(integrals, q)
        trace.append(design.elbo)
        if design.settled:
            return design, trace
        q = design.goal
    raise MethodFailed("The cubature did not converge.")


def _test(integrals: _Integrals, design: _Design, rng: np.random.Generator) -> tuple[Sample, float]:
    """Integrate off the axes. Return that sample, and the worst latent's typical error in it."""
    q = design.goal
    offsets = q.offsets(balanced(_TEST_PAIRS, len(q.mean), rng))
    _, score, mean, log_sd = integrals.over(q.mean + offsets)
    our_mean, our_log_sd = design.latents(q.mean + offsets)
    errors = np.hstack([(our_mean - mean) / np.exp(log_sd), our_log_sd - log_sd])
    inside, residuals = np.ones(len(offsets), bool), score + offsets @ q.precision
    error = float(np.sqrt((errors**2).mean(axis=0).max()))
    return Sample(q, offsets, inside, residuals, design.elbo), error


def _draw(
    integrals: _Integrals, design: _Design, n: int, rng: np.random.Generator
) -> ProjectionDraws:
    """Draw Gaussian latents with the interpolated means and sds, and the centre's correlations."""
    target, precision = integrals.target, integrals.precision(design.goal.mean)
    u, log_q = design.goal.sample(n, rng)
    z, log_sd = design.latents(u)
    white, log_scale = stratified(n, z.shape[1], rng), log_sd - np.log(precision.sd)
    z += np.exp(log_scale) * precision.colour(white[:, None])[:, 0]
    logdet = precision.log_pivots.sum() - 2 * log_scale.sum(axis=1)
    log_q += log_density(logdet, z.shape[1], np.vecdot(white, white))
    f, point = target.marginal.integrand, target.density.point(u)
    latents = f.latents(point | f.put("continuous", z))
    values, log_p = target.with_missing(u, point | {v.x: latents[v.name] for v in f.real}, rng)
    if not np.isfinite(log_p).all():
        raise MethodFailed("Some interpolated draws have no density.")
    return ProjectionDraws(u, values, log_p, log_q + target.log_missing(values, log_p))


def applies(target: MarginalPosterior) -> bool:
    """Say whether the integrals are good, and few and cheap enough."""
    f = target.marginal.integrand
    small = target.method.is_refined and f.units.counts("continuous").max() <= _MOST_IN_BLOCK
    small |= target.method.approximately_gaussian and target.cost <= budget.CUBATURE_INTEGRAL
    few = 0 < target.size <= _MOST_COORDINATES
    return bool(small or target.method.exactly_gaussian) and few and not f.discrete


def start_from(joint: JointPosterior, q: Gaussian, target: MarginalPosterior) -> Gaussian:
    """Return the marginal, for the target's coordinates, of a Gaussian q for the joint's."""
    every = np.arange(joint.size)
    index = target.density.vector.rows(joint.density.values(every[None]))[0].astype(int)
    columns = (every[:, None] == index).astype(float)
    return Gaussian.of_covariance(q.mean[index], q.factor.solve(columns)[index])


def project(
    target: MarginalPosterior, start: Gaussian, n: int, rng: np.random.Generator
) -> tuple[Projected, ProjectionDraws]:
    """Return the e-projection of the marginal, and n draws of all variables.

    Raises MethodFailed where the posterior is too irregular for a few integrals to describe it.
    """
    integrals = _Integrals(target)
    try:
        q, mcse, sound = _at_mode(integrals, start), 0.0, True
        if not target.exact:
            q, mcse, sound = _corrected(integrals, _settle(integrals, q)[0].goal, rng)
        design, trace = _settle(integrals, q)
        sample, error = _test(integrals, design, rng)
        if not error <= _HOPELESS:
            raise MethodFailed("The latents' conditional cannot be interpolated.")
        drawn = _draw(integrals, design, n, rng)
    except (NotDefinedError, np.linalg.LinAlgError) as cause:
        raise MethodFailed(str(cause)) from cause
    q = design.goal
    stage = EProjection(q, trace, True, abs(q.mean - design.q.mean) / q.sd, mcse, sample)
    interpolation = Interpolation(error, 2 * _TEST_PAIRS, sound)
    return Projected(q, "cubature", True, stage, interpolation=interpolation), drawn
