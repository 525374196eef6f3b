"""One model's row of a comparison: its figures, and the reason for each that is missing."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from pymc_ig.approximation.targets import with_discrete
from pymc_ig.comparison.criteria import Criteria
from pymc_ig.comparison.elbo import elbo
from pymc_ig.comparison.evidence import FAILURES, Integrator
from pymc_ig.comparison.fitted_model import FittedModel
from pymc_ig.comparison.loo import Loo, loo, stored_otherwise
from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.engine.batches import first
from pymc_ig.model.distributions.normalisation import require_normalised
from pymc_ig.model.distributions.prior_mass import Mass, prior_mass
from pymc_ig.model.inputs.points import is_imputed, left_out
from pymc_ig.model.potentials import Roles
from pymc_ig.numerics.integration.bridge import LogIntegral

LOO = ("rank", "elpd_diff", "dse", "p_worse", "p", "elpd", "se", "weight")
CRITERIA = {  # each criterion, and the columns that it brings
    "elpd": (*LOO, "diag_diff", "diag_elpd"),
    "log_evidence": ("log_evidence", "log_evidence_mcse", "evidence_method"),
    "elbo": ("elbo", "elbo_mcse", "elbo_gap", "elbo_gap_mcse"),
    "laplace_evidence": ("laplace_evidence",),
    "bic": ("n_parameters", "bic"),
    "tic": ("tic", "p_tic"),
    "p_eff": ("p_eff",),
}


class Scorecard:
    """One model's row: its `cells`, the `reasons` for the empty ones, and `notes`.

    A criterion that is refused leaves the others standing.
    """

    def __init__(
        self,
        source: FittedModel,
        latents: Sequence[str],
        roles: Roles,
        wanted: Sequence[str],
        rng: np.random.Generator,
    ) -> None:
        self.source, self.roles, self.rng = source, roles, rng
        self._named, reading = latents, source.reading
        # Missing covariates are data, over which no likelihood is maximised.
        imputed = [v for v in reading.free if is_imputed(reading, v) and v not in left_out(reading)]
        self.latents = with_discrete(reading, [*latents, *(v.name for v in imputed)])
        self.cells: dict[str, Any] = {"marginalized": ", ".join(self.latents)}
        self.reasons, self.notes = dict[str, str](), list[str]()
        self._wanted = {column for name in wanted for column in CRITERIA[name]}
        self.loo: Loo | None = None
        self._done: dict[str, Any] = {}

    def _once[T](self, key: str, work: Callable[[], T]) -> T:
        """Return the result of some work, or raise its refusal, without repeating it."""
        if key not in self._done:
            try:
                self._done[key] = work()
            except FAILURES as error:
                self._done[key] = error
        if isinstance(self._done[key], Exception):
            raise self._done[key]
        return self._done[key]

    def _fill(self, columns: Sequence[str], work: Callable[[], Sequence[Any]]) -> None:
        if columns[0] not in self._wanted:
            return
        try:
            self.cells.update(zip(columns, work(), strict=False))
        except FAILURES as error:
            self.reasons |= dict.fromkeys(columns, str(error))

    def _require_likelihood(self) -> None:
        source = self.source
        self.notes += self._once(
            "likelihood", lambda: require_normalised(source.reading, first(source.draws))
        )

    def _mass(self) -> Mass:
        mass = self._once("mass", lambda: prior_mass(self.source.reading, self.roles, self.rng))
        self._require_likelihood()
        self.notes += mass.notes
        return mass

    def compute_loo(self) -> None:
        """Set `loo`. Its cells depend on the other models, so `rank` fills them."""

        def work() -> list[Any]:
            reading = self.source.reading
            extra = [name for name, role in self.roles.items() if role == "likelihood"]
            if extra or not reading.observed:
                name = next(iter([*extra, *reading.potentials]), None)
                raise NotDefinedError(
                    (f"The Potential {name!r} has" if name else "The model has")
                    + " no observations to leave out. Write the likelihood with observed=."
                )
            self._require_likelihood()
            self.loo = loo(self.source)
            if self.loo.draws < np.prod(self.source.shape):
                self.notes.append(f"LOO used {self.loo.draws:,} of the draws.")
            names = stored_otherwise(self.source)
            if names:
                self.notes.append(
                    f"The stored log_likelihood of {listing(map(repr, names))} is not this "
                    "model's, and was not used: az.loo will differ."
                )
            if reading.potentials.keys() - self.roles.keys():
                self.notes.append("LOO takes the Potentials to be priors.")
            return []

        self._fill(LOO, work)

    def fill_evidence(self, draws: int | None, same_model: Sequence["Scorecard"]) -> None:
        """Fill the evidence and the ELBO. `same_model` are other rows, whose integral may serve."""

        def own(card: Scorecard) -> LogIntegral:
            integrator = Integrator(card.source, draws, card.rng)
            return card._once("integral", lambda: integrator.run(card._named))

        def integral() -> LogIntegral:
            for card in (self, *same_model):
                with suppress(*FAILURES):
                    return own(card)
            return own(self)

        def evidence() -> tuple[float, float, str]:
            mass, total = self._mass(), integral()
            return total.log - mass.log, np.hypot(total.mcse, mass.mcse), total.method

        def bound() -> tuple[float, float]:
            return self._once("elbo", lambda: elbo(self.source, self.rng))

        def normalised() -> tuple[float, float]:
            (value, mcse), mass = bound(), self._mass()
            return value - mass.log, np.hypot(mcse, mass.mcse)

        def gap() -> tuple[float, float]:
            (value, mcse), total = bound(), integral()  # the prior's mass cancels
            return total.log - value, np.hypot(mcse, total.mcse)

        self._fill(CRITERIA["log_evidence"], evidence)
        self._fill(("elbo", "elbo_mcse"), normalised)
        self._fill(("elbo_gap", "elbo_gap_mcse"), gap)
        self.reasons.pop("evidence_method", None)
        if self.source.fit is not None and self.source.fit["resampled"] and "elbo" in self.cells:
            self.notes.append("The ELBO is that of the fit before it was resampled.")

    def fill_criteria(self) -> None:
        """Fill the criteria that rest on one point."""
        criteria = Criteria(self.source, self.latents, self.roles, self.notes, self.rng)

        def maximum() -> int:
            self._require_likelihood()
            return self._once("maximum", criteria.n_parameters)

        def takeuchi() -> tuple[float, float]:
            maximum()
            return criteria.takeuchi()

        self._fill(["laplace_evidence"], lambda: [-self._mass().log + criteria.laplace()])
        self._fill(["n_parameters", "bic"], lambda: [maximum(), criteria.bic()])
        self._fill(["tic", "p_tic"], takeuchi)
        self._fill(["p_eff"], lambda: [criteria.effective_parameters()])
