"""Place a directed graph in layers, with few crossings (Sugiyama, Tagawa and Toda 1981)."""

from collections.abc import Sequence
from graphlib import TopologicalSorter
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression

_SWEEPS = 6  # of reordering the layers; more seldom remove a crossing


class Placed(NamedTuple):
    """Each node's layer and its place along it. An edge's path has a node in every layer.

    The nodes past the given ones are such bends.
    """

    layer: np.ndarray
    place: np.ndarray
    paths: list[list[int]]


def place(sizes: Sequence[float], edges: Sequence[tuple[int, int]], bend: float) -> Placed:
    """Lay out nodes that take up `sizes` along their layer. A bend takes up `bend`."""
    layers, paths = _layers(len(sizes), edges), []
    for tail, head in edges:
        between = range(layers[tail] + 1, layers[head])
        paths.append([tail, *range(len(layers), len(layers) + len(between)), head])
        layers += between
    layer = np.array(layers)
    size = np.r_[sizes, np.full(len(layer) - len(sizes), bend)]
    links = np.array([pair for path in paths for pair in pairwise(path)], int).reshape(-1, 2)
    at, depth = 1e-6 * np.arange(len(layer)), layer.max() + 1

    def settle(level: int, own: np.ndarray, other: np.ndarray) -> None:
        """Move a layer as near to the mean of its neighbours as its nodes' sizes allow."""
        count = np.bincount(own, minlength=len(at))
        wish = np.where(count, np.bincount(own, at[other], len(at)) / count.clip(1), at)
        nodes = np.flatnonzero(layer == level)
        nodes = nodes[np.lexsort((at[nodes], wish[nodes]))]
        packed = np.cumsum(size[nodes]) - size[nodes] / 2
        at[nodes] = packed + isotonic_regression(wish[nodes] - packed).x

    for sweep in range(_SWEEPS):
        for level in range(depth):
            settle(level, links[:, 1], links[:, 0])
        for level in reversed(range(depth)):
            last = sweep == _SWEEPS - 1
            settle(level, *(np.r_[links, links[:, ::-1]] if last else links).T)
    return Placed(layer, at - (at - size / 2).min(), paths)


def _layers(n: int, edges: Sequence[tuple[int, int]]) -> list[int]:
    """Put each node just before its first child, and one with none just after its parents."""
    parents: dict[int, list[int]] = {i: [] for i in range(n)}
    children: dict[int, list[int]] = {i: [] for i in range(n)}
    for tail, head in edges:
        parents[head].append(tail)
        children[tail].append(head)
    order, layer = list(TopologicalSorter(parents).static_order()), [0] * n
    for i in order:
        layer[i] = max((layer[j] + 1 for j in parents[i]), default=0)
    for i in reversed(order):
        layer[i] = min((layer[j] - 1 for j in children[i]), default=layer[i])
    return layer
