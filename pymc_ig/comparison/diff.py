"""`diff`: what changed between two models, and how each shared parameter's bound moves."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from pymc_ig.bayesian.crb import bayesian_crb
from pymc_ig.bayesian.joint import check_draws
from pymc_ig.comparison.arguments import read_entries, read_latents, read_roles
from pymc_ig.comparison.model_changes import changes
from pymc_ig.comparison.shared_point import Known, assembled, by_label, from_dict
from pymc_ig.core.calls import public
from pymc_ig.core.display import Parts, Shown
from pymc_ig.core.errors import NotDefinedError, listing, unknown_name
from pymc_ig.core.layout import listed, to_frame
from pymc_ig.core.notes import Code, has_code, with_code
from pymc_ig.estimation.mle import find_mle
from pymc_ig.information.bound import Bound
from pymc_ig.information.fisher import Seed, fisher_information
from pymc_ig.model.cache import read
from pymc_ig.model.inputs.arguments import as_point, selected
from pymc_ig.model.inputs.points import At, read_point
from pymc_ig.model.local.symbolic import trial_points
from pymc_ig.model.potentials import Roles
from pymc_ig.model.reduced import reduced
from pymc_ig.model.structure.levels import Levels

_BAYESIAN = "the Bayesian bound on mean squared error, averaged over each model's prior"
_STANDARD = "the standard bound on the variance of unbiased estimators, at {}"
_NONE = pd.DataFrame({"variance": [], "mcse": [], "reason": []})


@dataclass(frozen=True, repr=False, eq=False)
class Diff(Shown):
    """What changed from model a to model b. Made by `diff`.

    Attributes
    ----------
    variables, factors
        A row for each that differs: its `change` ("added", "removed" or "changed") and `detail`.
    bounds
        A row per shared element: its bounds `a` and `b`, which are variances, their `ratio` b / a,
        `mcse_a`, `mcse_b`, `mcse_ratio`, and the `reason` why one is missing, zero or infinite.
    bound
        Which bound that is.
    """

    variables: pd.DataFrame
    factors: pd.DataFrame
    bounds: pd.DataFrame
    bound: str
    notes: tuple[str, ...]

    def _parts(self) -> Parts:
        lines = [
            f"{word} {name} {change}: {detail}"
            for word, table in (("Variable", self.variables), ("Factor", self.factors))
            for name, change, detail in table.itertuples()
        ]
        if len(lines) > 30:
            lines[30:] = [f"and {len(lines) - 30:,} more; see .variables and .factors"]
        lines = lines or ["The models have the same variables and factors."]
        if self.bounds.empty:
            return "From a to b", None, [*lines, "They share no parameter."]
        reasons = self.bounds["reason"][self.bounds["reason"] != ""]
        why = [f"{listing(s.index, 4)}: {r}" for r, s in reasons.groupby(reasons, sort=False)]
        table = self.bounds[["a", "b", "ratio", "mcse_ratio"]]
        return f"From a to b: {self.bound}", table, [*lines, *why[:12], *self.notes]


class _Side:
    """Model a or model b, with its options, and the notes and failures of its latest bound."""

    def __init__(self, which: str, model: Any, idata: Any, backend: str | None) -> None:
        if not isinstance(idata, xr.DataTree | None):
            raise TypeError(f"{which} must be a model, or a pair (model, fitted DataTree).")
        self.which, self.model = which, model
        self.idata: Any = idata
        self.whole = self.reading = read(self.model, backend)
        self.options: dict[str, Any] = {"backend": backend}
        self.notes: list[str] = []
        self.failures: dict[str, str] = {}  # why a quantity has no bound

    def restrict(self, latents: list[str], roles: Roles) -> None:
        self.reading = reduced(self.whole, latents) if latents else self.whole
        self.options |= {"marginalize": latents or None, "potentials": roles}

    def forms(self) -> set[tuple[str, bool]]:
        """Return each level's variable, and whether it is centred."""
        try:
            levels = Levels(self.whole, trial_points(self.model, self.whole)[2]).levels
        except (NotDefinedError, np.linalg.LinAlgError):
            return set()
        return {(level.variable, level.centred) for level in levels if not level.imputed}

    @property
    def parameters(self) -> list[str]:
        return [v.name for v in self.reading.parameters]

    def known(self, at: At) -> Known:
        """Return the values of this model's variables at one of its own points."""
        reading = self.reading
        point = reading.point(at) if hasattr(reading, "point") else read_point(reading, at)
        return {v.name: by_label(v.layout, point[v.x]) for v in reading.free}

    def table(self, names: list[str], bound: Callable[[list[str]], Bound]) -> pd.DataFrame:
        """Return the bounds by label, leaving out the Deterministics that have none."""
        self.notes, self.failures = [], {}
        try:
            result = bound(names)
        except NotDefinedError as error:
            free = [name for name in names if name in self.parameters]
            table = self.table(free, bound) if free and free != names else _NONE
            refused = names if table is _NONE else [name for name in names if name not in free]
            self.failures = dict.fromkeys(refused, str(error)) | self.failures
            return table
        self.notes = [note for note in result.notes if not has_code(note, Code.NO_FINITE_BOUND)]
        return to_frame(variance=result.variance, mcse=result.mcse).assign(reason=_reasons(result))


