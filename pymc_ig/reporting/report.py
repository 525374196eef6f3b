"""`report`: one self-contained HTML file on one model or several."""

from collections.abc import Mapping
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from pymc_ig.comparison.arguments import read_count, read_entries, read_roles
from pymc_ig.comparison.compare import compare
from pymc_ig.core.calls import public
from pymc_ig.core.progress import counted
from pymc_ig.core.writing import write_atomically
from pymc_ig.information.fisher import Seed
from pymc_ig.model.cache import current, read
from pymc_ig.reporting import findings, scatter, tables
from pymc_ig.reporting.chapter import Missing, attempt, examine


@public("Report")
def report(
    models: Any = None,
    path: str | PathLike[str] = "report.html",
    *,
    title: str = "What the data can tell",
    marginalize: Any = None,
    potentials: Mapping[str, Any] | None = None,
    draws: int | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    backend: str | None = None,
) -> Path:
    """Write the findings, the comparison and each model's diagnosis to one HTML file.

    A part that does not exist for a model is replaced by the reason. No DataTree is changed.

    Parameters
    ----------
    models
        `{name: (model, idata)}` as for `compare`, or one `(model, idata)`. A bare model is fitted
        with `fit`. By default the model on the context stack.
    path
        The file to write.
    title
        The report's heading.
    marginalize, potentials, draws
        As for `compare`.
    random_seed
        Seeds every fit and simulation.
    progressbar
        Whether to show progress once the call has run for two seconds.
    backend
        Compile with this PyTensor backend, such as "numba". By default nothing is compiled.

    Returns
    -------
    pathlib.Path
        The file that was written.
    """
    import jinja2

    path, rng = Path(path), np.random.default_rng(random_seed)
    if path.is_dir() or not path.parent.is_dir():
        raise ValueError(f"Cannot write {str(path)!r}. Name a file in a folder that exists.")
    if path.suffix.lower() not in ("", ".html", ".htm"):
        raise ValueError(
            f"The report is an HTML page, so name it {path.with_suffix('.html').name!r}, not "
            f"{path.name!r}. A browser can print it as a PDF."
        )
    named = read_entries(models if isinstance(models, Mapping) else {"model": current(models)})
    roles = read_roles(
        potentials, {name: read(model, backend) for name, (model, _) in named.items()}
    )
    common: dict[str, Any] = {"draws": read_count(draws), "random_seed": rng, "backend": backend}
    chapters = []
    for name, entry in counted("Models", named.items()):
        chapters.append(examine(name, *entry, roles[name], **common))
    fits = {name: (c.model, c.idata) for name, c in zip(named, chapters, strict=True)}
    common |= {"marginalize": marginalize, "potentials": potentials}
    comparison = attempt(compare, fits, **common)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pymc_ig.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["missing"] = lambda part: isinstance(part, Missing)
    page = environment.get_template("report.html").render(
        title=title,
        chapters=chapters,
        comparison=comparison,
        findings=findings,
        tables=tables,
        scatter=scatter,
        versions={name: version(name) for name in ("pymc-ig", "pymc", "arviz")},
    )
    write_atomically(path, page)
    return path
