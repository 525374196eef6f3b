"""Run one simulation study, as `mse_study` does once and `sweep` at each setting."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np

from pymc_ig.bayesian.joint import check_draws
from pymc_ig.core.calls import building, interruptible
from pymc_ig.core.errors import NotDefinedError, warn
from pymc_ig.core.layout import Layout, listed
from pymc_ig.core.notes import Code, Note
from pymc_ig.core.progress import stage
from pymc_ig.information.fisher import Seed, require_sampling_distribution
from pymc_ig.model.cache import read
from pymc_ig.model.checks.regularity import require_parameters
from pymc_ig.model.experiment import Experiment
from pymc_ig.model.inputs.arguments import known_names, selected
from pymc_ig.model.inputs.points import At, left_out
from pymc_ig.model.potentials import Roles
from pymc_ig.model.sampling.nuts import Settings
from pymc_ig.studies.assessment import AssessedStudy, assess
from pymc_ig.studies.bound import matching_bound
from pymc_ig.studies.estimators.registry import Choice, Estimator, name_estimators, prepare
from pymc_ig.studies.execution import as_executor, run
from pymc_ig.studies.records import ReplicateRecords


def warn_of(messages: Sequence[str]) -> None:
    """Give the first few messages as one warning."""
    if messages:
        more = " See attrs['notes'] for more." if len(messages) > 4 else ""
        warn(" ".join(messages[:4]) + more)


def fixed_seed(random_seed: Seed) -> int:
    """Return one integer from which all random numbers follow."""
    if isinstance(random_seed, int | np.integer) and 0 <= random_seed < 2**63:
        return int(random_seed)
    return int(np.random.default_rng(random_seed).integers(2**63))


class StudyPlan:
    """The checked options of a study, which `run` applies to a model and its true values."""

    def __init__(
        self,
        estimator: Choice | None,
        replicates: int,
        executor: Executor | None,
        var_names: str | Sequence[str] | None,
        sample_kwargs: Mapping[str, Any] | None,
        potentials: Roles | None,
        draws: int | None,
        random_seed: Seed,
    ) -> None:
        if not isinstance(replicates, int | np.integer) or replicates < 2:
            raise ValueError(f"replicates must be an integer, 2 or more; got {replicates!r}.")
        check_draws(draws)
        names = listed(var_names, "var_names") or None
        self.names = None if names is None else list(dict.fromkeys(names))
        self.chosen = {} if estimator is None else name_estimators(estimator)
        self.replicates, self.executor = int(replicates), as_executor(executor)
        self.settings = Settings.of(dict(sample_kwargs or {}))
        self.potentials, self.draws, self.seed = potentials, draws, fixed_seed(random_seed)
        self.attrs = {"random_seed": self.seed}

    def _prepare(
        self, model: Any, at: At | None
    ) -> tuple[Experiment, list[str], dict[str, Estimator]]:
        """Check the model. Return what to simulate, what to estimate, and the estimators."""
        if not self.chosen:
            raise TypeError("estimator= is None. For the bounds alone, use ig.sweep.")
        reading = read(model)
        if self.names is None or any(isinstance(one, str) for one in self.chosen.values()):
            require_parameters(reading)
        require_sampling_distribution(reading, self.potentials)
        experiment = Experiment(reading, at)
        unseen = experiment.cut_off + left_out(reading)
        names = selected(
            self.names,
            [v.name for v in reading.parameters if v not in unseen],
            known_names(reading),
        )
        for name in names:
            experiment.layout(name)
        return experiment, names, prepare(self.chosen, model, experiment, names, self.settings)

    def run(self, model: Any, at: At | None) -> AssessedStudy:
        """Run one study. It does not hold the lock throughout, since its workers need it too."""
        with stage("Preparing the estimators"), building(), interruptible():
            experiment, names, estimators = self._prepare(model, at)
        records = ReplicateRecords(experiment, estimators, names, bool(self.names), self.replicates)
        with stage("Replicates", self.replicates * len(estimators)) as advance:
            stopped = run(experiment, estimators, records, self.executor, self.seed, advance)
        names, truth, estimates = records.close()
        layouts = [experiment.layout(name) for name in names]
        try:
            bound, notes = self._bound(model, at, experiment, layouts)
        except KeyboardInterrupt:
            bound, notes = _no_bound(layouts, "its computation was interrupted.")
            stopped = "Interrupted"
        study = assess(records, layouts, truth, estimates, bound, notes)
        study.notes += [f"{label}: {e.note}." for label, e in estimators.items() if e.note]
        study.attrs |= {"replicates": len(truth), "interrupted": int(bool(stopped))}
        if stopped:
            study.warnings.insert(
                0, f"{stopped} after {len(truth)} of {self.replicates} replicates."
            )
        study.notes = study.warnings + study.notes + experiment.notes
        return study

    def _bound(
        self, model: Any, at: At | None, experiment: Experiment, layouts: Sequence[Layout]
    ) -> tuple[np.ndarray, list[str]]:
        """Return the bounds above their errors. A quantity without one does not spoil the rest."""
        names = [layout.name for layout in layouts]
        try:
            bound = matching_bound(
                model, at, experiment.kind, names, self.potentials, self.draws, self.seed
            )
        except MemoryError as error:
            return _no_bound(layouts, str(error))
        except NotDefinedError as error:
            values, notes = _no_bound(layouts, str(error))
            rest = [layout for layout in layouts if layout.name not in error.elements]
            if error.code is Code.QUANTITY_REFUSED and 0 < len(rest) < len(layouts):
                kept = np.repeat([x in rest for x in layouts], [x.size for x in layouts])
                values[:, kept], more = self._bound(model, at, experiment, rest)
                notes += more
            return values, notes
        parts = (bound.variance, bound.mcse)
        flat = [np.concatenate([part[name].to_numpy().ravel() for name in names]) for part in parts]
        return np.array(flat), list(bound.notes)


def _no_bound(layouts: Sequence[Layout], cause: str) -> tuple[np.ndarray, list[str]]:
    values = np.full((2, sum(layout.size for layout in layouts)), np.nan)
    return values, [Note(f"No bound: {cause}", Code.BOUND_MISSING)]
