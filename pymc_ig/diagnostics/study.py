"""Simulate, estimate, and set the estimators' errors beside the bound."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr

from pymc_ig.diagnostics.estimators import Choice, name_estimators, prepare
from pymc_ig.diagnostics.ledger import Ledger
from pymc_ig.diagnostics.replicates import as_executor, run
from pymc_ig.diagnostics.right_bound import CONDITIONS, right_bound
from pymc_ig.diagnostics.risk import below, dominated, risk
from pymc_ig.diagnostics.study_tree import Groups, free_name, write_tree
from pymc_ig.errors import NotDefinedError, listing
from pymc_ig.information.fisher import Seed, require_sampling_distribution
from pymc_ig.model.cache import read
from pymc_ig.model.experiment import Experiment
from pymc_ig.model.layout import Layout, labels, to_dataset
from pymc_ig.model.nuts import Settings
from pymc_ig.model.points import At, left_out
from pymc_ig.model.progress import progress
from pymc_ig.model.regularity import Roles, require_parameters


def mse_study(
    model: Any = None,
    estimator: Choice = "posterior_mean",
    at: At | None = None,
    replicates: int = 200,
    executor: Executor | None = None,
    *,
    var_names: str | Sequence[str] | None = None,
    sample_kwargs: Mapping[str, Any] | None = None,
    potentials: Roles | None = None,
    draws: int | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Simulate data sets, estimate from each, and set bias, variance and MSE beside the bound.

    An interrupt returns the replicates finished so far.

    Parameters
    ----------
    model
        A PyMC or Bambi model; by default the one on the context stack. Its observed values give
        only the shape of the data, and which are missing.
    estimator
        "posterior_mean" (by NUTS), "map" (the mode on the user's scale), or a function. A function
        takes a dict of arrays, the observed variables and the pm.Data by name, and returns a dict
        of estimates; it is given a seeded generator if it has a parameter `rng`. A list or a dict
        of estimators compares them on the same data sets.
    at
        True values. The other variables are drawn from their priors for each replicate. The bound
        is the standard one if `at` fixes every variable, the Bayesian one if it fixes none, and
        otherwise the hybrid one. A fitted DataTree fixes all at its posterior mean.
    replicates
        How many data sets. The relative error of an MSE is about √(2 / replicates).
    executor
        A `concurrent.futures.Executor` or a Dask client. It does not change the result.
    var_names
        Free variables or Deterministics; by default the continuous free variables, or those that
        a function returns.
    sample_kwargs
        For NUTS: `draws` (500), `tune` (400), `chains` (2), `target_accept` (0.8) and
        `nuts_sampler` ("nutpie" if it is installed, otherwise "pymc").
    potentials
        For each Potential that depends on a parameter, "prior" or "likelihood".
    draws
        How many draws the bound may use, where it is simulated.
    random_seed
        Seeds the data, the estimators and the bound.
    progressbar
        Whether to show progress.

    Returns
    -------
    DataTree
        The groups `bias`, `variance`, `mse`, `bound` and `efficiency`, each with its `_mcse`;
        `verdict`, `truth` and `estimate`; `counts` and `replicates`, which show the failures.
        `attrs["notes"]` explains them, and `ig.summary` makes a table.
    """
    plan = Plan(
        estimator, replicates, executor, var_names, sample_kwargs, potentials, draws, random_seed
    )
    study = plan.run(model, at, "Replicates" if progressbar else None)
    warn(study.warnings)
    return write_tree(study.groups, study.notes, **plan.attrs, **study.attrs)


@dataclass
class Study:
    """One study before it is stored. `warnings` are those of its notes that call for action."""

    groups: Groups
    notes: list[str]
    warnings: list[str]
    attrs: dict[str, Any]


def warn(messages: Sequence[str]) -> None:
    """Warn the caller of a public function."""
    if messages:
        more = " See attrs['notes'] for more." * (len(messages) > 4)
        warnings.warn(" ".join(messages[:4]) + more, stacklevel=3)


