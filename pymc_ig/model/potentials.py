"""The role of each `pm.Potential`: part of the prior, or of the likelihood."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from pytensor.compile.ops import TypeCastingOp
from pytensor.graph.basic import Apply, Variable

from pymc_ig.core.errors import NotDefinedError, unknown_name
from pymc_ig.model.inputs.arguments import by_name
from pymc_ig.model.reading import Reading
from pymc_ig.model.structure.dag import sources

Roles = Mapping[str, Literal["prior", "likelihood"]]


class PriorTerm(TypeCastingOp):
    """Marks a term as the prior of the variables `names`. Unlike a view, it survives copying."""

    __props__ = ("names",)

    def __init__(self, names: tuple[str, ...]) -> None:
        self.names = names

    def make_node(self, x: Variable) -> Apply:
        return Apply(self, [x], [x.type()])

    def infer_shape(self, node: Apply, shapes: list) -> list:
        return shapes

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list:
        return cotangents


def marked_priors(reading: Reading) -> dict[str, tuple[str, ...]]:
    """Return the Potentials that say they are priors, and of which variables."""
    ops = {name: v.owner and v.owner.op for name, v in reading.potentials.items()}
    return {name: op.names for name, op in ops.items() if isinstance(op, PriorTerm)}


def known_roles(reading: Reading, roles: Roles | str | None) -> Roles:
    """Return the user's roles, checked, and those of the Potentials that say what they are."""
    marked: Roles = dict.fromkeys(marked_priors(reading), "prior")
    given = as_roles(roles, [name for name in reading.potentials if name not in marked])
    check_roles(reading, given)
    return {**marked, **given}


def as_roles(roles: Any, names: Iterable[str]) -> dict[str, Any]:
    """Return `potentials=` as a dict by name. A single role is that of all these Potentials."""
    if roles is None:
        return {}
    if isinstance(roles, Mapping):
        return by_name(roles, "potentials=")
    if isinstance(roles, str) and roles in ("prior", "likelihood"):
        return dict.fromkeys(names, roles)
    raise TypeError(
        "potentials= takes 'prior' or 'likelihood', for all Potentials or in a dict by name, as in "
        f"{{'penalty': 'prior'}}. Got {roles!r}."
    )


def potentials_with_role(reading: Reading, roles: Roles | None, role: str) -> list[str]:
    """Return the Potentials that have this role and depend on a parameter."""
    roles = known_roles(reading, roles)
    names = [n for n in reading.potentials if sources(reading, [reading.factors[n].logp])]
    unsaid = [name for name in names if name not in roles]
    if unsaid:
        raise NotDefinedError(
            f"The Potential {unsaid[0]!r} may be a prior or a likelihood, and the answer depends "
            f"on which. Pass potentials={{{unsaid[0]!r}: 'prior'}} or "
            f"potentials={{{unsaid[0]!r}: 'likelihood'}}."
        )
    return [name for name in names if roles[name] == role]


def check_roles(reading: Reading, roles: Roles) -> None:
    """Refuse an unknown Potential or role."""
    for name, role in roles.items():
        if name not in reading.potentials:
            raise unknown_name(name, reading.potentials, "potentials=")
        if role not in ("prior", "likelihood"):
            raise unknown_name(role, ["prior", "likelihood"], f"potentials={{{name!r}: ...}}")
