"""Names, dims and coords of a variable, and the labels of its elements."""

import reprlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_ig.core.errors import listing


@dataclass(frozen=True, eq=False)
class Layout:
    """A variable's name, dims and coords, which label the entries of its flattened array.

    `kept` lists the elements that the flat array has, if not all: a simplex omits its last.
    """

    name: str
    coords: Mapping[str, pd.Index]
    kept: np.ndarray | None = field(default=None)

    @classmethod
    def of(
        cls,
        name: str,
        shape: Sequence[int],
        dims: Sequence[str | None] = (),
        coords: Mapping[str, Any] | None = None,
    ) -> "Layout":
        """Fill in dims and coords that the model does not give, as ArviZ does."""
        axes: dict[str, pd.Index] = {}
        for i, length in enumerate(shape):
            dim = dims[i] if i < len(dims) and dims[i] not in axes else None
            values = (coords or {}).get(dim or "")
            if values is None:
                values = range(length)
            elif len(values) != length:  # PyMC allows it, and the axis is then not that dim
                dim, values = None, range(length)
            axes[dim or f"{name}_dim_{i}"] = pd.Index(values, tupleize_cols=False)
        return cls(name, axes)

    @property
    def dims(self) -> tuple[str, ...]:
        return tuple(self.coords)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.coords.values()))

    @property
    def size(self) -> int:
        return int(np.prod(self.shape)) if self.kept is None else len(self.kept)

    @cached_property
    def labels(self) -> list[str]:
        """The elements as `az.summary` labels them."""
        if not self.coords:
            return [self.name]
        axes = [list(map(str, index.to_numpy())) for index in self.coords.values()]
        labels = [f"{self.name}[{', '.join(parts)}]" for parts in product(*axes)]
        return labels if self.kept is None else [labels[i] for i in self.kept]


def listed(given: Any, where: str = "this argument") -> list[str]:
    """Return an argument that is None, a name, a model's variable, or several, as names."""
    if given is None:
        return []
    if isinstance(given, str):
        return [given]
    if hasattr(given, "owner"):
        if given.name is None:
            raise TypeError("An indexed variable has no name. Give its label, such as 'a[0]'.")
        return [given.name]
    if isinstance(given, Iterable) and not isinstance(given, bytes | Mapping):
        return [name for part in given for name in listed(part, where)]
    raise TypeError(
        f"Expected a label such as 'a' or 'a[0]', or several, for {where}. Got "
        f"{reprlib.repr(given)}: is an argument in the place of another?"
    )


def blocks(layouts: Sequence[Layout]) -> dict[str, slice]:
    """Return where each variable lies when their elements are joined."""
    starts = np.cumsum([0, *(layout.size for layout in layouts)]).tolist()
    return {layout.name: slice(*starts[i : i + 2]) for i, layout in enumerate(layouts)}


def labels(layouts: Sequence[Layout]) -> list[str]:
    """Return the labels of the joined elements."""
    return [label for layout in layouts for label in layout.labels]


def worst_elements(layouts: Sequence[Layout], sizes: np.ndarray, limit: float) -> str:
    """Name, for a message, the elements whose sizes exceed a limit: the largest first."""
    names, order = labels(layouts), np.argsort(-sizes)
    return listing((names[i] for i in order[: max(1, (sizes > limit).sum())]), most=4)


def to_dataset(layouts: Sequence[Layout], flat: np.ndarray, **leading: Sequence[Any]) -> xr.Dataset:
    """Split the last axis of `flat` into variables. Keywords name the axes before it."""
    coords = {dim: index for layout in layouts for dim, index in layout.coords.items()}
    variables = {
        v.name: ((*leading, *v.dims), flat[..., block].reshape(flat.shape[:-1] + v.shape))
        for v, block in zip(layouts, blocks(layouts).values(), strict=True)
    }
    return xr.Dataset(variables, {d: (d, index) for d, index in (leading | coords).items()})


def to_frame(**columns: xr.Dataset) -> pd.DataFrame:
    """Return a row per element from Datasets with the same variables."""
    template = next(iter(columns.values()))
    layouts = [
        Layout(str(name), {str(dim): array.get_index(dim) for dim in array.dims})
        for name, array in template.items()
    ]
    return pd.DataFrame(
        {
            key: np.concatenate([data[v.name].to_numpy().ravel() for v in layouts] or [np.zeros(0)])
            for key, data in columns.items()
        },
        index=labels(layouts),
    )