def fixed_seed(random_seed: Seed) -> int:
    """Return one integer from which all random numbers follow."""
    if isinstance(random_seed, int | np.integer) and 0 <= random_seed < 2**63:
        return int(random_seed)
    return int(np.random.default_rng(random_seed).integers(2**63))


class Plan:
    """The checked arguments that the studies of a sweep share."""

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
        if not isinstance(replicates, Integral) or replicates < 2:
            raise ValueError(f"replicates must be an integer, 2 or more; got {replicates!r}.")
        if draws is not None and not (isinstance(draws, Integral) and draws >= 20):
            raise ValueError(f"draws must be an integer, 20 or more; got {draws!r}.")
        names = [var_names] if isinstance(var_names, str) else var_names
        self.names = None if names is None else list(dict.fromkeys(names))
        if self.names == []:
            raise ValueError("var_names is empty. Name a variable, or leave var_names out.")
        self.chosen = {} if estimator is None else name_estimators(estimator)
        self.replicates, self.executor = int(replicates), as_executor(executor)
        self.settings = Settings.of(dict(sample_kwargs or {}))
        self.potentials, self.draws, self.seed = potentials, draws, fixed_seed(random_seed)
        self.attrs = {"random_seed": self.seed}

    def run(self, model: Any, at: At | None, title: str | None) -> Study:
        """Run one study, under a progress bar if it has a title."""
        if not self.chosen:
            raise TypeError("estimator= is None. For the bounds alone, use ig.sweep.")
        reading = read(model)
        if self.names is None or any(isinstance(one, str) for one in self.chosen.values()):
            require_parameters(reading)
        require_sampling_distribution(reading, self.potentials)
        experiment = Experiment(reading, at)
        unseen = experiment.cut_off + left_out(reading)
        names = self.names or [v.name for v in reading.parameters if v not in unseen]
        for name in names:
            experiment.layout(name)
        estimators = prepare(self.chosen, model, experiment, names, self.settings)
        ledger = Ledger(experiment, estimators, names, bool(self.names), self.replicates)
        with progress(title or "", self.replicates * len(estimators), bool(title)) as advance:
            stopped = run(experiment, estimators, ledger, self.executor, self.seed, advance)
        names, truth, estimates = ledger.close()
        layouts = [experiment.layout(name) for name in names]
        try:
            bound, notes = self._bound(model, at, experiment, layouts)
        except KeyboardInterrupt:
            bound, notes = _no_bound(layouts), ["No bound: its computation was interrupted."]
            stopped = "Interrupted"
        study = _assess(ledger, layouts, truth, estimates, bound, notes)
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
            bound = right_bound(
                model, at, experiment.kind, names, self.potentials, self.draws, self.seed
            )
        except (NotDefinedError, MemoryError) as error:
            own = [layout for layout in layouts if str(error).startswith(repr(layout.name))]
            values, notes = _no_bound(layouts), [f"No bound: {error}"]
            if own and (rest := [layout for layout in layouts if layout not in own]):
                kept = np.repeat([x in rest for x in layouts], [x.size for x in layouts])
                values[:, kept], more = self._bound(model, at, experiment, rest)
                notes += more
            return values, notes
        parts = (bound.variance, bound.mcse)
        flat = [np.concatenate([part[name].to_numpy().ravel() for name in names]) for part in parts]
        return np.array(flat), list(bound.notes)


def _no_bound(layouts: Sequence[Layout]) -> np.ndarray:
    return np.full((2, sum(layout.size for layout in layouts)), np.nan)


