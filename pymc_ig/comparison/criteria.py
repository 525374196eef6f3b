"""Criteria from one point: Laplace's evidence, BIC, Takeuchi's TIC and effective parameters."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from pymc_ig.approximation.methods.laplace import laplace
from pymc_ig.approximation.symmetries import Folded
from pymc_ig.approximation.targets import JointPosterior, target_of
from pymc_ig.comparison.evidence import require_one_mode
from pymc_ig.comparison.fitted_model import FittedModel
from pymc_ig.core.errors import MethodFailed, NotDefinedError, listing, silenced
from pymc_ig.estimation.estimate import Estimate
from pymc_ig.estimation.mle import find_mle
from pymc_ig.information.fisher import expected, require_sampling_distribution
from pymc_ig.information.marginal import marginal_expected
from pymc_ig.latent import marginal
from pymc_ig.latent.methods.none import without_latents
from pymc_ig.model.charts import chart
from pymc_ig.model.density.pointwise import pointwise
from pymc_ig.model.distributions.transforms import is_angle, is_cholesky
from pymc_ig.model.inputs.points import read_point
from pymc_ig.model.local.prior import prior_information
from pymc_ig.model.potentials import Roles, potentials_with_role
from pymc_ig.model.reduced import Reduced, reduced
from pymc_ig.model.structure.effects import latent_levels, suggested_latents
from pymc_ig.multilevel.hierarchy import effective_parameters, precision_at
from pymc_ig.numerics.integration.jackknife import BATCHES, leave_one_out, standard_error
from pymc_ig.numerics.linalg import factorise

_LEAST_UNITS = 5  # observations that the variance of a parameter's score needs


@dataclass(frozen=True)
class Criteria:
    """One model's criteria, with `latents` integrated out. Each may refuse, or add to `notes`."""

    source: FittedModel
    latents: Sequence[str]
    roles: Roles
    notes: list[str]
    rng: np.random.Generator

    @cached_property
    def _target(self) -> JointPosterior:
        target = target_of(self.source.reading, self.latents, fine=True)
        if not target.size:
            raise NotDefinedError("No continuous parameter is left. Use log_evidence.")
        if not target.method.draws_have_density:
            raise MethodFailed(
                f"{listing(map(repr, target.latents))} can be integrated out only by the method "
                f"{target.method.name!r}, which is too rough here. Name fewer in marginalize=."
            )
        if not target.exact:
            self.notes.extend(target.notes)
        return target

    @property
    def _reading(self) -> Reduced:
        whole = self.source.reading
        return reduced(whole, list(self.latents)) if self.latents else without_latents(whole)

    @cached_property
    def _folded(self) -> tuple[Folded, np.ndarray]:
        u = self.source.coordinates(self._target)
        folded = Folded(self._target, u)
        return folded, folded.fold(u)

    @cached_property
    def _mean(self) -> dict[str, np.ndarray]:
        """The posterior mean on the user's scale, within one order of a mixture's labels."""
        density, u = self._target.density, self._folded[1]
        point = density.point(u[:: max(1, len(u) * u.shape[1] // 2**22)])
        centre = density.point(u.mean(axis=0)[None])
        # A mean of correlation factors or of angles need not be one.
        return {
            v.name: centre[v.x][0]
            if is_cholesky(v.transform) or is_angle(v)
            else point[v.x].mean(axis=0)
            for v in self._reading.parameters
            if v.x in point
        }

    @property
    def _has_angles(self) -> bool:
        return any(is_angle(v) for v in self._reading.parameters)

    def laplace(self) -> float:
        """Return Laplace's approximation to the integral of the density as it is written."""
        folded, u = self._folded
        require_one_mode(self.source, folded, u, self.rng)
        q = laplace(self._target, u)
        peak = folded.logp(folded.fold(q.mean[None]))[0]
        if not np.isfinite(peak):
            raise NotDefinedError("At the mode, some components coincide. Use log_evidence.")
        return float(peak - q.log_density(np.zeros(1))[0])

    def _no_maximum(self, cause: str, latents: Sequence[str]) -> NotDefinedError:
        names = list(dict.fromkeys([*self.latents, *latents]))
        remedy = f"Pass marginalize={names!r}." if latents else "Use log_evidence or elpd."
        return NotDefinedError(f"There is no regular maximum likelihood: {cause}. {remedy}")

    def _require_identified(self, suggested: list[str]) -> None:
        """Refuse effects that trade against their scale. A search would walk that ridge long."""
        reading = self.source.reading
        try:
            point = read_point(reading, self._mean)
            fisher = expected(chart(reading, "user"), point, self.rng, draws=BATCHES)
        except ValueError:
            return
        unseen = [] if fisher._batches else fisher.identifiability().unidentified
        if unseen:
            raise self._no_maximum(f"the data do not identify {listing(unseen)}", suggested)

    @cached_property
    def _estimate(self) -> Estimate:
        """The maximum likelihood estimate, if it is a regular one."""
        source, reading = self.source, self._reading
        if potentials_with_role(reading, self.roles, "likelihood") or not reading.observed:
            raise NotDefinedError(
                "The number of observations is unknown without observed variables that hold the "
                "whole likelihood. Write it with observed=, as CustomDist allows."
            )
        effects = latent_levels(reading)
        if effects:
            cause = f"the model has a latent level, {listing(map(repr, effects))}"
            raise self._no_maximum(cause, effects)
        suggested = [name for name in suggested_latents(reading.whole) if name not in self.latents]
        if suggested and not self.latents:
            self._require_identified(suggested)
        with silenced():
            mle = find_mle(
                source.model,
                list(self.latents) or None,
                self._mean,
                potentials=self.roles,
                max_iter=200,
                tolerance=1e-4,
                random_seed=self.rng,
                backend=source.reading.backend,
            )
        if mle.infinite or not mle.converged:
            cause = f"it is at infinity for {listing(mle.infinite)}"
            raise self._no_maximum(cause if mle.infinite else "the search did not settle", [])
        status = mle.summary()["status"]
        unseen = status.index[status == "not_identified"]
        if len(unseen):
            raise self._no_maximum(f"the data do not identify {listing(unseen)}", suggested)
        if mle.log_likelihood_mcse > 0:
            self.notes.append(f"bic and tic have an error of {2 * mle.log_likelihood_mcse:.1g}.")
        return mle

    def n_parameters(self) -> int:
        """Return the number of free coordinates over which the likelihood is maximised."""
        _ = self._estimate
        return sum(layout.size for layout in chart(self._reading, "unconstrained").layouts)

    def bic(self) -> float:
        """Return −2 log L + k log n, where n counts the observed values."""
        n, mle = sum(v.layout.size for v in self._reading.observed), self._estimate
        rows = pointwise(self.source.reading).size
        if 1 < rows < n:
            self.notes.append(f"The n of bic is the {n:,} observed values, not the {rows:,} rows.")
        if mle.boundary:
            self.notes.append(f"bic counts {listing(mle.boundary)}, estimated on a boundary.")
        return -2 * mle.log_likelihood + self.n_parameters() * np.log(n)

    def takeuchi(self) -> tuple[float, float]:
        """Return −2 log L + 2 tr(J⁻¹K), and that trace. K sums over independent units."""
        mle, k = self._estimate, self.n_parameters()
        if mle.boundary:
            raise self._no_maximum(f"it is on a boundary for {listing(mle.boundary)}", [])
        state, information = mle._state, mle.information
        if self.latents:
            scores = sparse.csr_array(state.conditional.unit_scores[0])
        else:
            scores = pointwise(self.source.reading).scores(state.point, self._reading.parameters)
        units = scores.shape[0]
        if units < 2 * k + 1:
            raise NotDefinedError(
                f"{listing(repr(v.name) for v in self._reading.observed)} has {units:,} independent"
                f" unit(s), too few to estimate the variance of {k:,} scores. Use bic or elpd."
            )
        gradients = scores @ information._chart.jacobian(state.point)
        # A parameter that fits its few units exactly has no score there, and would cost nothing.
        thin = np.flatnonzero((gradients != 0).sum(axis=0) < _LEAST_UNITS)
        if len(thin):
            raise NotDefinedError(
                f"Fewer than {_LEAST_UNITS} observations bear on "
                f"{listing(information.labels[i] for i in thin)}, too few to estimate the variance "
                "of the score. Use bic or elpd."
            )
        trace = float(information.variances(sparse.csr_array(gradients))[0].sum())
        return 2 * (trace - mle.log_likelihood), trace

    def effective_parameters(self) -> float:
        """Return tr[(F + P)⁻¹F] at the posterior mean."""
        source, reading = self.source, self._reading
        if not self.latents:
            at = self._mean if self._folded[0].folds or self._has_angles else source.idata
            return effective_parameters(precision_at(source.reading, at, self.roles))
        require_sampling_distribution(source.reading, self.roles)
        point, coordinates = reading.point(self._mean), chart(reading, "unconstrained")
        m = marginal(source.reading, list(self.latents), self.roles)
        fisher = marginal_expected(m, coordinates, point, self.rng, tolerance=0.05)
        priors = potentials_with_role(reading, self.roles, "prior")
        priors = [name for name in priors if name not in m.integrand.names]
        prior, _, unknown = prior_information(reading, point, priors)
        if unknown:
            raise NotDefinedError(f"The prior of {unknown[0]!r} has no second derivative. Use p.")
        try:
            others = [_trace(part, prior) for part in _jackknifed(fisher._batches, fisher.matrix)]
            trace = _trace(fisher.matrix, prior)
        except np.linalg.LinAlgError:
            raise NotDefinedError(
                "Data and priors together leave some direction without curvature at the posterior "
                f"mean of {listing(map(repr, self._mean))}. Use p."
            ) from None
        if others:
            error = standard_error(np.array(others))
            self.notes.append(f"p_eff has a Monte Carlo error of {error:.1g}.")
        return trace


def _jackknifed(
    batches: Sequence[sparse.csr_array], matrix: sparse.csr_array
) -> list[sparse.csr_array]:
    if not batches:
        return []
    mean = sum(batches[1:], batches[0]) / len(batches)
    return [matrix + part - mean for part in leave_one_out(batches)]


def _trace(fisher: sparse.csr_array, prior: sparse.csr_array) -> float:
    """Return tr[(F + P)⁻¹F], as the slope of log det(tF + P) in log t."""
    up, down = (factorise(np.exp(t) * fisher + prior).logdet for t in (1e-3, -1e-3))
    return float(up - down) / 2e-3
