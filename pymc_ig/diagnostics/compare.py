"""Compare models of the same data in one table."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_ig.diagnostics.loo import loo_table
from pymc_ig.diagnostics.scorecard import LOO, Scorecard
from pymc_ig.diagnostics.source import Source
from pymc_ig.errors import NotDefinedError, listing, unknown_name
from pymc_ig.fitting.fit import PoorFitWarning, fit
from pymc_ig.fitting.targets import named
from pymc_ig.information.fisher import Seed
from pymc_ig.model import outcomes
from pymc_ig.model.cache import read
from pymc_ig.model.pointwise import pointwise
from pymc_ig.model.progress import progress
from pymc_ig.model.reading import Reading
from pymc_ig.model.reduced import reduced
from pymc_ig.model.regularity import Roles, check_roles

COLUMNS = {
    "rank": "Place by elpd; 0 is the best.",
    "elpd_diff": "elpd less the best model's, in nats.",
    "dse": "Standard error of elpd_diff, over observations.",
    "p_worse": "Probability of predicting worse than the best model, by a normal approximation.",
    "diag_diff": "Why dse and p_worse may mislead.",
    "diag_elpd": "Why elpd may mislead: observations with a high Pareto k̂, or doubtful draws.",
    "p": "Effective number of parameters, from leave-one-out.",
    "elpd": "Leave-one-out log predictive density, in nats; higher is better.",
    "se": "Standard error of elpd, over observations.",
    "weight": "Stacking weight.",
    "log_evidence": "log p(data), in nats; higher is better. A difference is a log Bayes factor.",
    "log_evidence_mcse": "Monte Carlo standard error of log_evidence.",
    "evidence_method": "How log_evidence was found.",
    "elbo": "An approximate posterior's lower bound on log_evidence, in nats.",
    "elbo_mcse": "Monte Carlo standard error of elbo.",
    "elbo_gap": "log_evidence less elbo, which is KL(q ‖ posterior), in nats; 0 is a perfect fit.",
    "elbo_gap_mcse": "Monte Carlo standard error of elbo_gap.",
    "laplace_evidence": "Laplace's approximation to log_evidence, in nats; higher is better.",
    "bic": "Schwarz's criterion, −2 log L + k log n; lower is better.",
    "tic": "Takeuchi's criterion, −2 log L + 2 p_tic; lower is better.",
    "n_parameters": "The k of bic: free coordinates that are not marginalised.",
    "p_tic": "Takeuchi's tr(J⁻¹K), near n_parameters if the model is right.",
    "p_eff": "Effective number of parameters, tr[(F + P)⁻¹F] at the posterior mean.",
    "marginalized": "What laplace_evidence, bic, tic and p_eff integrate out.",
    "notes": "Why cells are empty, and what qualifies the others.",
}
TEXT = ("diag_diff", "diag_elpd", "evidence_method", "marginalized", "notes")
_WIDE = 0.41  # a density below this is as wide as N(·, 1), which sums to 1 over the integers

type Names = str | Sequence[str]


def compare(
    models: Mapping[Any, Any],
    *,
    marginalize: Names | Mapping[Any, Names | None] | None = None,
    potentials: Roles | Mapping[Any, Roles] | None = None,
    draws: int | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    backend: str | None = None,
) -> pd.DataFrame:
    """Compare models of the same data by LOO, evidence and information criteria.

    Parameters
    ----------
    models
        By name, `(model, idata)`, or a model alone, which is fitted with `ig.fit`. One model may
        stand under several names, to compare approximations of it.
    marginalize
        Latent variables to integrate out of `laplace_evidence`, `bic`, `tic` and `p_eff`. Each
        model takes those of the names that it has; a dict gives them by model. Discrete variables
        are always summed out.
    potentials
        For each Potential, "prior" or "likelihood"; or a dict of such dicts, by model.
    draws
        How many points to draw for the evidence, and from each model that is fitted here. By
        default, enough for an error of about 0.005 where that is affordable.
    random_seed
        Seeds the fits and the Monte Carlo integrals.
    progressbar
        Whether to show one.
    backend
        Compile with this PyTensor backend, such as "numba". By default nothing is compiled.

    Returns
    -------
    A DataFrame, unrounded, with a row per model and the best `elpd` first, which `az.plot_compare`
    and `ig.plot_compare` accept. `.attrs["columns"]` describes the columns. A figure that does not
    exist or cannot be trusted is NaN, and `.attrs["reasons"][model][column]` says why.
    `.attrs["notes"][model]` qualifies the others; the column `notes` joins both.

    Raises
    ------
    NotDefinedError
        If the models were fitted to different data.
    """
    given = _entries(models)
    if draws is not None and (not isinstance(draws, Integral) or int(draws) < 100):
        raise ValueError(f"draws= must be a whole number of at least 100, not {draws!r}.")
    readings = {name: read(model, backend) for name, (model, _) in given.items()}
    latents, roles = _latents(marginalize, readings), _roles(potentials, readings)
    pairings = _pairings(readings, roles)
    cards, rngs = dict[Any, Scorecard](), np.random.default_rng(random_seed).spawn(len(given))
    with progress("Comparing", 4 * len(given), progressbar) as tick, np.errstate(all="ignore"):
        for (name, (model, idata)), rng in zip(given.items(), rngs, strict=True):
            idata = _fitted(model, readings[name], draws, rng) if idata is None else idata
            source = Source(model, readings[name], idata)
            source.check()
            cards[name] = Scorecard(source, latents[name], roles[name], rng)
            tick(1)
            cards[name].leave_out()
            tick(1)
        _require_like_measures(cards, pairings)
        for card in cards.values():
            twins = [c for c in cards.values() if c.source.reading is card.source.reading]
            card.integrate(draws, twins)
            tick(1)
            card.approximate()
            tick(1)
        _rank(cards, pairings)
        return _table(cards, pairings)


def _entries(models: Any) -> dict[Any, tuple[Any, xr.DataTree | None]]:
    if not isinstance(models, Mapping) or isinstance(models, xr.DataTree) or not models:
        raise TypeError("Expected a dict that maps names to (model, idata), or to models.")
    entries = {}
    for name, entry in models.items():
        entry = tuple(entry) if isinstance(entry, tuple | list) else (entry, None)
        if len(entry) != 2 or entry[0] is None or isinstance(entry[0], xr.DataTree):
            raise TypeError(f"{name!r} needs its model: pass (model, idata), or a model alone.")
        entries[name] = entry
    return entries


def _by_model(given: Mapping[Any, Any], readings: Mapping[Any, Reading], where: str) -> dict:
    for name in given.keys() - readings.keys():
        raise unknown_name(name, map(str, readings), where)
    return {name: given.get(name) for name in readings}


def _latents(marginalize: Any, readings: Mapping[Any, Reading]) -> dict[Any, list[str]]:
    if isinstance(marginalize, Mapping):
        found = {k: named(x) for k, x in _by_model(marginalize, readings, "marginalize=").items()}
    else:
        wanted, free = (
            named(marginalize),
            {k: [v.name for v in r.free] for k, r in readings.items()},
        )
        found = {k: [name for name in wanted if name in free[k]] for k in readings}
        for name in set(wanted).difference(*found.values()):
            for reading in readings.values():
                if name in reading.deterministics:
                    reduced(reading, name)  # which says what to name instead
            raise unknown_name(name, sorted(set().union(*free.values())), "marginalize=")
    for name, latents in found.items():
        if latents:
            reduced(readings[name], latents)
    return found


def _roles(potentials: Any, readings: Mapping[Any, Reading]) -> dict[Any, Roles]:
    given = dict(potentials or {})
    if any(isinstance(x, Mapping) for x in given.values()):
        found = {k: x or {} for k, x in _by_model(given, readings, "potentials=").items()}
    else:
        found = {k: {n: given[n] for n in r.potentials if n in given} for k, r in readings.items()}
        for name in set(given).difference(*found.values()):
            raise unknown_name(
                name, (n for r in readings.values() for n in r.potentials), "potentials="
            )
    for name, roles in found.items():
        check_roles(readings[name], roles)
    return found


def _pairings(
    readings: Mapping[Any, Reading], roles: Mapping[Any, Roles]
) -> dict[Any, outcomes.Pairing | None]:
    """Match each model's data with the fullest one's. None: a Potential may hold the rest."""
    first = max(readings, key=lambda name: len(outcomes.values(readings[name])))
    found: dict[Any, outcomes.Pairing | None] = {}
    for name, reading in readings.items():
        fewer = len(outcomes.values(reading)) < len(outcomes.values(readings[first]))
        hidden = "likelihood" in roles[name].values() or (
            bool(reading.potentials) and not reading.observed
        )
        if hidden and fewer and outcomes.is_within(reading, readings[first]):
            found[name] = None
        else:
            found[name] = outcomes.pair(readings[first], reading, (first, name))
    return found


def _fitted(model: Any, reading: Reading, draws: int | None, rng: Any) -> xr.DataTree:
    size = sum(v.layout.size for v in reading.free)
    with warnings.catch_warnings(action="ignore", category=PoorFitWarning):  # the table says so
        return fit(
            model,
            draws=draws or (2000 if size < 1000 else 1000),
            var_names=[v.name for v in reading.free],
            random_seed=rng,
            progressbar=False,
            backend=reading.backend,
        )


def _require_like_measures(
    cards: Mapping[Any, Scorecard], pairings: Mapping[Any, outcomes.Pairing | None]
) -> None:
    """Refuse a density beside a probability, unless it is wide enough to stand for one."""
    orders = {name: pairing.order for name, pairing in pairings.items() if pairing}
    masses = {name: outcomes.is_mass(cards[name].source.reading)[at] for name, at in orders.items()}
    counted = np.any(list(masses.values()), axis=0)
    for name, mass in masses.items():
        card, mixed = cards[name], counted & ~mass
        if not mixed.any():
            continue
        terms = pointwise(card.source.reading).term_of_value[orders[name]]
        peak = np.inf
        if card.loo is not None:
            peak = ((card.loo.elpd + card.loo.p) / np.bincount(terms))[terms[mixed]].max()
        if peak > np.log(_WIDE):
            others = listing(repr(k) for k, m in masses.items() if (m & mixed).any())
            raise NotDefinedError(
                f"{name!r} gives the data a density and {others} a probability. They compare only "
                "where the density is wide beside the step between whole numbers, and this one is "
                "not. Give all models a discrete likelihood."
            )
        card.notes.append("Its density at each whole number is taken as that number's probability.")


def _rank(cards: Mapping[Any, Scorecard], pairings: Mapping[Any, outcomes.Pairing | None]) -> None:
    """Fill the LOO cells of the models that leave out the same sets of values."""
    results, partitions = {}, {}
    for name, card in cards.items():
        if card.loo is not None and (pairing := pairings[name]):
            groups, order = pd.factorize(
                pointwise(card.source.reading).term_of_value[pairing.order]
            )
            results[name], partitions[name] = (
                card.loo.ordered(order),
                (len(order), groups.tobytes()),
            )
    if not results:
        return
    votes = Counter(partitions.values())
    usual = max(votes, key=lambda partition: (votes[partition], partition[0]))
    for name in [name for name in results if partitions[name] != usual]:
        del results[name]
        cards[name].reasons |= dict.fromkeys(
            LOO,
            f"Its likelihood has {partitions[name][0]:,} terms and the others' {usual[0]:,}, over "
            "other sets of values, so LOO answers another question. Compare by log_evidence.",
        )
    table = loo_table(results)
    for name, row in table.iterrows():
        card = cards[name]
        card.cells |= row.to_dict()
        if np.isnan(row["p_worse"]):
            card.reasons["p_worse"] = "No model has a higher elpd."
    if len(results) > 1 and (tied := [k for k in results if not pairings[k].certain]):  # type: ignore[union-attr]
        reason = (
            f"The rows of {listing(map(repr, tied))} are arranged otherwise, and equal values hide "
            "which is which. Put the rows in the same order."
        )
        for name in results:
            paired = name != table.index[0] and (name in tied or table.index[0] in tied)
            cards[name].reasons |= dict.fromkeys(["weight", *["dse", "p_worse"] * paired], reason)


def _text(reasons: Mapping[str, str], notes: Sequence[str]) -> str:
    """Join a row's reasons and notes, leaving out what goes without saying."""
    causes: dict[str, list[str]] = {}
    for column, reason in reasons.items():
        if not column.endswith("_mcse") and not reason.startswith("No model has"):
            causes.setdefault(reason, []).append(column)
    return " ".join([*(f"No {listing(c, 9)}: {why}" for why, c in causes.items()), *notes])


