"""The variables and factors that differ between two models, in words."""

from collections.abc import Callable, Iterator, Mapping

import pandas as pd

from pymc_ig.core.errors import listing
from pymc_ig.core.layout import Layout
from pymc_ig.model.reading import Reading
from pymc_ig.model.structure import outline
from pymc_ig.model.structure.outline import Entry, Formula


def changes(a: Reading, b: Reading) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the tables of variables and of factors."""
    first, second = outline.variables(a), outline.variables(b)

    def factor(name: str, x: Formula, y: Formula) -> Iterator[str]:
        if name in first and name in second:
            yield from _formula(x, y, _is_resized(first[name], second[name]))
            yield from _contents(first[name], second[name])
        else:
            yield from _formula(x, y)

    def variable(_: str, x: Entry, y: Entry) -> Iterator[str]:
        if x.kind != y.kind:
            yield f"{x.kind} → {y.kind}"
        elif x.transform != y.transform:
            yield f"transform {x.transform} → {y.transform}"
        if x.formula and y.formula:
            yield from _formula(x.formula, y.formula)
        yield from _contents(x, y)

    return (
        _table(first, second, variable, _entry),
        _table(outline.factors(a), outline.factors(b), factor, _factor),
    )


def _table[T](
    a: Mapping[str, T],
    b: Mapping[str, T],
    differences: Callable[[str, T, T], Iterator[str]],
    describe: Callable[[T], str],
) -> pd.DataFrame:
    rows = {name: ("added", describe(b[name])) for name in b if name not in a}
    rows |= {name: ("removed", describe(a[name])) for name in a if name not in b}
    for name in a:
        words = "; ".join(differences(name, a[name], b[name])) if name in b else ""
        if words:
            rows[name] = "changed", words
    return pd.DataFrame(list(rows.values()), list(rows), ["change", "detail"])


def _entry(x: Entry) -> str:
    return x.kind + (f", shape {x.layout.shape}" if x.layout and x.layout.shape else "")


def _factor(x: Formula) -> str:
    return f"{x.written} given {listing(sorted(x.parents))}" if x.parents else x.written


def _is_resized(x: Entry, y: Entry) -> bool:
    return bool(x.layout and y.layout and x.layout.shape != y.layout.shape)


def _formula(x: Formula, y: Formula, resized: bool = False) -> Iterator[str]:
    if x.distribution != y.distribution:
        yield f"distribution {x.distribution} → {y.distribution}"
    for word, names in (("added", y.parents - x.parents), ("removed", x.parents - y.parents)):
        if names:
            yield f"parents {word}: {listing(sorted(names))}"
    if (x.distribution, x.parents) != (y.distribution, y.parents):
        return
    if x.structure != y.structure:
        yield "another formula"
    elif x.whole != y.whole and x.written != y.written:
        yield f"other constants: {x.written} → {y.written}"
    elif x.whole != y.whole and not resized:  # a shape is a constant too
        yield "other constants"


def _contents(x: Entry, y: Entry) -> Iterator[str]:
    if x.layout and y.layout:
        if x.layout.shape != y.layout.shape:
            yield f"shape {x.layout.shape} → {y.layout.shape}"
        if x.kind == y.kind == "free" or x.layout.shape == y.layout.shape:
            yield from _elements(x.layout, y.layout)
    if x.data and y.data and x.data != y.data:
        yield "other data"


def _elements(x: Layout, y: Layout) -> Iterator[str]:
    pairs = zip(x.coords.values(), y.coords.values(), strict=False)
    if (x.shape == y.shape and all(i.equals(j) for i, j in pairs)) or x.labels == y.labels:
        return
    before, after = set(x.labels), set(y.labels)
    if before == after:
        yield "elements in another order"
    for word, layout, others in (("added", y, before), ("removed", x, after)):
        names = [label for label in layout.labels if label not in others]
        if names:
            yield f"elements {word}: {listing(names, 4)}"
