"""The report's figures are the library's, its words follow them, and names stay text."""

import html
import os
import re
import runpy
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from arviz_base import from_dict
from scipy import special, stats

import pymc_ig as ig
from tests import datasets
from tests.test_docs import ROOT

QUIET = {"random_seed": 0, "progressbar": False}
RNG = np.random.default_rng(0)
X = RNG.normal(size=60)
Y = 1 + 2 * X + RNG.normal(size=60)
CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")


class Page(HTMLParser):
    """A page's tags, and its text by section, with a line for each row or item."""

    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.sections, self.at = [], set(), {"": ""}, ""
        self.feed(source)
        self.text = "".join(self.sections.values())

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attrs}
        if tag == "section":
            self.at = dict(attrs)["id"]
            self.sections[self.at] = ""
        self.sections[self.at] += "|" if tag in ("td", "th") else ""

    def handle_data(self, data):
        self.sections[self.at] += data

    def row(self, section, label):
        line = re.search(rf"^\|{re.escape(label)}\|(.*)$", self.sections[section], re.MULTILINE)
        return [cell.replace("−", "-").replace(",", "") for cell in line[1].split("|")]


def written(models, tmp_path, **kwargs):
    return Page(ig.report(models, tmp_path / "r.html", **QUIET | kwargs).read_text("utf-8"))


def line(slope=True, y=Y):
    with pm.Model() as model:
        pm.Normal(
            "y", pm.Normal("a", 0, 3) + (pm.Normal("b", 0, 3) * X if slope else 0), observed=y
        )
    return model


def test_figures_are_the_closed_forms_and_findings_come_first(tmp_path):
    page = written({"flat": line(False), "sloped": line()}, tmp_path)
    assert list(page.sections)[1:] == ["findings", "comparison", "model-1", "model-2"]
    assert "“sloped” predicts new observations best" in page.sections["findings"]
    assert "very strongly favours “sloped”" in page.sections["findings"]
    design = np.c_[np.ones(60), X]
    evidence = [
        stats.multivariate_normal(cov=9 * d @ d.T + np.eye(60)).logpdf(Y)
        for d in (design, design[:, :1])
    ]
    shown = [float(cell.split()[0]) for cell in page.row("comparison", "Log evidence")]
    np.testing.assert_allclose(shown, evidence, atol=0.02)
    variance = np.linalg.inv(design.T @ design + np.eye(2) / 9)[1, 1]
    _, mse, bound, *_, verdict = page.row("model-2", "b")
    assert float(bound) == pytest.approx(variance, rel=0.005)
    assert float(mse) == pytest.approx(variance, rel=0.1)
    assert verdict == "ok"


@pytest.mark.slow
def test_models_that_tie_are_not_ranked(tmp_path):
    findings = written({"one": line(), "two": line()}, tmp_path).sections["findings"]
    assert "the data cannot tell it from" in findings
    assert "The evidence hardly tells" in findings


def test_narrow_draws_and_a_confounded_pair_are_named(tmp_path):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a") + pm.Normal("b"), observed=Y)
    centre = Y.sum() / 121
    idata = from_dict({"posterior": {k: RNG.normal(centre, 61**-0.5, (1, 2000)) for k in "ab"}})
    before = idata.copy(deep=True)
    findings = written((model, idata), tmp_path).sections["findings"]
    assert "too narrow in a and b" in findings
    assert "only a + b is determined" in findings
    assert "No fault" not in findings
    xr.testing.assert_identical(idata, before)


def test_a_hierarchy_is_identified_and_its_pooling_is_given(tmp_path):
    with pm.Model():
        a = pm.Normal("a", pm.Normal("mu", 0, 10), 0.5, shape=20)
        pm.Normal("y", a, 1, observed=Y.reshape(3, 20))
        page = written(None, tmp_path)
    assert "The data identify every parameter" in page.sections["findings"]
    assert f"get {3 / (3 + 4):.0%} of their precision from their own data" in page.text


@pytest.mark.slow
def test_a_missing_part_gives_its_reason_and_leaves_the_rest(tmp_path):
    with pm.Model() as model:
        pm.Potential("pull", -(pm.Normal("a") ** 2))
        pm.Normal("y", model["a"], observed=Y)
    page = written({"with": model, "other data": line(y=Y + 1)}, tmp_path)
    assert "The models are not compared" in page.sections["findings"]
    assert "'pull' may be a prior or a likelihood" in page.sections["model-1"]
    assert page.row("model-1", "a")[-1] == "ok"
    assert "Not available" not in written(model, tmp_path, potentials={"pull": "prior"}).text


