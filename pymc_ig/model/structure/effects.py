"""Which variables are random effects. `fit`, `compare` and `hierarchy` all ask here.

A random effect has hyperparameters, in one of two forms:

- centred, a ~ Normal(mu, tau): its distribution has free parents;
- non-centred, mu + tau · z: it lies about zero, and the model uses it only times a scale.

Each call then takes those that its method can handle. `hierarchy` needs a centred equivalent,
`fit` a Gaussian prior, and BIC is refused for the `latent_levels`.
"""

from dataclasses import dataclass

from pytensor.graph.traversal import ancestors

from pymc_ig.engine.batches import Values
from pymc_ig.model.cache import per_reading
from pymc_ig.model.distributions.ranges import example_values
from pymc_ig.model.reading import Reading, Var
from pymc_ig.model.reduced import Reduced
from pymc_ig.model.structure.dag import sources
from pymc_ig.model.structure.non_centred import CentredForm, Scaling, find_scaling, fixed_scales


@dataclass(frozen=True)
class Effect:
    """How a random effect depends on its hyperparameters."""

    parents: list[Var]  # the parameters of its distribution
    scaling: Scaling | None  # if it is non-centred

    @property
    def scales(self) -> list[Var]:
        """The parameters that multiply it."""
        return self.scaling.scales if self.scaling else []

    def centred_form(self, point: Values) -> CentredForm | None:
        """Return the equivalent centred effects, if it is non-centred and they exist."""
        return self.scaling.centred_form(point) if self.scaling else None


@per_reading
def random_effects(reading: Reading) -> dict[Var, Effect]:
    """Return the random effects, discrete ones included, in the model's order."""
    example, effects = example_values(reading), {}
    for v in reading.free:
        parents = _parents(reading, v)
        scaling = find_scaling(reading, v, example) if v.continuous else None
        if parents or scaling:
            effects[v] = Effect(parents, scaling)
    return effects


def _parents(reading: Reading, v: Var) -> list[Var]:
    """Return what a distribution depends on, leaving out the slopes in Bambi's intercept."""
    used = [p for p in sources(reading, [reading.factors[v.name].logp]) if p is not v]
    written = set(ancestors(v.rv.owner.inputs)) if used else set()
    return [p for p in used if p.rv in written]


def centred_vectors(reading: Reading, among: list[Var]) -> list[str]:
    """Name the centred vectors whose joint density with a parent `among` these has a funnel."""
    variables = set(among)
    return [
        v.name
        for v, effect in random_effects(reading).items()
        if v in variables and v.layout.size > 1 and variables.intersection(effect.parents)
    ]


def latent_levels(reading: Reduced) -> list[str]:
    """Name the effects with a hyperparameter that reaches the data through effects alone.

    Until they are marginalised, the likelihood cannot identify that hyperparameter.
    """
    whole, example = reading.whole, example_values(reading.whole)
    effects = {v: effect for v, effect in random_effects(whole).items() if v in reading.free}
    non_centred = tuple(
        v for v, effect in effects.items() if effect.scales and effect.centred_form(example)
    )
    factors = fixed_scales(whole, non_centred).factors
    direct = sources(reading, [factors[v.name].logp for v in reading.observed])
    indirect = set(reading.parameters).difference(direct)
    return [
        v.name
        for v, effect in effects.items()
        if indirect.intersection(effect.parents + (effect.scales if v in non_centred else []))
    ]
