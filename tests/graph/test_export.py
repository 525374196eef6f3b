import json
import re
import shutil
import sys
from xml.etree import ElementTree

import networkx as nx
import numpy as np
import pymc as pm
import pytest

import pymc_ig as ig
from tests.graph.models import hierarchy, ising

NAMES = [
    'say "hi"',
    "a[0]",
    "sub::x",
    "<b>bold</b>",
    "größe σ",
    "back\\N\\",
    "&amp;",
    "p(a[0])",
    "end",
]
needs_dot = pytest.mark.skipif(shutil.which("dot") is None, reason="needs Graphviz")


@pytest.fixture(scope="module")
def awkward():
    with pm.Model(coords={'<i>"dim"': ["<x>", 'é "y"']}) as model:
        last = 0
        for name in NAMES:
            last = pm.Normal(name.replace("/", ""), last)
        pm.Normal("y", last, observed=[0.0, 1.0], dims='<i>"dim"')
        pm.Potential("<tie>", last * model["end"])
    return model


def test_networkx():
    graph = ig.factor_graph(hierarchy()).to_networkx()
    assert nx.is_bipartite(graph)
    assert {v: e["role"] for v, e in graph["p(a)"].items()} == {
        "mu": "parent",
        "tau": "parent",
        "a": "child",
    }
    assert graph.nodes["a"]["plates"] == ("county (3)",)
    described = {key: graph.nodes["y"][key] for key in ("distribution", "shape", "observed")}
    assert described == {"distribution": "Normal", "shape": (6,), "observed": True}
    assert ig.factor_graph(hierarchy()).variables.loc["tau", "distribution"] == "HalfNormal"
    graph = ig.factor_graph(ising(), elements=True).to_networkx()
    assert sum(kind == "Potential" for _, kind in graph.nodes(data="distribution")) == 12


@pytest.mark.parametrize("elements", [False, True])
def test_json_and_graphml_round_trips(awkward, elements, tmp_path):
    graph = ig.factor_graph(awkward, elements)
    expected = graph.to_networkx()
    assert len(expected) == sum(graph.incidence.shape)
    graph.save(tmp_path / "g.json")
    loaded = ig.load_graph(tmp_path / "g.json")
    assert nx.utils.graphs_equal(loaded.to_networkx(), expected)
    assert loaded.markov_blanket("end").members == graph.markov_blanket("end").members
    assert loaded.independences() == graph.independences()
    with pytest.raises(ig.NotDefinedError, match="no densities"):
        loaded.markov_blanket("end").logp({})
    graph.save(tmp_path / "g.graphml")
    read = nx.read_graphml(tmp_path / "g.graphml")
    assert nx.utils.edges_equal(read.edges(data="role"), expected.edges(data="role"))
    assert dict(read.nodes(data="observed")) == dict(expected.nodes(data="observed"))


def test_loader_refuses_other_files(tmp_path):
    path = tmp_path / "g.json"
    ig.factor_graph(hierarchy()).save(path)
    content = json.loads(path.read_text())
    for text, message in [
        ("[1", "not a factor graph"),
        (json.dumps(content | {"version": 99}), "version 99"),
        (json.dumps(content | {"groups": [0]}), "damaged"),
        (json.dumps(content)[:-30], r"line 1 column \d+"),
        (json.dumps(content, indent=1)[:-2] + ",\n}", r"line \d\d+"),
        ("[" * 200_000, "not a factor graph"),
    ]:
        path.write_text(text)
        with pytest.raises(ValueError, match=message):
            ig.load_graph(path)


@pytest.mark.parametrize(
    "draw",
    [
        lambda graph: graph._repr_mimebundle_()["image/svg+xml"],
        pytest.param(lambda graph: graph.to_graphviz().pipe("svg"), marks=needs_dot),
    ],
)
def test_names_survive_drawing(awkward, draw):
    def texts(graph):
        svg = ElementTree.fromstring(draw(graph))
        return {node.text for node in svg.iter("{http://www.w3.org/2000/svg}text")}

    assert texts(ig.factor_graph(awkward)) >= {*awkward.named_vars, '<i>"dim" (2)'}
    assert texts(ig.markov_blanket("end", awkward)) >= {"y[<x>]", 'y[é "y"]'}


