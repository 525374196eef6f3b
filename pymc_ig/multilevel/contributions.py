"""Where the precision of one quantity comes from, by factor and by observation."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from pymc_ig.core.display import Parts, Shown
from pymc_ig.core.errors import NotDefinedError, listing, unknown_name
from pymc_ig.model.charts import chart
from pymc_ig.multilevel.gaussian_approximation import APPROXIMATE, GaussianApproximation


@dataclass(frozen=True, repr=False, eq=False)
class Contributions(Shown):
    """Where the precision of one quantity comes from.

    The shares of all factors add up to 1.

    Attributes
    ----------
    variance
        The quantity's variance in the Gaussian approximation.
    factors
        A row per factor: its `role`, its `share`, and that share of the `precision`.
    observations
        The share of each observation, with the model's dims and coords.
    """

    label: str
    variance: float
    factors: pd.DataFrame
    observations: xr.Dataset
    notes: tuple[str, ...]

    def _parts(self) -> Parts:
        heading = f"Sources of the precision of {self.label} (sd {self.variance**0.5:.4g})"
        return heading, self.factors, self.notes


def contributions(p: GaussianApproximation, label: str) -> Contributions:
    """Divide the precision of one element."""
    gradient = _gradient(p, label)
    (variance,) = p.inverse.variances(gradient)
    if not 0 < variance < np.inf:
        cause = "is left free by data and priors" if variance else "does not vary here"
        raise NotDefinedError(f"{label!r} {cause}, so it has no precision to divide.")
    x = p.inverse.solve(gradient.T.toarray()).ravel() / np.sqrt(variance)
    shares = pd.Series({name: p.along(name, x) for name in p.roles})
    each = {name: rows.along(p.model.tangents, x) for name, rows in p.rows.items()}
    notes = [APPROXIMATE]
    for name, through in _through_scales(p, x).items():
        if name in p.noise:
            weights = {name: p.noise[name].along(p.model.tangents, x)}
            costs = pd.Series({name: weights[name].sum()})
        else:
            move = p.poolings[name].direction(x)
            weights = {n: rows.along(p.model.tangents, move) for n, rows in p.rows.items()}
            data = [n for n, role in p.roles.items() if role == "data"]
            costs = pd.Series({n: p.along(n, move) for n in data})
            notes.append(
                f"{through:.0%} reaches it through the spread of {name}, and is divided among "
                "the observations in proportion to what they say about their groups."
            )
        cost = costs.sum()
        if cost > 0:
            shares[costs.index] += costs * through / cost
            each |= {n: each[n] + w * through / cost for n, w in weights.items()}
    table = pd.DataFrame(
        {"role": pd.Series(p.roles), "share": shares, "precision": shares / variance}
    )
    return Contributions(label, float(variance), table, p.by_observation(each), tuple(notes))


def _through_scales(p: GaussianApproximation, x: np.ndarray) -> dict[str, float]:
    """Divide the scales' information along x among the factors that add to it."""
    parts = {name: x @ matrix @ x for name, matrix in p.about_scales.items()}
    gains = {name: part for name, part in parts.items() if part > 1e-12}
    return {name: gain * sum(parts.values()) / sum(gains.values()) for name, gain in gains.items()}


def _gradient(p: GaussianApproximation, label: str) -> sparse.csr_array:
    """Return the gradient of one element, as a row."""
    reading = p.model.reading
    names = [*(v.name for v in reading.parameters), *reading.deterministics]
    known = list(names)
    for name in names:
        if isinstance(label, str) and (label == name or label.startswith(f"{name}[")):
            (layout,), rows = chart(reading, "unconstrained").gradients(p.model.point, [name])
            if label in layout.labels or (label == name and layout.size == 1):
                return rows[[layout.labels.index(label) if layout.size > 1 else 0]]
            if label == name:
                raise ValueError(
                    f"{name!r} has several elements. Name one: {listing(layout.labels, 3)}."
                )
            known = layout.labels[:10_000]
    raise unknown_name(label, known, "contributions")
