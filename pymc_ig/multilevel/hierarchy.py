"""`hierarchy`: the data share, pooling and effective parameters of a multilevel model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_ig.core import layout
from pymc_ig.core.calls import public
from pymc_ig.core.display import Parts, Shown
from pymc_ig.core.errors import listing
from pymc_ig.core.layout import Layout
from pymc_ig.information.identifiability import Identifiability, identify, why_unseen
from pymc_ig.information.marginal import known_discrete_notes
from pymc_ig.information.matrix import Information
from pymc_ig.latent import latent_marginals
from pymc_ig.model.cache import read
from pymc_ig.model.charts import chart, project
from pymc_ig.model.checks.regularity import require_parameters
from pymc_ig.model.inputs.arguments import as_point
from pymc_ig.model.inputs.draws import read_draws
from pymc_ig.model.inputs.points import At, discrete_latents, left_out, mean_point, read_point
from pymc_ig.model.potentials import Roles
from pymc_ig.model.reading import Reading
from pymc_ig.model.reduced import reduced
from pymc_ig.multilevel.contributions import Contributions, contributions
from pymc_ig.multilevel.data_share import data_shares, exact_information
from pymc_ig.multilevel.gaussian_approximation import (
    APPROXIMATE,
    GaussianApproximation,
    approximation_at,
    curves_upward,
)
from pymc_ig.multilevel.pooling import advice, suits
from pymc_ig.numerics.linalg.gram import Inverse

_FIGURES = ["groups", "data_share", "prior_share", "pooling", "effective_parameters"]
_TEXTS = ["form", "suits", "variable", "above", "advice"]
_SHARES_NOTE = (
    "A level's shares take the level above as known; the data_share of ig.summary does not."
)


@dataclass(frozen=True, repr=False, eq=False)
class Hierarchy(Shown):
    """Information in a model's levels, at one point. Made by `hierarchy`.

    Attributes
    ----------
    levels
        A row per level: `groups`, `data_share`, `prior_share`, `pooling`, `effective_parameters`,
        `form`, `suits`, `variable`, `above` and `advice`.
    groups
        A row per element of a level: `level`, `data_share`, `prior_share` and `pooling`. The shares
        take the level above as known. That of `ig.summary` does not, so it also counts what the
        other groups say about the common mean.
    parameters
        A row per element of the other free variables: `variable`, and `data_share`, which is
        1 − posterior ÷ prior variance with nothing else known, as in `ig.summary`.
    factors
        A row per factor: its `role`, and how many `parameters` it determines.
    leverage
        How many parameters each observation determines, with the model's dims and coords.
    effective_parameters
        The trace of (F + P)⁻¹ F, which is the sum of the leverages.
    n_parameters
        The number of free coordinates.
    """

    levels: pd.DataFrame
    groups: pd.DataFrame
    parameters: pd.DataFrame
    factors: pd.DataFrame
    leverage: xr.Dataset
    effective_parameters: float
    n_parameters: int
    notes: tuple[str, ...]
    _approximation: GaussianApproximation = field(compare=False)
    _marginal: Information | None = field(compare=False)

    def contributions(self, label: str) -> Contributions:
        """Return each factor's and each observation's share of one quantity's precision.

        Parameters
        ----------
        label
            One element of a free variable or of a Deterministic, such as "mu" or "a[3]".
        """
        return contributions(self._approximation, label)

    @public("Identifiability")
    def identifiability(self, *, progressbar: bool = True) -> Identifiability:
        """Name what the data and the levels leave to the top priors alone.

        The levels count as integrated out, so with one row per group it finds that the data
        cannot tell the groups' scale from the noise's.
        """
        p, reading = self._approximation, self._approximation.model.plain
        if self._marginal is not None:
            return self._marginal.identifiability()
        names = [name for name, role in p.roles.items() if role != "prior"]
        total, owners = p.total(names, p.model.from_user()), {v.name: v for v in p.model.blocks}

        def why(name: str, who: str | None) -> str:
            return why_unseen(reading, owners[name], who)

        layouts = chart(reading, "user").layouts
        try:
            return identify(layouts, total.matrix.diagonal(), Inverse(total), why)
        except np.linalg.LinAlgError as error:
            raise curves_upward("likelihood") from error

    def _parts(self) -> Parts:
        count = f"{self.effective_parameters:,.1f} effective parameters of {self.n_parameters:,}"
        if self.levels.empty:
            return f"A model without levels, with {count}", self.factors, self.notes
        noun = "level" if len(self.levels) == 1 else "levels"
        heading = f"{len(self.levels)} {noun}, with {count}"
        lines = [*self.levels["advice"], _SHARES_NOTE, *self.notes]
        return heading, self.levels[_FIGURES + _TEXTS[:2]], lines


@public("Hierarchy")
def hierarchy(
    model: Any = None,
    at: At | None = None,
    *,
    potentials: Roles | None = None,
    progressbar: bool = True,
    backend: str | None = None,
) -> Hierarchy:
    """Return how much each level, group, factor and observation says, and how to write each level.

    The levels are found from the graph. A model gives the same figures centred and non-centred.
    They describe the Gaussian that approximates the posterior at one point.

    Parameters
    ----------
    model
        A PyMC or Bambi model; by default the one on the context stack.
    at
        A value on the user's scale for each free variable (a number stands for all its elements),
        or a fitted DataTree for its posterior mean. Effects that a dict leaves out, as the
        `.point` of a marginal estimate does, are put at their mean given the data and the rest.
        Discrete latents are summed out, unless a dict gives them values.
    potentials
        For each Potential that depends on a parameter, "prior" or "likelihood".
    progressbar
        Whether to show progress once the call has run for two seconds.
    backend
        Compile with this PyTensor backend, such as "numba". By default nothing is compiled.
    """
    reading = require_parameters(read(model, backend))
    at, filled = _with_effects(model, reading, as_point(at), potentials)
    p = precision_at(reading, at, potentials)
    tangents, size = p.model.tangents, p.model.tangents.shape[1]
    leverage = _leverage(p)
    counts = _counts(p, leverage)
    levels, groups = _levels(p, counts)
    for name, matrix in p.about_scales.items():
        count = p.inverse.trace(matrix)
        counts[name] += count
        if name in p.noise:
            weights = p.noise[name].traces(tangents, p.inverse.covariances)
            leverage[name] += count * weights / (weights.sum() or 1)
    factors = pd.DataFrame({"role": p.roles, "parameters": counts}, list(p.roles))
    notes = [
        APPROXIMATE,
        *filled,
        *p.notes,
        *([] if p.model.summed else known_discrete_notes(p.model.plain)),
    ]
    exact = exact_information(model, p, potentials)
    if exact is not None:
        notes.append(
            "A mean is not linear in the parameters, so .parameters and .identifiability() come "
            "from the marginal Fisher information. The rest takes the effects at their values."
        )
    if p.inverse.rank < size:
        notes.append(f"Data and priors leave {size - p.inverse.rank:,} of the parameters free.")
    effective = float(factors["parameters"][factors["role"] == "data"].sum())
    top, shares, more = data_shares(p, exact)
    tables = levels, groups, _elements(top, "variable", ["data_share"], shares[None]), factors
    return Hierarchy(
        *tables, p.by_observation(leverage), effective, size, (*notes, *more), p, exact
    )


def precision_at(
    reading: Reading, at: At | None, potentials: Roles | None
) -> GaussianApproximation:
    """Return F + P. The discrete latents are summed out, unless a dict gives them values."""
    discrete = discrete_latents(reading)
    if isinstance(at, xr.DataTree):
        draws = read_draws(reading, at, same_data=False)
        point = mean_point(reduced(reading, discrete) if discrete else reading, draws)
    elif discrete and isinstance(at, Mapping) and at.keys().isdisjoint(discrete):
        point = reduced(reading, discrete).point(at)
    else:
        point = read_point(reading, at)
    try:
        return approximation_at(reading, point, potentials)
    except np.linalg.LinAlgError as error:
        raise curves_upward("density") from error


def effective_parameters(p: GaussianApproximation) -> float:
    """Return what `Hierarchy.effective_parameters` holds, without the tables."""
    counts = _counts(p, _leverage(p))
    data = [name for name, role in p.roles.items() if role == "data"]
    return sum(
        counts[n] + (p.inverse.trace(p.about_scales[n]) if n in p.about_scales else 0) for n in data
    )


def _leverage(p: GaussianApproximation) -> dict[str, np.ndarray]:
    """Return tr[(F + P)⁻¹ Fᵢ] for each observation i of each observed variable."""
    return {n: rows.traces(p.model.tangents, p.inverse.covariances) for n, rows in p.rows.items()}


def _with_effects(
    model: Any, reading: Reading, at: At | None, potentials: Roles | None
) -> tuple[At | None, list[str]]:
    """Put the effects that a dict leaves out, as a marginal estimate does, at their means."""
    if isinstance(at, xr.DataTree) or not isinstance(at, Mapping):
        return at, []
    missing = [v for v in reading.free if v.name not in at and v not in left_out(reading)]
    effects = [v for v in missing if v.continuous]
    if not (at and effects and all(v.layout.size > 1 for v in effects)):
        return at, []
    names = [v.name for v in missing]
    marginals = latent_marginals(
        model, at, names, potentials=potentials, random_seed=0, backend=reading.backend
    )
    means = {v.name: project(v, marginals["mean"][v.name].to_numpy()) for v in effects}
    how = "" if marginals.attrs["exact"] else "approximate "
    return {**at, **means}, [f"{listing(means)}: at the {how}mean given the data and at=."]


def _counts(p: GaussianApproximation, leverage: dict[str, np.ndarray]) -> dict[str, float]:
    """Return how many parameters each factor determines, apart from the scales."""
    counts = {name: float(x.sum()) for name, x in leverage.items()}
    for level in p.model.levels:
        if level.factor.whitened is not None:
            counts[level.variable] = float(p.inverse.variances(level.factor.whitened).sum())
    counts |= {name: p.inverse.trace(m) for name, m in p.matrices.items() if name not in counts}
    negative = [repr(name) for name, count in counts.items() if count < -1e-3]
    if negative:
        raise curves_upward(f"density of {listing(negative)}")
    return counts


def _levels(
    p: GaussianApproximation, counts: dict[str, float]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the tables of levels and of groups."""
    rows, layouts, columns = {}, [], [np.zeros((3, 0))]
    names = {level.variable: level.layout.name for level in p.model.levels}
    for level in p.model.levels:
        if level.imputed:
            continue
        posterior, name = p.poolings[level.variable], level.layout.name
        each, pooling = posterior.pooling(p.inverse, level.layout.shape, level.axis)
        data = 1 - posterior.prior_share
        form = "centred" if level.centred else "non-centred"
        independent = posterior.independent_share
        suited = suits(independent, level.groups if level.factor.has_scales else np.inf)
        rows[name] = (
            level.groups,
            data.mean(),
            1 - data.mean(),
            pooling,
            max(len(p.columns[level.variable]) - counts[level.variable], 0.0),
            form,
            suited,
            level.variable,
            ", ".join(names.get(above, above) for above in level.above),
            advice(name, form, suited, data, independent, level.can_uncentre),
        )
        layouts.append(level.layout)
        columns.append(np.array([data, posterior.prior_share, each]))
    groups = _elements(layouts, "level", _FIGURES[1:4], np.hstack(columns))
    return pd.DataFrame(list(rows.values()), list(rows), _FIGURES + _TEXTS), groups


def _elements(
    layouts: Sequence[Layout], key: str, names: Sequence[str], columns: np.ndarray
) -> pd.DataFrame:
    """Return a row per element, with its variable's name under `key`."""
    owner = np.repeat(np.array([v.name for v in layouts], object), [v.size for v in layouts])
    return pd.DataFrame(
        {key: owner, **dict(zip(names, columns, strict=True))}, layout.labels(layouts)
    )