def test_names_survive_mermaid(awkward, tmp_path):
    ig.factor_graph(awkward).save(tmp_path / "g.mmd")
    quoted = re.findall(r'"([^"]*)"', (tmp_path / "g.mmd").read_text("utf-8"))
    assert not set("".join(quoted)) & set("<>[]&\\")
    decoded = {re.sub(r"#(\d+);", lambda m: chr(int(m[1])), text) for text in quoted}
    assert decoded >= set(awkward.named_vars)


def test_highlighting():
    model = hierarchy()
    blanket = ig.markov_blanket("a[2]", model)
    for elements, members in [(True, blanket.members), (False, blanket.variables)]:
        source = ig.factor_graph(model, elements).to_graphviz(highlight=blanket).source
        assert set(re.findall(r'"#0072b2", penwidth=3, label="(.*)"', source)) == members


def test_saving_needs_no_extras(tmp_path, monkeypatch):
    graph = ig.factor_graph(hierarchy())
    source = graph.to_graphviz().source
    for name in ("networkx", "graphviz"):
        monkeypatch.setitem(sys.modules, name, None)
    for suffix in ("json", "graphml", "svg", "dot", "mmd"):
        graph.save(tmp_path / f"g.{suffix}")
    assert (tmp_path / "g.dot").read_text() == source
    with pytest.raises(ImportError, match="extra 'graph'"):
        graph.to_networkx()
    assert graph._repr_mimebundle_()["image/svg+xml"] == (tmp_path / "g.svg").read_text("utf-8")
    with pytest.raises(ValueError, match="suffixes"):
        graph.save(tmp_path / "g.png")


def test_a_large_graph_is_not_drawn(tmp_path):
    model = hierarchy(county=np.arange(5000) // 5)
    graph = ig.factor_graph(model, elements=True)
    with pytest.raises(ValueError, match="neighbourhood"):
        graph.save(tmp_path / "g.dot")
    assert not (tmp_path / "g.dot").exists()
    assert "neighbourhood" in graph._repr_mimebundle_()["text/plain"]
    assert graph.markov_blanket("a[7]").to_graphviz().source.count("shape=square") == 6


@pytest.fixture
def graph_file(tmp_path):
    with pm.Model(coords={"side": ["é", "ü"]}) as model:
        pm.Normal("y", pm.Normal("mu", dims="side"), pm.HalfNormal("s"), observed=[0.0, 1.0])
    ig.factor_graph(model, elements=True).save(tmp_path / "graph.json")
    return tmp_path / "graph.json"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_graph_file_as_an_editor_saves_it(graph_file, encoding):
    content = json.loads(graph_file.read_bytes())
    text = json.dumps(content, ensure_ascii=False, indent=2, sort_keys=True)
    graph_file.write_text(text, encoding, newline="\r\n")
    assert ig.load_graph(graph_file).labels == ["mu[é]", "mu[ü]", "s", "y[0]", "y[1]"]


def test_graph_file_in_a_legacy_encoding(graph_file):
    graph_file.write_text(graph_file.read_text("utf-8"), "cp1252")
    with pytest.raises(ValueError, match="save it there as UTF-8"):
        ig.load_graph(graph_file)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"name": "s"', '"name": null', r"variables\[1\].name must be text"),
        ('"name": "s"', '"name": "mu"', "variables' names"),
        ('"name": "s"', '"nom": "s"', "has no 'name'"),
        ('"observed": true', '"observed": "false"', "true or false"),
        ('"groups": [0,', '"groups": [0.5,', "whole number"),
        ('["é", "ü"]', '["é"]', "of 'mu' disagree"),
        ('["é", "ü"]', '["é", "é"]', "repeated"),
        ('["é", "ü"]', '"éü"', "must be a list"),
    ],
)
def test_edited_graph_file_names_the_entry(graph_file, old, new, message):
    graph_file.write_text(graph_file.read_text("utf-8").replace(old, new), "utf-8")
    with pytest.raises(ValueError, match=message):
        ig.load_graph(graph_file)