def _table(
    cards: Mapping[Any, Scorecard], pairings: Mapping[Any, outcomes.Pairing | None]
) -> pd.DataFrame:
    rows, notes = [], {}
    for name, card in cards.items():
        cells = dict.fromkeys(TEXT, "") | card.cells | dict.fromkeys(card.reasons, np.nan)
        source = card.source
        if source.doubt:
            card.notes.append(f"The draws are doubtful: {source.doubt}.")
            if "elpd" not in card.reasons and source.approximation is None:
                cells["diag_elpd"] = "; ".join(filter(None, [cells["diag_elpd"], source.doubt]))
        if "k̂" in cells["diag_elpd"]:
            card.notes.append(f"elpd is unreliable, with {cells['diag_elpd'].split(';')[0]}.")
        if len(cards) > 1 and ("likelihood" in card.roles.values() or pairings[name] is None):
            card.notes.append("The data in its Potentials could not be checked against the others.")
        notes[name] = list(dict.fromkeys(card.notes))
        rows.append(cells | {"notes": _text(card.reasons, notes[name])})
    table = pd.DataFrame(rows, pd.Index(list(cards), tupleize_cols=False), list(COLUMNS))
    table = table.astype({column: float for column in COLUMNS if column not in TEXT})
    table = table.sort_values(["rank", "log_evidence"], ascending=[True, False], kind="stable")
    if table["rank"].notna().all():
        table["rank"] = table["rank"].astype(int)
    reasons = {name: dict(card.reasons) for name, card in cards.items()}
    table.attrs = {"columns": dict(COLUMNS), "reasons": reasons, "notes": notes}
    return table
