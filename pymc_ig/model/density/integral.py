"""The marginal likelihood as an integral over latents: its factors, and its normaliser."""

from dataclasses import dataclass

from pymc_ig.core.errors import NotDefinedError
from pymc_ig.model.distributions.registry import rules
from pymc_ig.model.distributions.transforms import has_custom_transform
from pymc_ig.model.potentials import Roles, known_roles, potentials_with_role
from pymc_ig.model.reading import Var
from pymc_ig.model.reduced import Reduced
from pymc_ig.model.structure.dag import sources, with_ancestors


@dataclass(frozen=True)
class LatentIntegral:
    """The factors `names`, integrated over `latents`, and divided by the integral `normaliser`.

    `as_written` lists the Potentials on the latents that the normaliser leaves out.
    """

    latents: tuple[Var, ...]
    names: tuple[str, ...]
    normaliser: "LatentIntegral | None" = None
    as_written: tuple[str, ...] = ()


def _touching(reading: Reduced, names: list[str], latents: list[Var]) -> list[str]:
    """Return those of the factors that depend on a latent."""
    return [name for name in names if sources(reading, [reading.factors[name].logp], latents)]


def without_constants(reading: Reduced) -> list[str]:
    """Name the observed variables from whose densities PyMC leaves constant terms out."""
    return [v.name for v in reading.observed if rules(v.rv).lacks_normaliser]


def posterior_integral(reading: Reduced) -> LatentIntegral:
    """Return the observed factors and all that touch a latent, as they are written."""
    latents = list(reading.latents)
    names = [v.name for v in (*latents, *reading.observed)]
    others = [*(v.name for v in reading.free), *reading.potentials]
    return LatentIntegral(reading.latents, (*names, *_touching(reading, others, latents)))


def likelihood_integral(reading: Reduced, roles: Roles | None) -> LatentIntegral:
    """Return the integral that is p(data | parameters)."""
    roles, latents = known_roles(reading, roles), list(reading.latents)
    on_latents = _touching(reading, list(reading.potentials), latents)
    counted = {*on_latents, *potentials_with_role(reading, roles, "likelihood")}
    names = [v.name for v in (*latents, *reading.observed)]
    names += [name for name in reading.potentials if name in counted]
    unsaid = [name for name in on_latents if name not in roles]
    priors = [name for name in on_latents if roles.get(name) == "prior"]
    for name in unsaid:
        above = _latent_ancestry(reading, [name])
        if sources(reading, [reading.factors[v.name].logp for v in above]):
            raise unsaid_role(name)
    unnormalised = [v for v in latents if rules(v.rv).lacks_normaliser or has_custom_transform(v)]
    reached = _latent_ancestry(reading, priors + [v.name for v in unnormalised])
    if not reached or any(rules(v.rv).is_flat for v in reached):
        return LatentIntegral(reading.latents, tuple(names), None, (*unsaid, *priors))
    normaliser = LatentIntegral(tuple(reached), (*(v.name for v in reached), *priors))
    return LatentIntegral(reading.latents, tuple(names), normaliser, tuple(unsaid))


def _latent_ancestry(reading: Reduced, names: list[str]) -> list[Var]:
    """Return the latents in these factors and their latent ancestors, in the model's order."""
    latents = list(reading.latents)
    used = sources(reading, [reading.factors[name].logp for name in names], latents)
    own = [v for v in latents if v in used or v.name in names]
    reached = with_ancestors(reading, own, latents)
    return [v for v in latents if v in reached]


def unsaid_role(name: str) -> NotDefinedError:
    """Return the refusal of a Potential on the latents whose role matters and is not given."""
    choices = " or ".join(f"potentials={{{name!r}: {role!r}}}" for role in ("prior", "likelihood"))
    return NotDefinedError(
        f"The Potential {name!r} may belong to the latents' prior or to the likelihood, and the "
        f"answer depends on which. Pass {choices}."
    )
