"""Decisions read the codes of notes and errors, so rewording a message changes none."""

import copy
import pickle

import numpy as np
import pymc as pm
import pytest
import xarray as xr

import pymc_ig as ig
from pymc_ig.core.notes import Code, Note

QUIET = {"random_seed": 0, "progressbar": False}


@pytest.fixture
def reworded(monkeypatch):
    """Spell every note and every refusal backwards."""
    new, init = Note.__new__, ig.NotDefinedError.__init__

    def note(cls, text, *args, **kwargs):
        return new(cls, text[::-1], *args, **kwargs)

    def error(self, message, *args, **kwargs):
        init(self, message[::-1], *args, **kwargs)

    monkeypatch.setattr(Note, "__new__", note)
    monkeypatch.setattr(ig.NotDefinedError, "__init__", error)


def two_modes():
    """A fit in one of several modes, none of which is another's mirror image."""
    with pm.Model() as model:
        pm.Normal("y", pm.math.sin(pm.Uniform("a", 0, 20)), 0.1, observed=[0.5] * 3)
    with pytest.warns(ig.PoorFitWarning):
        return model, ig.fit(model, **QUIET)


def has_evidence(model, idata):
    table = ig.compare({"m": (model, idata)}, criteria="laplace_evidence", **QUIET)
    return table["laplace_evidence"].notna().item()


@pytest.mark.parametrize("engine", ["h5netcdf", "zarr"])
def test_a_stored_second_mode_leaves_no_evidence(reworded, tmp_path, engine):
    model, idata = two_modes()
    assert "second mode" not in idata["fit"].attrs["reason"]
    if engine == "zarr":
        idata.to_zarr(tmp_path / "fit", consolidated=False)
        stored = xr.load_datatree(tmp_path / "fit", engine=engine, consolidated=False)
    else:
        idata.to_netcdf(tmp_path / "fit", engine=engine)
        stored = xr.load_datatree(tmp_path / "fit", engine=engine)
    assert not has_evidence(model, stored)
    stored["fit"].attrs["codes"] = ""
    assert has_evidence(model, stored)


def test_a_fit_from_before_codes_keeps_its_second_mode():
    model, idata = two_modes()
    del idata["fit"].attrs["codes"]
    idata["fit"].attrs["reason"] = "The posterior has a second mode, which differs in a."
    assert not has_evidence(model, idata)
    idata["fit"].attrs["reason"] = "Expectation propagation did not converge."
    assert has_evidence(model, idata)


def test_diff_gives_each_variable_its_own_reason(reworded):
    with pm.Model() as model:
        a, b, _ = (pm.Normal(name) for name in ("a", "b", "unused"))
        pm.Normal("y", a + b, observed=[0.0, 1.0])
    result = ig.diff(model, model, {"a": 0, "b": 0, "unused": 0}, **QUIET)
    reasons = result.bounds["reason"]
    assert "only a + b is determined" in reasons["a"] and "unused" not in reasons["a"]
    assert "unused does not reach" in reasons["unused"] and "a + b" not in reasons["unused"]
    assert not any("determined" in note for note in result.notes)


@pytest.mark.parametrize("at", [{"a": 0}, None])
def test_a_study_bounds_the_other_quantities_and_warns(reworded, at):
    with pm.Model() as model:
        a = pm.Normal("a")
        pm.Deterministic("step", pm.math.floor(a))
        pm.Normal("y", a, observed=np.zeros(4))
    with pytest.warns(UserWarning, match="step"):
        study = ig.mse_study(model, "map", at, 10, var_names=["a", "step"], **QUIET)
    assert study["bound"]["a"] == pytest.approx(1 / 4 if at else 1 / 5, rel=0.05)
    assert np.isnan(study["bound"]["step"])


def test_the_best_model_has_no_note_on_p_worse(reworded):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a"), observed=np.linspace(-1, 1, 20))
    table = ig.compare({"m": model}, criteria="elpd", **QUIET)
    assert table["notes"].item() == "" and "p_worse" in table.attrs["reasons"]["m"]


@pytest.mark.parametrize("kind", [Note, ig.NotDefinedError])
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_keeps_the_code(kind, clone):
    twin = clone(kind("text", Code.NO_FINITE_BOUND, ["a"]))
    assert (str(twin), twin.code, twin.elements) == ("text", Code.NO_FINITE_BOUND, ("a",))
