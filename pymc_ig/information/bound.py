"""A lower bound on the error of estimators, per element."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from pymc_ig.core.calls import building
from pymc_ig.core.display import Parts, Shown
from pymc_ig.core.layout import to_frame


@dataclass(frozen=True, repr=False, eq=False)
class Bound(Shown):
    """A lower bound on each element's variance.

    Attributes
    ----------
    variance
        The bounds, with the model's names, dims and coords; `inf` where none is finite.
    mcse
        Their Monte Carlo standard errors; 0 where nothing was simulated.
    notes
        What is approximate, and why a bound is infinite.
    """

    title: str
    variance: xr.Dataset
    mcse: xr.Dataset
    notes: tuple[str, ...] = ()

    @building()
    def summary(self) -> pd.DataFrame:
        """Return a row per element: `variance`, its `mcse`, and its square root `sd`."""
        table = to_frame(variance=self.variance, mcse=self.mcse)
        table = table[table["variance"].notna()]  # elements that `marginal` dropped
        return table.assign(sd=np.sqrt(table["variance"]))

    def _parts(self) -> Parts:
        return self.title, self.summary(), self.notes
