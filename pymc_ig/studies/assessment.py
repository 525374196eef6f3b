"""Set the replicates of a study beside the bound, and say what they show."""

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
from pymc_ig.studies.risk import below, dominated, risk
from pymc_ig.studies.storage import Groups, free_name


@dataclass
class AssessedStudy:
    """One study before it is stored. `warnings` are those of its notes that call for action."""

    groups: Groups
    notes: list[str]
    warnings: list[str]
    attrs: dict[str, Any]


def assess(
    ledger: ReplicateRecords,
    layouts: Sequence[Layout],
    truth: np.ndarray,
    estimates: np.ndarray,
    bound: np.ndarray,
    bound_notes: list[str],
) -> AssessedStudy:
    """Return the statistics of the finished replicates, with their verdicts and notes."""
    kind, finished, estimators = ledger.experiment.kind, ledger.finished, list(ledger.status)
    records = {"status": ledger.status, "reason": ledger.reason, "method": ledger.method}
    texts = {key: np.array([x[finished] for x in by.values()], str) for key, by in records.items()}
    status, reason, method = texts.values()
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
            {key: ((who, which), x) for key, x in texts.items()},
            by_estimator | by_replicate,
        ),
        "settings": xr.Dataset({"bound_kind": kind}),
    }

    elements = np.array(labels(layouts), object)
    alarms: list[str] = [*with_code(bound_notes, Code.BOUND_MISSING)]
    notes = [CONDITIONS[kind]]
    for i, label in enumerate(estimators):
        alarms += _trouble(label, status[i], reason[i])
        if ways := Counter(filter(None, method[i].tolist())):
            notes.append(f"{label}: {listing(f'{n:,} by {way}' for way, n in ways.most_common())}.")
        notes += _why_below(
            label, elements, found["verdict"][i], bound[0], kind, counts["failed"][i]
        )
        if (wild := dominated(errors[i])).any():
            notes.append(
                f"{label}: one replicate makes over half the MSE of {listing(elements[wild])}. "
                "The errors have heavy tails, so that MSE and its standard error are unreliable."
            )
    attrs = {"bound_kind": kind, "estimator_dim": who, "replicate_dim": which}
    return AssessedStudy(groups, notes + bound_notes, alarms, attrs)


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
