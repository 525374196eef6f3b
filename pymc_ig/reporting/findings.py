"""The sentences at the top of a report, which sum up its results."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from pymc_ig.core.errors import listing
from pymc_ig.information.identifiability import Identifiability
from pymc_ig.multilevel.hierarchy import Hierarchy
from pymc_ig.reporting.chapter import Chapter, Missing
from pymc_ig.reporting.tables import number

_LITTLE = 0.1  # a data share below which the prior does the work
_MOST_LEVELS = 4  # that get a sentence; the table has the rest


class Finding(NamedTuple):
    """One conclusion, and the tone that colours it."""

    tone: str  # "good", "plain", "caution" or "alarm"
    text: str


def on_comparison(table: pd.DataFrame | Missing) -> Iterator[Finding]:
    """Say which model predicts best and which the evidence favours."""
    if isinstance(table, Missing):
        yield Finding("caution", f"The models are not compared. {table.reason}")
        return
    yield from _prediction(table[table["elpd"].notna()])
    yield from _evidence(table[table["log_evidence"].notna()])
    for column, what in [("elpd", "leave-one-out score"), ("log_evidence", "evidence")]:
        without = table.index[table[column].isna()]
        if len(without):
            yield Finding("caution", f"There is no {what} for {_quoted(without)}; see the notes.")


def _quoted(names: pd.Index) -> str:
    return listing(f"“{name}”" for name in names)


def _prediction(table: pd.DataFrame) -> Iterator[Finding]:
    if len(table) < 2:
        return
    best, rest = _quoted(table.index[:1]), table.iloc[1:]
    # A difference under 4 is too small for its error to be trusted (Sivula et al. 2020).
    behind = -rest["elpd_diff"] > np.maximum(2 * rest["dse"], 4)
    if behind.all():
        lead = number(-rest["elpd_diff"].iloc[0], rest["dse"].iloc[0])
        text = f"{best} predicts new observations best, {lead} nats ahead of the next."
        yield Finding("good", text)
    else:
        text = f"{best} scores best at predicting new observations, but the data cannot tell it "
        text += f"from {_quoted(rest.index[~behind])}."
        if behind.any():
            text += f" It predicts better than {_quoted(rest.index[behind])}."
        yield Finding("plain", text)
    shaky = table.index[table["diag_elpd"] != ""]
    if len(shaky):
        yield Finding("caution", f"That score is unreliable for {_quoted(shaky)}; see the notes.")


def _evidence(table: pd.DataFrame) -> Iterator[Finding]:
    if len(table) < 2:
        return
    top = table.sort_values("log_evidence", ascending=False, kind="stable")[:2]
    lead, error = -top["log_evidence"].diff().iloc[1], np.hypot(*top["log_evidence_mcse"])
    first, second = _quoted(top.index[:1]), _quoted(top.index[1:])
    factor = f"the log Bayes factor is {number(lead, error)}"
    if lead - 2 * error < 1:  # the grades are those of Kass and Raftery (1995)
        yield Finding("plain", f"The evidence hardly tells {first} from {second}: {factor}.")
        return
    grade = "very strongly " if lead > 5 else "strongly " if lead > 3 else ""
    text = f"The evidence {grade}favours {first} over the next, {second}: {factor}."
    yield Finding("plain", f"{text} It depends on the priors, far more than prediction does.")


def on_model(chapter: Chapter) -> Iterator[Finding]:
    """Say whether the draws can be trusted, what the data leave open, and what to rewrite."""
    if chapter.doubt:
        yield Finding("alarm", f"The draws are doubtful: {chapter.doubt}.")
    if isinstance(chapter.elements, Missing):
        yield Finding("caution", f"The draws could not be checked. {chapter.elements.reason}")
    else:
        yield from _verdicts(chapter.elements, bool(chapter.doubt))
        little = chapter.elements["data_share"] < _LITTLE
        if little.any():
            who = _who(chapter.elements, little)
            text = f"The data remove under {_LITTLE:.0%} of the prior variance of {who}."
            yield Finding("caution", text)
    yield _identifiability(chapter.identifiability)
    if not isinstance(chapter.hierarchy, Missing):
        yield from _levels(chapter.hierarchy)


def _identifiability(result: Identifiability | Missing) -> Finding:
    if isinstance(result, Missing):
        return Finding("caution", "Identifiability could not be checked; see below.")
    if result.identified:
        return Finding("good", "The data identify every parameter, near the posterior mean.")
    who = listing(result.unidentified, 4)
    return Finding("caution", f"Only the priors settle {who}: {result.findings[0]}.")


def _who(elements: pd.DataFrame, chosen: pd.Series) -> str:
    """Name the chosen elements, by variable where there are many."""
    sizes, names = elements["variable"].value_counts(), []
    for name, part in elements[chosen].groupby("variable", sort=False):
        if len(part) == sizes[name]:
            names.append(name)
        elif len(part) > 2:
            names.append(f"{len(part):,} of the {sizes[name]:,} elements of {name}")
        else:
            names.extend(part.index)
    return listing(map(str, names), 5)


def _verdicts(elements: pd.DataFrame, doubtful: bool) -> Iterator[Finding]:
    words = {
        "too_narrow": ("alarm", "These draws are not the posterior: they are too narrow in {}."),
        "mismatch": ("alarm", "These draws are not the posterior: they fail its tests in {}."),
        "non_gaussian": ("caution", "The posterior of {} is far from Gaussian."),
        "unchecked": ("plain", "The bound does not apply to {}."),
    }
    verdicts = elements["verdict"]
    for verdict, (tone, text) in words.items():
        if (verdicts == verdict).any():
            yield Finding(tone, text.format(_who(elements, verdicts == verdict)))
    checked = verdicts[verdicts != "unchecked"]
    if not doubtful and len(checked) and checked.isin(["ok", "non_gaussian"]).all():
        rest = " of the rest" if len(checked) < len(verdicts) else ""
        yield Finding("good", f"No fault was found in the draws{rest}.")


def _levels(hierarchy: Hierarchy) -> Iterator[Finding]:
    for name, level in hierarchy.levels[:_MOST_LEVELS].iterrows():
        size = (hierarchy.groups["level"] == name).sum()
        they = "They" if size == level["groups"] else f"Their {size:,} effects"
        yield Finding(
            "plain",
            f"The {level['groups']:,} groups of {name} get {level['data_share']:.0%} of their "
            "precision from their own data, on average, and the rest from the level above. "
            f"{they} count as {level['effective_parameters']:,.1f} parameters.",
        )
        if level["suits"] not in (level["form"], "either"):
            yield Finding("caution", level["advice"])
