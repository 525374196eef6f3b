"""Refuse the models for which there is no Bayesian bound.

The bounds integrate by parts, so the joint density must be proper, continuous in `u`, and vanish
at its edges, and the draws must come from it.
"""

from collections.abc import Sequence

from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.model.distributions.registry import rules
from pymc_ig.model.reading import Reading, Var
from pymc_ig.model.structure.dag import children, sources

HOLD = "hold it fixed with ig.hybrid_information(model, at=...)"


class PriorOverflow(NotDefinedError):
    """Some draws of the prior lead to values that floating point cannot hold."""


def random_variables(reading: Reading, fixed: Sequence[Var]) -> list[Var]:
    """Return the continuous free variables that are not fixed, if their priors allow a bound."""
    random = [v for v in reading.free if v not in fixed]
    likelihood = [reading.factors[v.name].logp for v in reading.observed]
    for v in random:
        if rules(v.rv).is_flat:
            raise NotDefinedError(
                f"{v.name!r} has a flat prior, which cannot be averaged over, so there is no "
                f"Bayesian information. For the hybrid bound, {HOLD}; or give it a proper prior."
            )
        if not v.continuous and (children(reading, v) or sources(reading, likelihood, [v])):
            raise NotDefinedError(
                f"{v.name!r} is discrete, so it has no gradient and the model no Bayesian "
                f"information. Sum it out with marginalize=[{v.name!r}] in ig.bayesian_crb or "
                f"ig.bayesian_information (or with pm.Mixture), or {HOLD}, which takes it as known."
            )
        if v.continuous and v.transform is None and v.support is not None:
            raise NotDefinedError(
                f"{v.name!r} is bounded and has no transform, so its density has an edge at which "
                "the Bayesian bounds fail. Restore its default transform."
            )
    coordinates = dict(zip(reading.parameters, reading.forward.outputs, strict=True))
    for v in fixed:
        ends = sources(reading, [coordinates[v]], random) if v.continuous else []
        if ends:
            raise NotDefinedError(
                f"The range or origin of {v.name!r} moves with {listing(e.name for e in ends)}, so "
                "it cannot be fixed while that is random. Fix both in at=, or neither."
            )
    return [v for v in random if v.continuous]


def jump(name: str, parameters: Sequence[str]) -> Exception:
    """Return the refusal of a density that is not continuous."""
    return NotDefinedError(
        f"The density of {name!r} jumps or drops to zero as {listing(parameters)} moves, so the "
        "Bayesian bounds fail. Write a limit as a bounded prior, and a step as a sigmoid."
    )


def out_of_range(name: str, parents: Sequence[str]) -> Exception:
    """Return the refusal of priors that give a distribution impossible parameters."""
    return NotDefinedError(
        f"At some prior draws of {listing(parents)}, a parameter of {name!r} leaves its range, so "
        "the model has no joint distribution. Use priors that keep it in range."
    )


def mismatch(names: Sequence[str], parameters: Sequence[str]) -> Exception:
    """Return the refusal of draws whose score does not integrate by parts."""
    return NotDefinedError(
        f"Draws of {listing(map(repr, names))} do not follow the log density along "
        f"{listing(parameters)}: it has an edge without a transform, lacks part of its normaliser, "
        "or disagrees with `random`. Give it a transform for its support, and make the two agree."
    )


def overflow(names: Sequence[str]) -> Exception:
    """Return the refusal of a prior whose draws cannot be held in floating point."""
    return PriorOverflow(
        f"At some prior draws, {listing(map(repr, names))} or its information overflows or rounds "
        "onto an edge, and leaving those draws out would falsify the bound. Narrow the priors "
        f"behind it, or {HOLD}."
    )
