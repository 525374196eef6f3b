"""The true values, estimates and failures of a study, as its replicates come in."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pymc_ig.core.errors import listing, unknown_name
from pymc_ig.core.matching import aligned
from pymc_ig.core.memory import require_memory
from pymc_ig.model.experiment import Experiment
from pymc_ig.model.inputs.arguments import as_point
from pymc_ig.model.reading import Arrays
from pymc_ig.studies.estimators.problem import Fit
from pymc_ig.studies.estimators.registry import Estimator


class ReplicateRecords:
    """Each replicate's true values, and each estimator's estimates and failures on it.

    Arrays have a row per replicate. `status` is "" until an estimator has seen the replicate.
    The quantities studied are `names`; unless those are `exact`, also what a function returns.
    """

    def __init__(
        self,
        experiment: Experiment,
        estimators: Mapping[str, Estimator],
        names: Sequence[str],
        exact: bool,
        replicates: int,
    ) -> None:
        self.experiment, self.replicates = experiment, replicates
        self._estimators, self._names, self._exact = estimators, list(names), exact
        reading = experiment.reading
        self._known = [*(v.name for v in reading.free), *reading.deterministics]
        self._known_set = set(self._known)
        size = sum(experiment.layout(n).size for n in {*names, *(v.name for v in reading.free)})
        require_memory(
            8 * replicates * (size + 8) * (2 + 4 * len(estimators)),
            f"A study of {size:,} elements with {replicates:,} replicates",
            "Use fewer replicates.",
        )
        self._truth = {v.name: np.ones((replicates, *v.layout.shape)) for v in reading.free}
        self._drawn = np.zeros(replicates, bool)
        self._estimates: dict[str, Arrays] = {label: {} for label in estimators}
        self.status = {label: np.full(replicates, "", object) for label in estimators}
        self.reason = {label: np.full(replicates, "", object) for label in estimators}
        self.method = {label: np.full(replicates, "", object) for label in estimators}

    @property
    def finished(self) -> np.ndarray:
        """The replicates that every estimator has seen."""
        return np.all([status != "" for status in self.status.values()], axis=0)

    def record_truth(self, index: np.ndarray, values: Arrays, drawn: np.ndarray) -> None:
        """Keep a block's true values. Replicates that could not be drawn fail."""
        if drawn.any():
            for name, truth in self._truth.items():
                truth[index[drawn]] = values[name][: len(index)][drawn]
        self._drawn[index] = drawn
        lost = Fit(None, "the simulation overflowed or left a distribution's range")
        for label in self._estimators:
            self.record(label, index[~drawn], [lost] * int((~drawn).sum()))

    def record(self, label: str, index: np.ndarray, fits: Sequence[Fit]) -> None:
        """Keep an estimator's results. One that is malformed stops the study."""
        estimates = self._estimates[label]
        for i, (values, trouble, method) in zip(index, fits, strict=True):
            status = "failed" if values is None else "unconverged" if trouble else "ok"
            arrays = {} if values is None else self._arrays(label, values)
            bad = [name for name, x in arrays.items() if not np.isfinite(x).all()]
            if bad:
                status, trouble, arrays = "failed", f"its estimate of {bad[0]} is not finite", {}
            for name, x in arrays.items():
                if name not in estimates:
                    estimates[name] = np.full((self.replicates, x.size), np.nan)
                estimates[name][i] = x.ravel()
            self.reason[label][i], self.status[label][i] = trouble, status
            self.method[label][i] = method

    def _arrays(self, label: str, values: Any) -> Arrays:
        if self._estimators[label].note:
            return values
        named = as_point(values, f"The result of the estimator {label!r}")
        if not isinstance(values, pd.Series) or self._known_set.issuperset(named):
            values = named
        if not isinstance(values, Mapping):
            if len(self._names) != 1:
                raise TypeError(
                    f"The estimator {label!r} returned {type(values).__name__}. Return a dict with "
                    f"estimates of some of {listing(self._names)}, or give one name in var_names."
                )
            values = {self._names[0]: values}
        if not values:
            raise ValueError(f"The estimator {label!r} returned an empty dict. Return estimates.")
        return {name: self._array(label, name, value) for name, value in values.items()}

    def _array(self, label: str, name: str, value: Any) -> np.ndarray:
        if name not in self._known_set:
            raise unknown_name(name, self._known, f"the result of the estimator {label!r}")
        layout = self.experiment.layout(name)
        value = aligned(layout, value, f"{name!r} from the estimator {label!r}")
        try:
            array = np.asarray(value, float)
        except (TypeError, ValueError) as error:
            raise TypeError(f"The estimator {label!r} gave {name!r} as no number.") from error
        if array.shape != layout.shape and not array.size == layout.size == 1:
            raise ValueError(
                f"The estimator {label!r} gave {name!r} the shape {array.shape}, and the variable "
                f"has the shape {layout.shape}. Return that shape."
            )
        return array

    def close(self) -> tuple[list[str], np.ndarray, np.ndarray]:
        """Return the names studied, and for the finished replicates their truth and estimates.

        The shapes are (replicate, element) and (estimator, replicate, element).
        """
        for label in self._estimators:
            self._plug_in(self._estimates[label])
        given = {name for estimates in self._estimates.values() for name in estimates}
        names = self._names if self._exact or not given else [n for n in self._known if n in given]
        rows, truth, estimates = self.finished, [], []
        for name in names:
            truth.append(self.experiment.evaluate(name, self._truth))
            absent = np.full(truth[-1].shape, np.nan)
            estimates.append([own.get(name, absent) for own in self._estimates.values()])
            for label, estimated in zip(self._estimators, estimates[-1], strict=True):
                if estimated is not absent:
                    self._fail(label, ~np.isfinite(estimated - truth[-1]).all(axis=1), name)
        failed = np.array([status == "failed" for status in self.status.values()])
        joined = np.where(failed[..., None], np.nan, np.concatenate(estimates, axis=-1))
        return (
            names,
            np.where(self._drawn[:, None], np.hstack(truth), np.nan)[rows],
            joined[:, rows],
        )

    def _plug_in(self, estimates: Arrays) -> None:
        """Estimate a Deterministic that a function left out from its estimates of the parents."""
        if not estimates:
            return
        experiment = self.experiment
        values = {v.name: self._truth[v.name] for v in experiment.known} | {
            v.name: estimates[v.name].reshape(self.replicates, *v.layout.shape)
            for v in experiment.reading.parameters
            if v.name in estimates
        }
        for name in [name for name in self._names if name not in estimates]:
            parents = experiment.parents(name)
            if set(parents) <= set(values):
                with np.errstate(invalid="ignore"):
                    estimates[name] = experiment.evaluate(name, values)
                for parent in parents:
                    gaps = np.isnan(values[parent]).reshape(self.replicates, -1).any(axis=1)
                    estimates[name][gaps] = np.nan

    def _fail(self, label: str, rows: np.ndarray, name: str) -> None:
        rows = rows & np.isin(self.status[label], ["ok", "unconverged"])
        self.status[label][rows] = "failed"
        self.reason[label][rows] = f"its estimate of {name} is missing, or its error is not finite"
