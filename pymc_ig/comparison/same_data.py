"""Check that models can be compared: the same data, and all densities or all probabilities."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from pymc_ig.comparison.scorecard import Scorecard
from pymc_ig.core.errors import NotDefinedError, listing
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
    pairings: Pairings = {}
    for name, reading in readings.items():
        fewer = len(observations.values(reading)) < len(observations.values(readings[fullest]))
        hidden = "likelihood" in roles[name].values() or (
            bool(reading.potentials) and not reading.observed
        )
        if hidden and fewer and observations.is_within(reading, readings[fullest]):
            pairings[name] = None
        else:
            pairings[name] = observations.pair(readings[fullest], reading, (fullest, name))
    return pairings


def require_like_measures(cards: Mapping[Any, Scorecard], pairings: Pairings) -> None:
    """Refuse a density beside a probability, unless it is wide enough to stand for one."""
    orders = {name: pairing.order for name, pairing in pairings.items() if pairing}
    if len({id(cards[name].source.reading) for name in orders}) < 2:
        return
    discrete, masses = {}, {}
    for name, at in orders.items():
        source = cards[name].source
        discrete[name] = observations.is_mass(source.reading)[at]
        point_masses = observations.on_point_mass(source.reading, first(source.draws))
        masses[name] = discrete[name] | point_masses[at]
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
