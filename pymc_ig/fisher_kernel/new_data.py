"""Put new data through a model whose shapes were set by other data."""

from collections.abc import Callable, Mapping
from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from pymc_ig.core.errors import listing, unknown_name
from pymc_ig.core.layout import Layout
from pymc_ig.core.matching import aligned_data, as_frame, is_numbering
from pymc_ig.fisher_kernel.unit_scores import Arrays, Scorer
from pymc_ig.model.inputs.arguments import by_name
from pymc_ig.model.inputs.data import containers, covariates, snapshot, with_arrays


class NewData:
    """Scores new rows, new data sets of the model's shape, or new values of its pm.Data."""

    def __init__(
        self, model: Any, score: Callable[[Any], Scorer], columns: Mapping[str, Any] | None
    ) -> None:
        self.model = snapshot(model)
        self._score, self._columns, self.scorer = score, columns, score(self.model)
        self._containers = containers(self.scorer.reading.whole)
        self._design = covariates(self.scorer.reading.whole)
        self._shapes = {name: v.layout.shape for name, v in self.scorer.observed.items()}
        self._shapes |= {name: x.shape for name, x in self._design.items()}
        self._names(dict.fromkeys(columns or {}))

    def for_variances(self) -> Self:
        """Return the same for the scores' Monte Carlo variances."""
        other = copy(self)
        other.scorer, other._score = (
            self.scorer.for_variances(),
            lambda model: self._score(model).for_variances(),
        )
        return other

    def scores(self, X: Any) -> np.ndarray:
        """Return a row per unit."""
        if X is None:
            return self.scorer({})[0]
        X = as_frame(X)
        if _is_ragged(X):
            return np.array([self._as_one_unit(self._read(x)) for x in X])
        data = self._read(X)
        shapes = [(x.shape, self._shapes[name]) for name, x in data.items()]
        if data.keys() == self.scorer.observed.keys():
            if all(new == old for new, old in shapes):
                return self.scorer({name: x[None] for name, x in data.items()})[0]
            are_data_sets = all(new[1:] == old for new, old in shapes)
            if are_data_sets and len({new[0] for new, _ in shapes}) == 1:
                return self.scorer(data).sum(axis=1)
        if self.scorer.n == 1 and all(len(new) > len(old) for new, old in shapes):
            each = [{name: x[i] for name, x in data.items()} for i in range(shapes[0][0][0])]
            return np.array([self._as_one_unit(one) for one in each])
        rows = all(new[1:] == old[1:] and old[:1] == (self.scorer.n,) for new, old in shapes)
        if self.scorer.by_rows and rows and self._rows_are_alike:
            return self._padded(data)
        return self._resized(data)

    def _names(self, data: Mapping[str, Any]) -> dict[str, Any]:
        """Call data by their observed variable, if they came by the name of its container."""
        owners = {container: name for name, container in self._containers.items()}
        data = by_name(data, "The new data")
        for name in data.keys() - owners.keys() - self._shapes.keys():
            raise unknown_name(name, [*self._shapes, *owners], "the new data")
        return {owners.get(name, name): x for name, x in data.items()}

    def _read(self, X: Any) -> dict[str, np.ndarray]:
        observed, known = self.scorer.observed, {*self._shapes, *self._containers.values()}
        if self._columns and not isinstance(X, Mapping):
            X = {name: _column(X, where) for name, where in self._columns.items()}
        elif isinstance(X, pd.DataFrame):
            named = {name: X[name] for name in X if name in known}
            X = named if observed.keys() <= self._names(named).keys() else X
        if not isinstance(X, Mapping):
            if len(observed) > 1:
                raise ValueError(
                    f"The model observes {listing(map(repr, observed))}. Pass the new data as a "
                    "dict, or say with columns= where each is in X."
                )
            X = dict.fromkeys(observed, X)
        data = {name: self._array(name, x) for name, x in self._names(X).items()}
        missing = [name for name in (*observed, *self._by_row) if name not in data]
        if missing:
            raise ValueError(
                f"The new data have no values for {listing(map(repr, missing))}. Pass a dict, or "
                "say with columns= where each is in X."
            )
        return data

    def _array(self, name: str, x: Any) -> np.ndarray:
        like = self._design[name] if name in self._design else self.scorer.observed[name].data
        assert like is not None
        x = self._aligned(name, x)
        x = np.ma.filled(np.ma.asarray(x.toarray() if hasattr(x, "toarray") else x, float), np.nan)
        if not x.size or not np.isfinite(x).all():
            raise ValueError(f"The new values of {name!r} are empty, or hold NaN or infinity.")
        if like.dtype.kind != "f" and (x != x.round()).any():
            raise ValueError(f"The new values of {name!r} are not whole, and it is discrete.")
        column = like.ndim == 1 and x.shape[1:] == (1,) and like.shape != (1,)
        return (x[:, 0] if column else x).astype(like.dtype)

    def _aligned(self, name: str, x: Any) -> Any:
        """Match new values by label, but for their rows, whose order the scores keep."""
        layout = self.scorer.reading.layout(name, self._shapes[name])
        what, new_rows = f"The new value of {name!r}", self.scorer.by_rows and self.scorer.n > 1
        values = aligned_data(layout, x, what, new_rows)
        if new_rows and _is_shuffled(layout, x) and not self._rows_are_alike:
            raise ValueError(
                f"{what} has the labels of {layout.dims[0]!r} in another order, and the model's "
                "rows are not alike. Put them in the order of the model's coords."
            )
        return values

    @cached_property
    def _by_row(self) -> dict[str, np.ndarray]:
        """The covariates that have a value for each row."""
        rows = {v.layout.shape[:1] for v in self.scorer.observed.values()} - {()}
        several = self.scorer.n > 1
        return {name: x for name, x in self._design.items() if several and x.shape[:1] in rows}

    @cached_property
    def _rows_are_alike(self) -> bool:
        """Whether rows differ only in their data and in covariates that keep them independent."""
        same = {name: np.repeat(x[:1], len(x), 0) for name, x in self._by_row.items()}
        scorer = self._score(with_arrays(self.model, same)) if same else self.scorer
        return scorer.by_rows and scorer.rows_are_alike()

    def _padded(self, data: Arrays) -> np.ndarray:
        """Fill the model's rows again and again with the new ones."""
        n, (m, *others) = self.scorer.n, {len(x) for x in data.values()}
        if others:
            raise ValueError(f"The new values of {listing(map(repr, data))} differ in length.")
        index = np.resize(np.arange(m), (-(-m // n), n))
        if data.keys() == self.scorer.observed.keys():
            scores = self.scorer({name: x[index] for name, x in data.items()})
        else:
            fills = ({name: x[i] for name, x in data.items()} for i in index)
            scores = np.array([self._with_new_containers(fill) for fill in fills])
        return scores.reshape(index.size, -1)[:m]

    def _with_new_containers(self, data: Arrays) -> np.ndarray:
        """Score data of the model's shapes, with new values in some pm.Data."""
        observed = self.scorer.observed
        design = {name: x for name, x in data.items() if name not in observed}
        design |= {
            self._containers[name]: x for name, x in data.items() if name in self._containers
        }
        scorer = self._score(with_arrays(self.model, design))
        for name in observed:
            if scorer.observed[name].layout.shape != data[name].shape:
                raise ValueError(f"{name!r} keeps its shape")
        return scorer({name: data[name][None] for name in observed})[0]

    def _as_one_unit(self, data: Arrays) -> np.ndarray:
        """Score all of these data as one unit."""
        rows = {
            name: x[None] if x.ndim < len(self._shapes[name]) else x for name, x in data.items()
        }
        return self._resized(rows).sum(axis=0)

    def _resized(self, data: Arrays) -> np.ndarray:
        try:
            if 1 in (x.shape[0] for x in data.values() if x.ndim) and self.scorer.by_rows:
                # One row would broadcast against constants of any length.
                self._with_new_containers(
                    {name: np.concatenate([x] * 2) for name, x in data.items()}
                )
            return self._with_new_containers(data)
        except (ValueError, IndexError, TypeError, AssertionError) as error:
            shapes = listing(
                f"{x.shape} for {name!r}, not {self._shapes[name]}" for name, x in data.items()
            )
            raise ValueError(
                f"The model cannot take new data of shape {shapes}. Its units differ in more than "
                "their data, or have a fixed size. Put the observed values and every covariate in "
                "pm.Data, take the latents' shapes from those, and pass them all."
            ) from error


def _is_shuffled(layout: Layout, x: Any) -> bool:
    """Say whether the rows have the model's labels, in another order."""
    if not (layout.dims and isinstance(x, pd.Series | pd.DataFrame | xr.DataArray) and x.ndim):
        return False
    ours = layout.coords[layout.dims[0]]
    theirs = x.get_index(x.dims[0]) if isinstance(x, xr.DataArray) else x.index
    return not (is_numbering(ours) or theirs.equals(ours)) and set(theirs) == set(ours)


def _is_ragged(X: Any) -> bool:
    """Say whether this is a list of sequences of different lengths, or of dicts."""
    if not isinstance(X, list | tuple) and getattr(X, "dtype", None) != np.dtype(object):
        return False
    return any(isinstance(x, Mapping) for x in X) or len({np.shape(x) for x in X}) > 1


def _column(X: Any, where: Any) -> Any:
    names = where if isinstance(where, list) else [where]
    if isinstance(X, pd.DataFrame) and all(isinstance(name, str) for name in names):
        return X[where].to_numpy()
    return np.asarray(X)[:, where]
