"""The Markov blanket of some nodes: all that shares a factor with them."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np

from pymc_ig.core.calls import building
from pymc_ig.core.errors import NotDefinedError
from pymc_ig.core.layout import Layout
from pymc_ig.core.matching import aligned
from pymc_ig.graph.build import network
from pymc_ig.graph.export import dot, files, svg
from pymc_ig.graph.names import Labels
from pymc_ig.graph.network import Network
from pymc_ig.model.distributions.ranges import element_ranges
from pymc_ig.model.inputs.arguments import by_name
from pymc_ig.model.structure.directions import UNDIRECTED
from pymc_ig.model.structure.terms import TermSums, conditionals, local_terms


class Blanket(svg.Drawable):
    """What a target depends on, given everything else. Observed nodes are included.

    Attributes
    ----------
    target, members : set of str
        The labels asked about, and all of their blanket, which never includes them.
    parents, children, coparents, neighbours : set of str
        The members by role; one may have several. Neighbours are joined without direction: by a
        Potential, a constraint or a joint density.
    """

    def __init__(self, graph: Network, target: Labels) -> None:
        self._graph, self._target = graph, graph.find(target, "the target")
        if not len(self._target):
            raise ValueError("The target is empty. Name at least one variable or element.")
        self._factors = np.unique(graph.touching[self._target].indices)
        factor, node, is_head = graph.edges(self._factors)
        inside, place = _among(node, self._target), np.searchsorted(self._factors, factor)
        own, feeds = (
            np.bincount(place, inside & side, len(self._factors))[place] > 0
            for side in (is_head, ~is_head)
        )
        directed = graph.heads[factor] != UNDIRECTED
        roles = {
            "parents": own & ~is_head,
            "children": feeds & is_head,
            "coparents": feeds & directed & ~own & ~is_head,
            "neighbours": ~directed | (own & is_head),
            "members": ~inside,
        }
        self._nodes = {role: np.unique(node[has & ~inside]) for role, has in roles.items()}

    def _labels(self, role: str) -> set[str]:
        return set(self._graph.labels(self._nodes[role]))

    @property
    def target(self) -> set[str]:
        return set(self._graph.labels(self._target))

    @cached_property
    def members(self) -> set[str]:
        return self._labels("members")

    @cached_property
    def parents(self) -> set[str]:
        return self._labels("parents")

    @cached_property
    def children(self) -> set[str]:
        return self._labels("children")

    @cached_property
    def coparents(self) -> set[str]:
        return self._labels("coparents")

    @cached_property
    def neighbours(self) -> set[str]:
        return self._labels("neighbours")

    @property
    def variables(self) -> set[str]:
        """The names of the variables to which the members belong."""
        owners = np.unique(self._graph.owners(self._nodes["members"]))
        return {self._graph.variables[i].name for i in owners}

    def __len__(self) -> int:
        return len(self._nodes["members"])

    def __iter__(self) -> Iterator[str]:
        return iter(self._graph.labels(self._nodes["members"]))

    def __contains__(self, label: object) -> bool:
        return label in self.members

    def __repr__(self) -> str:
        roles = [(role, nodes) for role, nodes in self._nodes.items() if role != "members"]
        lines = [f"  {role}: {self._graph.mention(nodes)}" for role, nodes in roles if len(nodes)]
        heading = f"Markov blanket of {self._graph.mention(self._target)}: {len(self):,} members"
        return "\n".join([heading, *lines])

    def highlights(self, graph: Network) -> tuple[np.ndarray, np.ndarray]:
        """Return the target and the members as nodes of a graph of the same model."""
        mine = self._graph
        if graph.elements and not mine.elements:
            return Blanket(graph, self.target).highlights(graph)
        sides = (self._target, self._nodes["members"])
        if mine.elements and not graph.elements:
            names = [[mine.variables[i].name for i in np.unique(mine.owners(x))] for x in sides]
        else:
            names = [mine.labels(x) for x in sides]
        return graph.find(names[0], "highlight="), graph.find(names[1], "highlight=")

    def _picture(self, max_size: int) -> dot.Picture:
        marked = self._target, self._nodes["members"]
        return dot.picture(self._graph, self._factors, marked, max_size)

    def to_graphviz(self, max_size: int = dot.MAX_SIZE) -> Any:
        """Draw the target's factors and their nodes alone, as a `graphviz.Digraph`."""
        return dot.to_graphviz(self._picture(max_size))

    def to_svg(self, max_size: int = dot.MAX_SIZE) -> str:
        """Return that drawing as SVG text. It needs no other library or program."""
        return svg.to_svg(self._picture(max_size))

    def save(self, path: str | PathLike[str], max_size: int = dot.MAX_SIZE) -> None:
        """Write that drawing as `.svg`, DOT (`.dot`, `.gv`) or Mermaid (`.mmd`, `.mermaid`)."""
        files.save_picture(path, lambda: self._picture(max_size))

    @cached_property
    @building()
    def _density(self) -> tuple[Network, np.ndarray, TermSums]:
        """The graph of elements, those of the target's own terms, and the sum of those terms."""
        reading = self._graph.reading
        if reading is None:
            raise NotDefinedError("A loaded graph holds no densities. Use ig.markov_blanket.")
        graph = network(reading, elements=True)
        blanket = self if self._graph.elements else Blanket(graph, self.target)
        target, local = blanket._target, local_terms(reading)
        needed = np.union1d(target, blanket._nodes["members"])
        return graph, needed, conditionals(local, target, np.zeros_like(target), moving=needed)

    def logp(self, values: Mapping[str, Any]) -> float | np.ndarray:
        """Return the target's log density given its blanket, up to a constant in the target.

        Parameters
        ----------
        values
            Values on the user's scale, by variable name or element label, for the target and its
            members. Observed members default to the data; other entries are not used. A leading
            axis on any value, such as a grid for the target, gives an array of results.
        """
        graph, needed, sums = self._density
        columns = _read_values(graph, needed, by_name(values, "values"))
        batch = {len(x) for _, x in columns if x.ndim == 2}
        if len(batch) > 1:
            raise ValueError(f"The values have leading axes of different lengths: {sorted(batch)}.")
        owners = graph.owners(needed)
        observed = np.array([v.observed for v in graph.variables])[owners]
        start = np.where(observed, sums.read(sums.local.example), np.nan)
        table = np.tile(start, (max(batch, default=1), 1))
        for at, x in columns:
            table[:, at] = x
        missing = needed[np.isnan(table).any(axis=0) & ~observed]
        if len(missing):
            raise ValueError(f"The density also needs values for {graph.mention(missing)}.")
        assert graph.reading is not None
        whole, low, high = element_ranges(graph.reading, graph.starts, needed)
        wrong = needed[(~np.isfinite(table) | (whole & (table % 1 != 0))).any(axis=0)]
        if len(wrong):
            raise ValueError(f"Give finite values, whole if discrete, for {graph.mention(wrong)}.")
        inside = np.clip(table, low, high)
        logp = np.where((table == inside).all(1), sums(sums.local.example, inside)[:, 0], -np.inf)
        return logp if batch else float(logp[0])


def _among(nodes: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    return ordered[np.searchsorted(ordered, nodes).clip(max=len(ordered) - 1)] == nodes


def _read_values(
    graph: Network, needed: np.ndarray, values: Mapping[str, Any]
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return places in `needed` and their values, whole variables before single elements."""
    columns = []
    for label in sorted(values, key=lambda label: label not in graph.numbers):
        nodes, is_node = graph.lookup(label, "the values")
        if not is_node:
            continue
        is_whole = label in graph.numbers
        layout = graph.variables[graph.numbers[label]].layout if is_whole else Layout(label, {})
        shape, value = layout.shape, values[label]
        if shape:
            value = aligned(layout, value, f"The value of {label!r}", leading=True)
        x = np.asarray(value, float)
        if x.ndim and shape not in (x.shape, x.shape[1:]):
            raise ValueError(f"The value of {label!r} has shape {x.shape}. Give shape {shape}.")
        batch = x.shape[: max(x.ndim - len(shape), 0)]
        used = _among(nodes, needed)
        flat = np.broadcast_to(x, batch + shape).reshape(*batch, len(nodes))
        columns.append((np.searchsorted(needed, nodes[used]), flat[..., used]))
    return columns