@pytest.mark.slow
def test_same_seed_same_file_and_no_other_library(tmp_path, monkeypatch):
    first = ig.report(line(), tmp_path / "1.html", **QUIET).read_bytes()
    monkeypatch.setenv("PATH", "")
    for name in ("graphviz", "networkx", "matplotlib"):
        monkeypatch.setitem(sys.modules, name, None)
    assert ig.report(line(), tmp_path / "2.html", **QUIET).read_bytes() == first
    page = Page(first.decode())
    assert page.tags.count("svg") == 2
    assert page.attributes.isdisjoint({"src", "xlink:href"})
    assert {"link", "script", "img"}.isdisjoint(page.tags)


@pytest.mark.slow
def test_ten_thousand_parameters_stay_small(tmp_path):
    rng = np.random.default_rng(1)
    group = np.repeat(np.arange(10_000), rng.integers(1, 6, 10_000))
    with pm.Model() as model:
        a = pm.Normal("a", pm.Normal("mu"), 1, shape=10_000)
        pm.Normal("y", a[group], observed=rng.normal(rng.normal(size=10_000)[group]))
    page = written((model, ig.fit(model, draws=200, **QUIET)), tmp_path)
    assert (tmp_path / "r.html").stat().st_size < 60_000
    assert page.tags.count("tr") < 60
    assert page.row("model-1", "a")[0] == "10000"


@pytest.mark.slow
def test_the_example_on_the_minnesota_survey(tmp_path):
    """Gelman and Hill's conclusion; the pooled model's evidence is a one-dimensional integral."""
    county, floor, y = datasets.radon()
    survey = pd.DataFrame({"county": county, "floor": floor, "log_radon": y})
    runpy.run_path(str(ROOT / "examples/radon.py"))["main"](tmp_path, survey, "Radon")
    page = Page((tmp_path / "radon.html").read_text("utf-8"))
    assert "“partially pooled” predicts new observations best" in page.sections["findings"]
    u, d, _ = np.linalg.svd(np.c_[np.ones(len(y)), survey["floor"]])
    sigma = np.linspace(0.65, 0.95, 301)
    sd = np.sqrt(sigma[:, None] ** 2 + np.r_[4 * d**2, np.zeros(len(y) - 2)])
    terms = stats.norm(0, sd).logpdf(y @ u).sum(axis=1) + stats.halfnorm.logpdf(sigma)
    shown = dict(
        zip(page.row("comparison", ""), page.row("comparison", "Log evidence"), strict=True)
    )
    expected = special.logsumexp(terms) + np.log(0.001)
    assert float(shown["pooled"].split()[0]) == pytest.approx(expected, abs=0.02)


def test_a_bad_path_is_refused_before_the_work(tmp_path):
    with pytest.raises(ValueError, match="folder that exists"):
        ig.report("no model", tmp_path / "absent" / "r.html")


@pytest.mark.slow
@pytest.mark.skipif(not CHROMIUM and "CI" not in os.environ, reason="needs Chromium")
def test_names_are_text_in_a_browser(tmp_path):
    label, name = '<img src=x onerror="document.title=1">', "</title><b>{{ 1 + 1 }}"
    with pm.Model(coords={"<i>": [label, "&amp;", "</svg>"]}) as model:
        effect = pm.Normal("<script>", pm.Normal("<!--"), 1, dims="<i>")
        pm.Normal("y", effect, observed=Y.reshape(20, 3))
    path = ig.report({name: model, "plain": model}, tmp_path / "r.html", title="<u>", **QUIET)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking "
    flags += "disable-component-update disable-sync dump-dom"
    flags += " no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    command = [CHROMIUM, *(f"--{flag}" for flag in flags.split())]
    command += [f"--user-data-dir={tmp_path / 'profile'}", path.as_uri()]
    dom = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
    page = Page(dom)
    assert {"script", "img", "u"}.isdisjoint(page.tags)
    assert "<title>&lt;u&gt;</title>" in dom
    assert re.search(r"<text[^>]*>&lt;script&gt;</text>", dom)
    assert f">{html.escape(name)}</a>" in dom
    for element in (label, "&amp;", "</svg>"):
        assert page.row("model-2", f"<script>[{element}]")[-1] == "ok"


@pytest.mark.slow
def test_a_bare_model_with_discrete_latents_gets_its_draws_and_every_part(tmp_path):
    with pm.Model() as model:
        present = pm.Bernoulli("z", pm.Beta("psi", 2, 2), shape=30)
        pm.Binomial("y", 4, present * pm.Beta("p", 2, 2), observed=np.arange(30) % 3)
    text = Page(ig.report(model, tmp_path / "r.html", draws=300, **QUIET).read_text("utf-8")).text
    assert "300 draws from an approximation" in text
    assert "The data identify every parameter" in text
    with pytest.raises(ValueError, match="draws= must be"):
        ig.report(model, tmp_path / "r.html", draws=3, **QUIET)
