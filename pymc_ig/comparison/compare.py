"""`compare`: models of the same data in one table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pymc_ig.comparison.arguments import (
    fitted,
    read_count,
    read_criteria,
    read_entries,
    read_latents,
    read_roles,
)
from pymc_ig.comparison.fitted_model import FittedModel
from pymc_ig.comparison.ranking import rank
from pymc_ig.comparison.same_data import Pairings, pair_data, require_like_measures
from pymc_ig.comparison.scorecard import CRITERIA, Scorecard
from pymc_ig.core.calls import public
from pymc_ig.core.errors import listing
from pymc_ig.core.notes import Code, has_code
from pymc_ig.core.progress import stage
from pymc_ig.information.fisher import Seed
from pymc_ig.model.cache import read
from pymc_ig.model.potentials import Roles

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

type Names = str | Sequence[str]


@public("Comparing")
def compare(
    models: Mapping[Any, Any],
    *,
    criteria: Names | None = None,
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
    criteria
        Some of "elpd", "log_evidence", "elbo", "laplace_evidence", "bic", "tic" and "p_eff", each
        of which brings its related columns. By default all; fewer take less time.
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
        Whether to show progress once the call has run for two seconds.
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
    given, wanted, draws = read_entries(models), read_criteria(criteria), read_count(draws)
    readings = {name: read(model, backend) for name, (model, _) in given.items()}
    latents, roles = read_latents(marginalize, readings), read_roles(potentials, readings)
    pairings = pair_data(readings, roles)
    cards, rngs = dict[Any, Scorecard](), np.random.default_rng(random_seed).spawn(len(given))
    with stage("Criteria", 4 * len(given)) as advance, np.errstate(all="ignore"):
        for (name, (model, idata)), rng in zip(given.items(), rngs, strict=True):
            idata = fitted(model, readings[name], draws, rng) if idata is None else idata
            source = FittedModel(model, readings[name], idata)
            source.check()
            cards[name] = Scorecard(source, latents[name], roles[name], wanted, rng)
            advance(1)
            if "elpd" in wanted:
                cards[name].compute_loo()
            advance(1)
        require_like_measures(cards, pairings)
        for card in cards.values():
            same_model = [c for c in cards.values() if c.source.reading is card.source.reading]
            card.fill_evidence(draws, same_model)
            advance(1)
            card.fill_criteria()
            advance(1)
        if "elpd" in wanted:
            rank(cards, pairings)
        return _table(cards, pairings, wanted)


def _text(reasons: Mapping[str, str], notes: Sequence[str]) -> str:
    """Join a row's reasons and notes, leaving out what goes without saying."""
    causes: dict[str, list[str]] = {}
    for column, reason in reasons.items():
        if not column.endswith("_mcse") and not has_code(reason, Code.BEST_MODEL):
            causes.setdefault(reason, []).append(column)
    return " ".join([*(f"No {listing(c, 9)}: {why}" for why, c in causes.items()), *notes])


def _table(
    cards: Mapping[Any, Scorecard], pairings: Pairings, wanted: Sequence[str]
) -> pd.DataFrame:
    rows, notes = [], {}
    for name, card in cards.items():
        cells: dict[str, Any] = dict.fromkeys(TEXT, "") | card.cells
        cells |= dict.fromkeys(card.reasons, np.nan)
        source = card.source
        if source.doubt:
            card.notes.append(f"The draws are doubtful: {source.doubt}.")
        if cells["diag_elpd"]:  # so far, only the count of high k̂
            card.notes.append(f"elpd is unreliable, with {cells['diag_elpd']}.")
        if card.loo and not card.loo.corrected and "elpd" not in card.reasons:
            doubt = "approximate draws, not reweighted" if source.approximation else source.doubt
            cells["diag_elpd"] = "; ".join(filter(None, [cells["diag_elpd"], doubt]))
        if len(cards) > 1 and ("likelihood" in card.roles.values() or pairings[name] is None):
            card.notes.append("The data in its Potentials could not be checked against the others.")
        notes[name] = list(dict.fromkeys(card.notes))
        rows.append(cells | {"notes": _text(card.reasons, notes[name])})
    table = pd.DataFrame(rows, pd.Index(list(cards), tupleize_cols=False), list(COLUMNS))
    table = table.astype({column: float for column in COLUMNS if column not in TEXT})
    order = {"rank": True, "log_evidence": False, "elbo": False, "bic": True, "tic": True}
    table = table.sort_values(list(order), ascending=list(order.values()), kind="stable")
    if table["rank"].notna().all():
        table["rank"] = table["rank"].astype(int)
    reasons = {name: {k: str(x) for k, x in card.reasons.items()} for name, card in cards.items()}
    table = table.drop(columns=[c for k in CRITERIA if k not in wanted for c in CRITERIA[k]])
    table.attrs = {"columns": {c: COLUMNS[c] for c in table}, "reasons": reasons, "notes": notes}
    return table
