"""A file is replaced whole or not at all, by every writer."""

import os
from contextlib import contextmanager

import pymc as pm
import pytest

import pymc_ig as ig

resource = pytest.importorskip("resource")
QUIET = {"random_seed": 0, "progressbar": False}


@pytest.fixture(scope="module")
def model():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("s"), observed=[0.0, 1.0, 2.0, 4.0])
    return model


@contextmanager
def full_disk():
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def write(model, path):
    if path.stem == "report":
        ig.report(model, path, **QUIET)
    elif path.stem == "blanket":
        ig.markov_blanket("mu", model).save(path)
    else:
        ig.factor_graph(model).save(path)


@pytest.mark.parametrize("name", ["report.html", "g.json", "g.graphml", "g.dot", "blanket.svg"])
def test_failed_write_keeps_the_old_file(model, name, tmp_path):
    path = tmp_path / name
    write(model, path)
    old = path.read_bytes()
    with pytest.raises(OSError, match=name), full_disk():
        write(model, path)
    assert path.read_bytes() == old
    assert list(tmp_path.iterdir()) == [path]


def test_title_that_cannot_be_encoded(model, tmp_path):
    page = ig.report(model, tmp_path / "report.html", title="caf\udce9", **QUIET).read_text("utf-8")
    assert r"caf\udce9" in page and "</html>" in page


def test_link_and_permissions_are_kept(model, tmp_path):
    private, link = tmp_path / "private.json", tmp_path / "link.json"
    private.touch(0o600)
    link.symlink_to(private)
    write(model, link)
    assert link.is_symlink() and private.stat().st_mode & 0o777 == 0o600
    assert ig.load_graph(private).labels == ["mu", "s", "y"]


def test_pipe_is_written_to(model, tmp_path):
    os.mkfifo(tmp_path / "g.dot")
    reader = os.open(tmp_path / "g.dot", os.O_RDONLY | os.O_NONBLOCK)
    write(model, tmp_path / "g.dot")
    assert os.read(reader, 7) == b"digraph"
    os.close(reader)
