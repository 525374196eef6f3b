"""What sets models against each other: the same data, the same measure, and the same rows."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from pymc_ig.comparison.loo import loo_table
from pymc_ig.comparison.scorecard import LOO, Scorecard
from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.core.notes import Code, Note
from pymc_ig.engine.batches import first, thinned
from pymc_ig.model.density.pointwise import pointwise
from pymc_ig.model.potentials import Roles
from pymc_ig.model.reading import Reading
from pymc_ig.model.structure import observations

_WIDE = 0.41  # a density below this is as wide as N(·, 1), which sums to 1 over the integers

type Pairings = dict[Any, observations.Pairing | None]


def pair_data(readings: Mapping[Any, Reading], roles: Mapping[Any, Roles]) -> Pairings:
    """Match each model's data with the fullest one's. None: a Potential may hold the rest."""
    fullest = max(readings, key=lambda name: len(observations.values(readings[name])))
    found: Pairings = {}
    for name, reading in readings.items():
        fewer = len(observations.values(reading)) < len(observations.values(readings[fullest]))
        hidden = "likelihood" in roles[name].values() or (
            bool(reading.potentials) and not reading.observed
        )
        if hidden and fewer and observations.is_within(reading, readings[fullest]):
            found[name] = None
        else:
            found[name] = observations.pair(readings[fullest], reading, (fullest, name))
    return found


def require_like_measures(cards: Mapping[Any, Scorecard], pairings: Pairings) -> None:
    """Refuse a density beside a probability, unless it is wide enough to stand for one."""
    orders = {name: pairing.order for name, pairing in pairings.items() if pairing}
    if len({id(cards[name].source.reading) for name in orders}) < 2:
        return
    discrete, masses = {}, {}
    for name, at in orders.items():
        source = cards[name].source
        discrete[name] = observations.is_mass(source.reading)[at]
        lumps = observations.on_point_mass(source.reading, first(source.draws))
        masses[name] = discrete[name] | lumps[at]
    counted, whole = (np.any(list(x.values()), axis=0) for x in (masses, discrete))
    for name, mass in masses.items():
        card, mixed = cards[name], counted & ~mass
        if not mixed.any():
            continue
        others = listing(repr(k) for k, m in masses.items() if (m & mixed).any())
        if (mixed & ~whole).any():
            raise NotDefinedError(
                f"{others} gives {mixed.sum():,} of the values a probability, as censoring or a "
                f"hurdle does, and {name!r} a density. Their ratio changes with the data's units. "
                "Give all models the same censoring or hurdle."
            )
        terms = pointwise(card.source.reading).term_of_value[orders[name]]
        log_lik = pointwise(card.source.reading)(thinned(card.source.draws, 200))
        mean = special.logsumexp(log_lik, axis=1) - np.log(log_lik.shape[1])
        if not (mean / np.bincount(terms))[terms[mixed]].max() <= np.log(_WIDE):
            raise NotDefinedError(
                f"{name!r} gives the data a density and {others} a probability. They compare only "
                "where the density is wide beside the step between whole numbers, and this one is "
                "not. Give all models a discrete likelihood."
            )
        card.notes.append("Its density at each whole number is taken as that number's probability.")


def _is_in_doubt(name: Any, pairing: observations.Pairing | None, elpd: Mapping[Any, Any]) -> bool:
    """Say whether this model and another both tell apart rows that could not be paired."""
    assert pairing is not None
    one_of = np.unique(pairing.ties, return_index=True)[1][pairing.ties]
    varying = [k for k, x in elpd.items() if not np.allclose(x, x[one_of], 1e-9)]
    return name in varying and len(varying) > 1


def rank(cards: Mapping[Any, Scorecard], pairings: Pairings) -> None:
    """Fill the LOO cells of the models that leave out the same sets of values."""
    results, partitions, by_value = {}, {}, {}
    for name, card in cards.items():
        if card.loo is not None and (pairing := pairings[name]):
            groups, order = pd.factorize(
                pointwise(card.source.reading).term_of_value[pairing.order]
            )
            results[name], partitions[name] = (
                card.loo.ordered(order),
                (len(order), groups.tobytes()),
            )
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
    table = loo_table(results)
    for name, row in table.items():
        card = cards[name]
        card.cells |= row
        if np.isnan(row["p_worse"]):
            card.reasons["p_worse"] = Note("No model has a higher elpd.", Code.BEST_MODEL)
    if tied := [name for name in results if _is_in_doubt(name, pairings[name], by_value)]:
        reason = (
            f"The rows of {listing(map(repr, tied))} are arranged otherwise, and equal values hide "
            "which is which. Put the rows in the same order."
        )
        best = next(iter(table))
        for name in results:
            paired = name != best and (name in tied or best in tied)
            cards[name].reasons |= dict.fromkeys(["weight", *["dse", "p_worse"] * paired], reason)