@public("Comparing bounds")
def diff(
    a: Any,
    b: Any,
    at: At | None = None,
    *,
    bound: Literal["standard", "bayesian"] | None = None,
    var_names: str | Sequence[str] | None = None,
    marginalize: str | Sequence[str] | Mapping[str, Any] | None = None,
    potentials: Roles | None = None,
    draws: int | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    backend: str | None = None,
) -> Diff:
    """Return the variables and factors that differ, and how each shared parameter's bound moves.

    Parameters
    ----------
    a, b
        Each a PyMC or Bambi model, or a pair (model, fitted DataTree).
    at
        Values for the free variables of both models, or a DataTree fitted to either. What it
        lacks comes from a's posterior mean, and then from b's, so shared elements have one value.
    bound
        "standard", at that point, is the default where there is `at` or a fit. Otherwise it is
        "bayesian", as `bayesian_crb` gives it; and if a model has none, the standard bound at the
        maximum likelihood estimates.
    var_names
        Free variables or Deterministics of both models. By default, those that are free in one.
    marginalize
        Latent variables to integrate or sum out of whichever model has them, or a dict of them by
        "a" and "b". By default none, except that the Bayesian bound integrates out levels that
        one model centres and the other does not; `[]` keeps them.
    potentials
        For each Potential that depends on a parameter, "prior" or "likelihood".
    draws, random_seed, progressbar, backend
        As for the bound's own function.
    """
    check_draws(draws)
    if bound not in (None, "standard", "bayesian"):
        raise unknown_name(bound, ["standard", "bayesian"], "bound=")
    if bound == "bayesian" and at is not None:
        raise ValueError("The Bayesian bound averages over the prior, so it takes no at=.")
    sides = [_Side(which, *x, backend) for which, x in read_entries({"a": a, "b": b}).items()]
    readings = {side.which: side.whole for side in sides}
    latents, roles = read_latents(marginalize, readings), read_roles(potentials, readings)
    at = as_point(at)
    has_point = at is not None or any(side.idata is not None for side in sides)
    bayesian, notes = bound == "bayesian" or (bound is None and not has_point), []
    rewritten = _reparameterised(sides, var_names) if bayesian and marginalize is None else {}
    if rewritten:
        latents, levels = rewritten, dict.fromkeys([*rewritten["a"], *rewritten["b"]])
        notes.append(
            "One model centres a level that the other does not, which alone would move this "
            f"bound. So these are integrated out: {listing(levels)}."
        )
    for side in sides:
        side.restrict(latents[side.which], roles[side.which])
    names = _shared(sides, var_names)
    # One seed for both, so that models that are alike get bounds that are alike.
    random: dict[str, Any] = {
        "draws": draws,
        "random_seed": int(np.random.default_rng(random_seed).integers(2**63)),
    }
    title, tables = _BAYESIAN, []
    if names and bayesian:
        tables = [_bayesian(side, names, random) for side in sides]
        if bound is None and any(table.empty for table in tables):
            causes = [
                f"Model {s.which} has no Bayesian bound. {why}"
                for s in sides
                for why in set(s.failures.values())
            ]
            known = _estimates(sides, random["random_seed"])
            if known:
                bayesian = False
                title = _STANDARD.format("the maximum likelihood estimates, a's first")
                notes += causes
                tables = [_standard(side, names, known, random) for side in sides]
    elif names:
        title, tables = _at_a_point(sides, names, at, random)
    if tables and bayesian:
        notes.append(
            "A ratio of these bounds also reflects how tight each is, most of all for the scale of "
            "a level that is not integrated out. The standard bound, with at=, has no such part."
        )
    notes += [f"In {side.which}: {note}" for side in sides for note in side.notes]
    variables, factors = changes(sides[0].whole, sides[1].whole)
    return Diff(variables, factors, _joined(sides, tables), title, tuple(notes))


def _reparameterised(sides: Sequence[_Side], var_names: Any) -> dict[str, list[str]]:
    """Return the levels that each model alone has, if they are in different forms.

    With those integrated out, both forms are one model.
    """
    first, second = (side.forms() for side in sides)
    own = {"a": first - second, "b": second - first}
    if not any(x != y for (_, x), (_, y) in product(*own.values())):
        return {}
    wanted = [name for name in listed(var_names, "var_names") if not name.startswith("~")]
    latents = {which: sorted(name for name, _ in levels) for which, levels in own.items()}
    try:
        for side, name in product(sides, wanted):
            reduced(side.whole, latents[side.which]).quantity(name)
    except ValueError:  # the effects themselves are asked for
        return {}
    return latents


def _require_known(names: Any, known: list[str], where: str) -> None:
    for name in names:
        if name not in known:
            raise unknown_name(name, dict.fromkeys(known), where)