def _assess(
    ledger: Ledger,
    layouts: Sequence[Layout],
    truth: np.ndarray,
    estimates: np.ndarray,
    bound: np.ndarray,
    bound_notes: list[str],
) -> Study:
    kind, finished, estimators = ledger.experiment.kind, ledger.finished, list(ledger.status)
    status = np.array([x[finished] for x in ledger.status.values()], str)
    reason = np.array([x[finished] for x in ledger.reason.values()], str)
    errors = [(x - truth)[kept] for x, kept in zip(estimates, status != "failed", strict=True)]
    each = [risk(e, *bound) for e in errors]
    found = {name: np.array([one[name] for one in each]) for name in each[0]}
    counts = {"used": (status != "failed").sum(axis=1)}
    counts |= {name: (status == name).sum(axis=1) for name in ("failed", "unconverged")}
    beats = below(found, counts["used"])
    explained = ((counts["failed"] == 0)[:, None] | np.isinf(bound[0])) & (kind != "bayesian")
    found["verdict"] = np.select(
        [np.isnan(found["mse"]), np.isnan(bound[0]), beats & explained, beats],
        ["not_estimated", "no_bound", "below_by_bias", "below"],
        "ok",
    )

    taken = {name for layout in layouts for name in (layout.name, *layout.dims)}
    who, which = free_name("estimator", taken), free_name("replicate", taken)
    by_estimator, by_replicate = {who: estimators}, {which: np.flatnonzero(finished).tolist()}
    groups = {name: to_dataset(layouts, x, **by_estimator) for name, x in found.items()}
    groups |= {
        "bound": to_dataset(layouts, bound[0]),
        "bound_mcse": to_dataset(layouts, bound[1]),
        "truth": to_dataset(layouts, truth, **by_replicate),
        "estimate": to_dataset(layouts, estimates, **by_estimator, **by_replicate),
        "counts": xr.Dataset({name: (who, x) for name, x in counts.items()}, by_estimator),
        "replicates": xr.Dataset(
            {"status": ((who, which), status), "reason": ((who, which), reason)},
            by_estimator | by_replicate,
        ),
        "settings": xr.Dataset({"bound_kind": kind}),
    }

    elements = np.array(labels(layouts), object)
    alarms = [note for note in bound_notes if note.startswith("No bound")]
    notes = [CONDITIONS[kind]]
    for i, label in enumerate(estimators):
        alarms += _trouble(label, status[i], reason[i])
        notes += _why_below(
            label, elements, found["verdict"][i], bound[0], kind, counts["failed"][i]
        )
        if (wild := dominated(errors[i])).any():
            notes.append(
                f"{label}: one replicate makes over half the MSE of {listing(elements[wild])}. "
                "The errors have heavy tails, so that MSE and its standard error are unreliable."
            )
    attrs = {"bound_kind": kind, "estimator_dim": who, "replicate_dim": which}
    return Study(groups, notes + bound_notes, alarms, attrs)


def _trouble(label: str, status: np.ndarray, reason: np.ndarray) -> list[str]:
    """Say how many replicates failed or did not converge, and what became of them."""
    outcomes = {
        "failed": ("failed", "Its statistics describe the others only, and may flatter it."),
        "unconverged": ("did not converge", "They are kept, since dropping them would flatter it."),
    }
    notes = []
    for name, (verb, consequence) in outcomes.items():
        if causes := Counter(reason[status == name].tolist()):
            cause, count = causes.most_common(1)[0]
            notes.append(
                f"{label}: {causes.total()} of {len(status)} replicates {verb} "
                f"({count} because {cause}). {consequence}"
            )
    return notes


def _why_below(
    label: str, elements: np.ndarray, verdict: np.ndarray, bound: np.ndarray, kind: str, failed: int
) -> list[str]:
    beats, notes = np.char.startswith(verdict, "below"), []
    if (unbounded := beats & np.isinf(bound) & (kind != "bayesian")).any():
        notes.append(
            f"{label}: the bound of {listing(elements[unbounded])} is infinite, so no estimator "
            "is unbiased. The MSE is finite through bias."
        )
    if (beats := beats & ~unbounded).any():
        if failed:
            cause = ", perhaps because the failed replicates are left out"
            cause += "." if kind == "bayesian" else ", or through bias."
        elif kind == "bayesian":
            cause = ", which no estimator can be. Rare large errors may be missing: add replicates."
        else:
            cause = (
                " through bias: its mean error varies with the fixed true values, even if it is "
                "zero at these. That is no contradiction, and no proof of a better estimator."
            )
        notes.append(f"{label}: the MSE of {listing(elements[beats])} is below the bound{cause}")
    return notes
