"""The model's directed acyclic graph (DAG): the parents, children and ancestors of a variable.

An edge is a dependence of values in a log density. A use of a variable's shape alone is none.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from pytensor.graph.basic import Variable
from pytensor.graph.traversal import walk

from pymc_ig.engine.queries import value_inputs
from pymc_ig.model.cache import per_reading
from pymc_ig.model.reading import Reading, Var


def used_values(graphs: list[Variable]) -> set[Variable]:
    """Return the graphs and all that their values depend on."""
    return set(walk(graphs, lambda v: value_inputs(v.owner) if v.owner else ()))


def users[K](graphs: Mapping[K, Variable]) -> dict[Variable, list[K]]:
    """Return, for each input, the keys of the graphs whose values depend on it."""
    keys = defaultdict[Variable, list[K]](list)
    for key, graph in graphs.items():
        for v in used_values([graph]):
            if v.owner is None:
                keys[v].append(key)
    return dict(keys)


@per_reading
def _factor_users(reading: Reading) -> dict[Variable, list[str]]:
    return users({name: factor.logp for name, factor in reading.factors.items()})


def factors_using(reading: Reading, v: Var) -> list[str]:
    """Name the factors, other than its own, whose values depend on a variable."""
    return [name for name in _factor_users(reading).get(v.x, ()) if name != v.name]


def sources(reading: Reading, graphs: list[Variable], among: list[Var] | None = None) -> list[Var]:
    """Return the variables, by default the parameters, on whose values the graphs depend."""
    used = used_values(graphs)
    candidates = reading.parameters if among is None else among
    return [v for v in candidates if v.x in used]


def children(reading: Reading, v: Var) -> list[Var]:
    """Return the free variables whose distributions depend on `v`."""
    names = set(factors_using(reading, v))
    return [child for child in reading.free if child.name in names]


def with_ancestors(
    reading: Reading,
    variables: Iterable[Var],
    among: list[Var],
    *,
    blocked: Collection[Var] = (),
    through_transforms: bool = False,
) -> list[Var]:
    """Return the variables, then their ancestors `among` some, nearest first.

    No path goes on through a `blocked` variable. With `through_transforms`, whatever moves the
    bounds of a variable's transform is a parent too.
    """
    reached = list(variables)
    for v in reached:  # it grows on the way
        if v in blocked:
            continue
        graphs = [reading.factors[v.name].logp]
        if through_transforms:
            graphs.append(reading.transformed(v, "forward", v.x))
        reached += [parent for parent in sources(reading, graphs, among) if parent not in reached]
    return reached
