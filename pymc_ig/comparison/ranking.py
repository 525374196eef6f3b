"""Rank models by leave-one-out elpd, with differences, their errors and stacking weights.

The columns are those of `az.compare`. That is not called, since its stacking underflows to equal
weights where one observation is a far outlier, and importing it would slow a first call.
"""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, special

from pymc_ig.comparison.loo import Loo
from pymc_ig.comparison.same_data import Pairings
from pymc_ig.comparison.scorecard import LOO, Scorecard
from pymc_ig.core.errors import listing
from pymc_ig.core.notes import Code, Note
from pymc_ig.model.density.pointwise import pointwise
from pymc_ig.model.structure import observations


def rank(cards: Mapping[Any, Scorecard], pairings: Pairings) -> None:
    """Fill the LOO cells of the models that leave out the same sets of values."""
    results, partitions, by_value = {}, {}, {}
    for name, card in cards.items():
        pairing = pairings[name]
        if card.loo is not None and pairing:
            terms = pointwise(card.source.reading).term_of_value[pairing.order]
            groups, order = pd.factorize(terms)
            results[name] = card.loo.ordered(order)
            partitions[name] = len(order), groups.tobytes()
            by_value[name] = results[name].elpd[groups]
    if not results:
        return
    votes = Counter(partitions.values())
    usual = max(votes, key=lambda partition: (votes[partition], partition[0]))
    for name in [name for name in results if partitions[name] != usual]:
        del results[name], by_value[name]
        cards[name].reasons |= dict.fromkeys(
            LOO,
            f"Its likelihood has {partitions[name][0]:,} terms and the others' {usual[0]:,}, over "
            "other sets of values, so LOO answers another question. Compare by log_evidence.",
        )
    table = _rows(results)
    for name, row in table.items():
        card = cards[name]
        card.cells |= row
        if np.isnan(row["p_worse"]):
            card.reasons["p_worse"] = Note("No model has a higher elpd.", Code.BEST_MODEL)
    unpaired = [name for name in results if _is_unpaired(name, pairings[name], by_value)]
    if unpaired:
        reason = (
            f"The rows of {listing(map(repr, unpaired))} are arranged otherwise, and equal "
            "values hide which is which. Put the rows in the same order."
        )
        best = next(iter(table))
        for name in results:
            cards[name].reasons["weight"] = reason
            if name != best and (name in unpaired or best in unpaired):
                cards[name].reasons |= dict.fromkeys(["dse", "p_worse"], reason)


def _is_unpaired(name: Any, pairing: observations.Pairing | None, elpd: Mapping[Any, Any]) -> bool:
    """Say whether this model and another both tell apart rows that could not be paired."""
    assert pairing is not None
    one_of = np.unique(pairing.ties, return_index=True)[1][pairing.ties]
    varying = [k for k, x in elpd.items() if not np.allclose(x, x[one_of], 1e-9)]
    return name in varying and len(varying) > 1


def _stacking(elpd: np.ndarray) -> np.ndarray:
    """Return the weights of the models, a row each, whose mixture has the highest elpd."""
    k, densities = len(elpd), np.exp(elpd - elpd.max(axis=0))
    if k == 1:
        return np.ones(1)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        mixed = np.maximum(weights @ densities, 1e-100)
        return -np.log(mixed).mean(), -(densities / mixed).mean(axis=1)

    simplex = {"bounds": [(0, 1)] * k, "constraints": optimize.LinearConstraint(np.ones(k), 1, 1)}
    return optimize.minimize(loss, np.full(k, 1 / k), jac=True, tol=1e-13, **simplex).x


def _rows(results: Mapping[Any, Loo]) -> dict[Any, dict[str, Any]]:
    """Return the rows of `az.compare`'s table, unrounded and the best first."""
    names = sorted(results, key=lambda name: -results[name].elpd.sum())
    elpd, rows = np.array([results[name].elpd for name in names]), {}
    n = elpd.shape[1]
    for rank, (name, weight) in enumerate(zip(names, _stacking(elpd), strict=True)):
        result, behind = results[name], elpd[rank] - elpd[0]
        diff, dse = behind.sum(), np.sqrt(n * behind.var())
        good = min(1 - 1 / np.log10(result.draws), 0.7)  # the limit of k̂ (Vehtari et al. 2024)
        high = (result.k > good).sum()
        doubt = "N < 100" if n < 100 else "|elpd_diff| < 4" if abs(diff) < 4 else ""
        rows[name] = {
            "rank": rank,
            "elpd_diff": diff,
            "dse": dse,
            "p_worse": special.ndtr(-diff / (dse + 1e-12)) if diff else np.nan,
            "diag_diff": doubt if diff else "",
            "diag_elpd": f"{high} k̂ > {good:.2f}" if high else "",
            "p": result.p.sum(),
            "elpd": result.elpd.sum(),
            "se": np.sqrt(n * result.elpd.var(ddof=1)),
            "weight": weight,
        }
    return rows
