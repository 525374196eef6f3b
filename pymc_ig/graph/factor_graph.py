"""The factor graph of a model, and the questions that it answers."""

from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pymc_ig.core.calls import public
from pymc_ig.graph.blanket import Blanket
from pymc_ig.graph.build import network
from pymc_ig.graph.export import attributes, dot, files, svg
from pymc_ig.graph.names import Labels
from pymc_ig.graph.network import Network
from pymc_ig.graph.separation import Independence, Separation
from pymc_ig.model.cache import is_model, per_reading
from pymc_ig.model.reading import Reading
from pymc_ig.model.structure.directions import read_whole


class FactorGraph(svg.Drawable):
    """A bipartite graph of variables, or their elements, and the factors of the joint density.

    Made by `factor_graph` or `load_graph`. It describes the model as it stood at that time.
    """

    def __init__(self, graph: Network) -> None:
        self._graph, self._separation = graph, Separation(graph)

    @property
    def elements(self) -> bool:
        """Whether the nodes are elements and not whole variables."""
        return self._graph.elements

    @property
    def labels(self) -> list[str]:
        """The labels of the variable nodes: the columns of `incidence`."""
        return [label for label, _ in attributes.variable_nodes(self._graph)]

    @property
    def factors(self) -> list[str]:
        """The labels of the factors: the rows of `incidence`."""
        return [label for label, _ in attributes.factor_nodes(self._graph, self.labels)]

    @property
    def incidence(self) -> sparse.csr_array:
        """A sparse matrix (factor, node), true where the factor touches the node."""
        return self._graph.scopes.copy()

    @property
    def variables(self) -> pd.DataFrame:
        """A row for each random variable: distribution, shape, plates and observed flag."""
        variables = self._graph.variables
        rows = [(v.distribution, v.layout.shape, v.plates, v.observed) for v in variables]
        return pd.DataFrame(
            rows, [v.name for v in variables], ["distribution", "shape", "plates", "observed"]
        )

    def __repr__(self) -> str:
        (factors, nodes), edges = self._graph.scopes.shape, self._graph.scopes.nnz
        what = "elements" if self.elements else "variables"
        return f"Factor graph: {nodes:,} {what}, {factors:,} factors, {edges:,} edges"

    def is_tree(self) -> bool:
        """Say whether the graph is connected and has no loop. Observed nodes count."""
        return self._separation.count_components_and_loops() == (1, 0)

    def is_forest(self) -> bool:
        """Say whether the graph has no loop."""
        return self._separation.count_components_and_loops()[1] == 0

    def markov_blanket(self, target: Labels) -> Blanket:
        """Return the blanket of a node or a set of nodes, in time proportional to its edges."""
        return Blanket(self._graph, target)

    def d_separated(self, a: Labels, b: Labels, given: Labels = ()) -> bool:
        """Say whether this graph implies that `a` and `b` are independent; see `d_separated`."""
        return self._separation.separated(a, b, given)

    def independences(self, among: Labels = None) -> list[Independence]:
        """List the pairs of nodes that can be separated; see `independences`."""
        return self._separation.independences(among)

    def to_networkx(self) -> Any:
        """Return the bipartite `networkx.Graph`. A node's `kind` is "variable" or "factor"."""
        return attributes.to_networkx(self._graph)

    def dag(self) -> Any:
        """Return a `networkx.DiGraph` from parents to children. Undirected ties are left out."""
        return attributes.on_variables(self._graph, self._graph.parents(), directed=True)

    def moral_graph(self) -> Any:
        """Return a `networkx.Graph` that joins the nodes which share a factor."""
        return attributes.on_variables(self._graph, self._graph.moral(), directed=False)

    def _picture(self, highlight: Labels, max_size: int) -> dot.Picture:
        graph, marked = self._graph, None
        if highlight is not None:
            blanket = highlight if isinstance(highlight, Blanket) else Blanket(graph, highlight)
            marked = blanket.highlights(graph)
        return dot.picture(graph, np.arange(len(graph.heads)), marked, max_size)

    def to_graphviz(self, highlight: Labels = None, max_size: int = dot.MAX_SIZE) -> Any:
        """Draw round variables, square factors, shaded observations and plates.

        Parameters
        ----------
        highlight
            A `Blanket`, or the target of one, to outline in colour.
        max_size
            The most nodes, factors and edges, counted together, to draw.

        Returns
        -------
        graphviz.Digraph
        """
        return dot.to_graphviz(self._picture(highlight, max_size))

    def to_svg(self, highlight: Labels = None, max_size: int = dot.MAX_SIZE) -> str:
        """Return the drawing of `to_graphviz` as SVG text. It needs no other library or program."""
        return svg.to_svg(self._picture(highlight, max_size))

    def save(
        self,
        path: str | PathLike[str],
        highlight: Labels = None,
        max_size: int = dot.MAX_SIZE,
    ) -> None:
        """Write the graph in the format that the suffix names. No other library is needed.

        Parameters
        ----------
        path
            Ends in `.json` (which `load_graph` reads) or `.graphml`; for a drawing, in `.svg`,
            `.dot`, `.gv`, `.mmd` or `.mermaid`.
        highlight, max_size
            For drawings, as in `to_graphviz`.
        """
        files.save(self._graph, path, lambda: self._picture(highlight, max_size))


