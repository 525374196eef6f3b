"""What sets models against each other: the same data, the same measure, and the same rows."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pymc_ig.diagnostics.loo import loo_table
from pymc_ig.diagnostics.scorecard import LOO, Scorecard
from pymc_ig.errors import NotDefinedError, listing
from pymc_ig.model import outcomes
from pymc_ig.model.pointwise import pointwise
from pymc_ig.model.reading import Reading
from pymc_ig.model.regularity import Roles

_WIDE = 0.41  # a density below this is as wide as N(·, 1), which sums to 1 over the integers

type Pairings = dict[Any, outcomes.Pairing | None]


def pair_data(readings: Mapping[Any, Reading], roles: Mapping[Any, Roles]) -> Pairings:
    """Match each model's data with the fullest one's. None: a Potential may hold the rest."""
    first = max(readings, key=lambda name: len(outcomes.values(readings[name])))
    found: Pairings = {}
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


def require_like_measures(cards: Mapping[Any, Scorecard], pairings: Pairings) -> None:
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


def rank(cards: Mapping[Any, Scorecard], pairings: Pairings) -> None:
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
    tied = [
        k for k, pairing in pairings.items() if k in results and pairing and not pairing.certain
    ]
    if len(results) > 1 and tied:
        reason = (
            f"The rows of {listing(map(repr, tied))} are arranged otherwise, and equal values hide "
            "which is which. Put the rows in the same order."
        )
        for name in results:
            paired = name != table.index[0] and (name in tied or table.index[0] in tied)
            cards[name].reasons |= dict.fromkeys(["weight", *["dse", "p_worse"] * paired], reason)