def _shared(sides: Sequence[_Side], var_names: str | Sequence[str] | None) -> list[str]:
    """Return the quantities that both models have."""
    first, second = ([*side.parameters, *side.reading.deterministics] for side in sides)
    both = [name for name in first if name in second]
    default = [name for name in both if any(name in side.parameters for side in sides)]
    names = selected(var_names, default, {*first, *second})
    _require_known(names, both, "var_names, which takes what both models have")
    return names


def _bayesian(side: _Side, names: list[str], random: dict) -> pd.DataFrame:
    options: dict[str, Any] = side.options | random
    return side.table(names, lambda some: bayesian_crb(side.model, some, **options))


def _standard(side: _Side, names: list[str], known: list[Known], random: dict) -> pd.DataFrame:
    at = assembled(side.reading, known, side.which)
    return side.table(
        names, lambda some: fisher_information(side.model, at, **side.options, **random).crb(some)
    )


def _estimates(sides: Sequence[_Side], seed: int) -> list[Known]:
    """Return both models' maximum likelihood estimates, or nothing if one has none."""
    try:
        estimates = [find_mle(side.model, **side.options, random_seed=seed) for side in sides]
    except NotDefinedError:
        return []
    if not all(estimate.converged for estimate in estimates):
        return []
    return [side.known(estimate.point) for side, estimate in zip(sides, estimates, strict=True)]


def _at_a_point(
    sides: Sequence[_Side], names: list[str], at: At | None, random: dict
) -> tuple[str, list[pd.DataFrame]]:
    known: list[Known] = []
    if isinstance(at, xr.DataTree):
        known.append(_fitted(sides, at))
    elif isinstance(at, Mapping):
        every = [
            n for s in sides for n in (*(v.name for v in s.whole.free), *s.whole.deterministics)
        ]
        every += [v.u.name for side in sides for v in side.whole.free if v.name in at]
        _require_known(at, every, "at=")
        known.append(from_dict(at, [side.reading for side in sides]))
    elif at is not None:
        raise TypeError("at= must be a fitted DataTree or a dict of values.")
    fitted = [side for side in sides if side.idata is not None]
    places = ["the values in at="] * len(known) + [f"{s.which}'s posterior mean" for s in fitted]
    title = _STANDARD.format(", and for the rest ".join(places))
    try:
        known += [side.known(side.idata) for side in fitted]
    except NotDefinedError as error:
        for side in sides:
            side.failures = dict.fromkeys(names, str(error))
        return title, []
    return title, [_standard(side, names, known, random) for side in sides]


def _fitted(sides: Sequence[_Side], idata: xr.DataTree) -> Known:
    """Return the posterior mean, for each model that the draws suit."""
    means, errors = dict[str, pd.Series](), []
    for side in reversed(sides):
        try:
            means |= side.known(idata)
        except ValueError as error:
            errors.append(error)
    if len(errors) == len(sides):
        raise errors[-1]
    return means


def _reasons(bound: Bound) -> np.ndarray:
    """Say, for each element, why its bound is infinite or zero."""
    reasons, notes = [], with_code(bound.notes, Code.NO_FINITE_BOUND)
    for name, array in bound.variance.items():
        values = array.to_numpy().ravel()
        about = [note for note in notes if name in note.elements]
        why = " ".join((about or notes)[:2])
        infinite = np.where(np.isinf(values), why or "No finite bound.", "").astype(object)
        reasons.append(np.where(values == 0, why or "The bound is zero.", infinite))
    return np.concatenate(reasons)


def _joined_reason(a: str, b: str) -> str:
    if a and a == b:
        return f"In both: {a}"
    return " ".join(f"In {which}: {reason}" for which, reason in (("a", a), ("b", b)) if reason)


def _joined(sides: Sequence[_Side], tables: list[pd.DataFrame]) -> pd.DataFrame:
    """Return a row for each element that both models have."""
    tables = [table[~table.index.duplicated()] for table in tables or [_NONE, _NONE]]
    full = []
    for side, table, other in zip(sides, tables, sides[::-1], strict=True):
        layouts = {v.name: v.layout for s in (other, side) for v in s.reading.parameters}
        rows = [
            pd.DataFrame(
                {"variance": np.nan, "mcse": np.nan, "reason": why},
                layouts[name].labels if name in layouts else [name],
            )
            for name, why in side.failures.items()
        ]
        full.append(pd.concat([table, *rows]) if rows else table)
    labels = full[0].index.intersection(full[1].index, sort=False)
    a, b = (table.loc[labels].astype({"variance": float, "mcse": float}) for table in full)
    ratio = b["variance"] / a["variance"]
    error = ratio * np.hypot(a["mcse"] / a["variance"], b["mcse"] / b["variance"])
    reason = list(map(_joined_reason, a["reason"], b["reason"]))
    return pd.DataFrame(
        {
            "a": a["variance"],
            "b": b["variance"],
            "ratio": ratio,
            "mcse_a": a["mcse"],
            "mcse_b": b["mcse"],
            "mcse_ratio": error.where((ratio > 0) & (ratio < np.inf), 0).where(ratio.notna()),
            "reason": pd.Series(reason, labels, dtype=str),
        }
    )
