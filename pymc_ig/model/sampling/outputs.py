"""The groups of `pm.sample`'s result, from draws in the sampling coordinates."""

from typing import Any

import numpy as np
import xarray as xr
from pymc.backends.arviz import find_constants

from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.core.layout import Layout
from pymc_ig.core.memory import require_memory
from pymc_ig.engine.batches import Values, count, first, select
from pymc_ig.engine.kernels import Diverged
from pymc_ig.engine.program import Program, rows
from pymc_ig.engine.ragged import is_ragged
from pymc_ig.model.cache import per_reading, pymc_model
from pymc_ig.model.density.log_density import in_coordinates
from pymc_ig.model.reading import Reading
from pymc_ig.numerics.passes import passes


@per_reading
def _quantities(reading: Reading, names: tuple[str, ...]) -> Program:
    return Program(in_coordinates(reading, [reading.quantity(name) for name in names]))


def posterior_group(reading: Reading, names: tuple[str, ...], values: Values, n: int) -> xr.Dataset:
    """Return free variables and Deterministics as one chain."""
    program = _quantities(reading, names)
    examples = program(first(values))
    size = sum(x.size for x in examples)
    remedy = "Use fewer draws, or leave large Deterministics out of var_names."
    require_memory(8 * n * size, f"Storing {n:,} draws of {size:,} elements", remedy)
    arrays = [np.empty((1, n, *x.shape), x.dtype) for x in examples]
    for part in passes(n, program.width(values)):
        some = select(values, part)
        try:
            results = rows(program, some)
        except Diverged:
            raise _shapeless(names, program) from None
        for array, x in zip(arrays, results, strict=True):
            if x.shape[1] != array[0, 0].size:
                raise _shapeless(names, program)
            array[0, part] = x.reshape(count(some), *array.shape[2:])
    layouts = [reading.layout(name, x.shape) for name, x in zip(names, examples, strict=True)]
    return _dataset(layouts, arrays, chain=[0], draw=np.arange(n))


def _shapeless(names: tuple[str, ...], program: Program) -> NotDefinedError:
    changing = [repr(name) for name, v in zip(names, program.outputs, strict=True) if is_ragged(v)]
    return NotDefinedError(
        f"The shape of {listing(changing)} differs between draws, so it cannot be stored. "
        "Leave it out of var_names, or keep its shape with pt.where."
    )


def data_groups(model: Any, reading: Reading) -> dict[str, xr.Dataset]:
    """Return copies of the observed and the constant data, where there are any."""
    groups = {
        "observed_data": {v.name: v.data for v in reading.observed},
        "constant_data": find_constants(pymc_model(model)),
    }
    datasets = {}
    for group, data in groups.items():
        arrays = {name: np.array(x) for name, x in data.items() if not hasattr(x, "nnz")}
        if arrays:
            layouts = [reading.layout(name, x.shape) for name, x in arrays.items()]
            datasets[group] = _dataset(layouts, list(arrays.values()))
    return datasets


def _dataset(layouts: list[Layout], arrays: list[np.ndarray], **leading: Any) -> xr.Dataset:
    coords = leading | {dim: index for layout in layouts for dim, index in layout.coords.items()}
    variables = {v.name: ((*leading, *v.dims), x) for v, x in zip(layouts, arrays, strict=True)}
    return xr.Dataset(variables, {dim: (dim, index) for dim, index in coords.items()})
