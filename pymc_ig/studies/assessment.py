"""Turn a study's replicates into its result: statistics, verdicts, counts and notes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from pymc_ig.core.errors import listing
from pymc_ig.core.layout import Layout, labels, to_dataset
from pymc_ig.core.notes import Code, with_code
from pymc_ig.studies.bound import CONDITIONS
from pymc_ig.studies.records import ReplicateRecords
from pymc_ig.studies.risk import dominated, risk
from pymc_ig.studies.storage import Groups, free_name
from pymc_ig.studies.verdicts import judge, why_below


@dataclass
class AssessedStudy:
    """One study before it is stored. `warnings` are those of its notes that call for action."""

    groups: Groups
    notes: list[str]
    warnings: list[str]
    attrs: dict[str, Any]


def assess(
    records: ReplicateRecords,
    layouts: Sequence[Layout],
    truth: np.ndarray,
    estimates: np.ndarray,
    bound: np.ndarray,
    bound_notes: list[str],
) -> AssessedStudy:
    """Return the statistics of the finished replicates, with their verdicts and notes.

    `bound` has two rows: the bounds, and their Monte Carlo errors.
    """
    kind, finished, estimators = records.experiment.kind, records.finished, list(records.status)
    fields = {"status": records.status, "reason": records.reason, "method": records.method}
    texts = {key: np.array([x[finished] for x in by.values()], str) for key, by in fields.items()}
    status, reason, method = texts.values()
    errors = [(x - truth)[kept] for x, kept in zip(estimates, status != "failed", strict=True)]
    each = [risk(e, *bound) for e in errors]
    statistics = {name: np.array([one[name] for one in each]) for name in each[0]}
    counts = {"used": (status != "failed").sum(axis=1)}
    counts |= {name: (status == name).sum(axis=1) for name in ("failed", "unconverged")}
    verdicts = judge(statistics, bound[0], kind, counts["used"], counts["failed"])

    taken = {name for layout in layouts for name in (layout.name, *layout.dims)}
    estimator_dim, replicate_dim = free_name("estimator", taken), free_name("replicate", taken)
    by_estimator = {estimator_dim: estimators}
    by_replicate = {replicate_dim: np.flatnonzero(finished).tolist()}
    groups = {name: to_dataset(layouts, x, **by_estimator) for name, x in statistics.items()}
    groups |= {
        "verdict": to_dataset(layouts, verdicts, **by_estimator),
        "bound": to_dataset(layouts, bound[0]),
        "bound_mcse": to_dataset(layouts, bound[1]),
        "truth": to_dataset(layouts, truth, **by_replicate),
        "estimate": to_dataset(layouts, estimates, **by_estimator, **by_replicate),
        "counts": xr.Dataset({key: (estimator_dim, x) for key, x in counts.items()}, by_estimator),
        "replicates": xr.Dataset(
            {key: ((estimator_dim, replicate_dim), x) for key, x in texts.items()},
            by_estimator | by_replicate,
        ),
        "settings": xr.Dataset({"bound_kind": kind}),
    }

    elements = np.array(labels(layouts), object)
    alarms: list[str] = [*with_code(bound_notes, Code.BOUND_MISSING)]
    notes = [CONDITIONS[kind]]
    for i, label in enumerate(estimators):
        alarms += _trouble(label, status[i], reason[i])
        ways = Counter(filter(None, method[i].tolist()))
        if ways:
            notes.append(f"{label}: {listing(f'{n:,} by {way}' for way, n in ways.most_common())}.")
        notes += why_below(label, elements, verdicts[i], bound[0], kind, counts["failed"][i])
        heavy = dominated(errors[i])
        if heavy.any():
            notes.append(
                f"{label}: one replicate makes over half the MSE of {listing(elements[heavy])}. "
                "The errors have heavy tails, so that MSE and its standard error are unreliable."
            )
    attrs = {"bound_kind": kind, "estimator_dim": estimator_dim, "replicate_dim": replicate_dim}
    return AssessedStudy(groups, notes + bound_notes, alarms, attrs)


def _trouble(label: str, status: np.ndarray, reason: np.ndarray) -> list[str]:
    """Say how many replicates failed or did not converge, and what became of them."""
    outcomes = {
        "failed": ("failed", "Its statistics describe the others only, and may flatter it."),
        "unconverged": ("did not converge", "They are kept, since dropping them would flatter it."),
    }
    notes = []
    for name, (verb, consequence) in outcomes.items():
        causes = Counter(reason[status == name].tolist())
        if causes:
            cause, count = causes.most_common(1)[0]
            notes.append(
                f"{label}: {causes.total()} of {len(status)} replicates {verb} "
                f"({count} because {cause}). {consequence}"
            )
    return notes
