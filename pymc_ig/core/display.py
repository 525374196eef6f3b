"""How results print in a terminal and in a notebook."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from html import escape

import pandas as pd

from pymc_ig.core.calls import building
from pymc_ig.core.pickling import Picklable

Parts = tuple[str, pd.DataFrame | None, Sequence[str]]
_FORMAT = {"max_rows": 30, "float_format": "{:.4g}".format}


class Shown(Picklable, ABC):
    """A result that prints as a heading, a table and notes."""

    @abstractmethod
    def _parts(self) -> Parts: ...

    @building()
    def __repr__(self) -> str:
        heading, table, notes = self._parts()
        body = [] if table is None else [table.to_string(**_FORMAT)]
        return "\n".join([heading, *body, *notes])

    @building()
    def _repr_html_(self) -> str:
        heading, table, notes = self._parts()
        body = "" if table is None else table.to_html(**_FORMAT)
        body += "".join(f"<p>{escape(note)}</p>" for note in notes)
        # The classes keep MathJax away from names that hold dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore"><b>{escape(heading)}</b>{body}</div>'