@per_reading
def _graph(reading: Reading, elements: bool) -> FactorGraph:
    return FactorGraph(network(reading, elements))


@public("Factor graph")
def factor_graph(
    model: Any = None, elements: bool = False, *, progressbar: bool = True
) -> FactorGraph:
    """Return the factor graph of a model, on the user's scale.

    Deterministics are seen through, and Potentials are undirected factors. The graph may hold an
    edge that the density does not need, but lacks none that it does.

    Parameters
    ----------
    model
        A PyMC or Bambi model; by default the one on the context stack.
    elements
        Whether to give each element a node. Time series and summed Potentials then split into
        their local terms.
    progressbar
        Whether to show progress once the call has run for two seconds.
    """
    return _graph(read_whole(model), bool(elements))


def load_graph(path: str | PathLike[str]) -> FactorGraph:
    """Read a graph saved as JSON. It answers all but what needs densities or Deterministics."""
    return FactorGraph(files.load(path))


@public("Markov blanket")
def markov_blanket(
    label: Labels, model: Any = None, elements: bool = True, *, progressbar: bool = True
) -> Blanket:
    """Return what a variable, an element or a set of them depends on, given everything else.

    Parameters
    ----------
    label
        A name such as `"a"`, an element such as `"a[0]"`, a model's variable, or several.
    model
        A PyMC or Bambi model; by default the one on the context stack.
    elements
        Whether the members are elements. If False they are names of whole variables.
    progressbar
        Whether to show progress once the call has run for two seconds.
    """
    return factor_graph(model, elements).markov_blanket(label)


@public("Separation")
def d_separated(
    a: Labels, b: Labels, given: Labels = (), model: Any = None, *, progressbar: bool = True
) -> bool:
    """Say whether the model's graph implies that `a` and `b` are independent given `given`.

    True is a guarantee. False says only that the graph gives none.

    Parameters
    ----------
    a, b
        Variables or elements, one or several. A Deterministic stands for its inputs.
    given
        What is known. Observed variables are known only if named here. Potentials always apply.
    model
        A PyMC or Bambi model; by default the one on the context stack.
    progressbar
        Whether to show progress once the call has run for two seconds.
    """
    if is_model(given):
        raise TypeError("The third argument is given=, what is known. Pass the model as model=.")
    return factor_graph(model, elements=True).d_separated(a, b, given)


@public("Independences")
def independences(
    model: Any = None, elements: bool = False, among: Labels = None, *, progressbar: bool = True
) -> list[Independence]:
    """List the conditional independences that a model implies, one for each separable pair.

    Parameters
    ----------
    model
        A PyMC or Bambi model; by default the one on the context stack.
    elements
        Whether to pair elements and not whole variables.
    among
        The nodes to pair; by default all, up to 200. Any node may appear as given.
    progressbar
        Whether to show progress once the call has run for two seconds.

    Returns
    -------
    list of Independence
        Named tuples `(a, b, given)`. No node can be dropped from `given`.
    """
    return factor_graph(model, elements).independences(among)
