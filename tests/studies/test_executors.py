import os
import signal
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from multiprocessing import get_context

import numpy as np
import pytest
import xarray as xr

import pymc_ig as ig
from tests.interrupts import ctrl_c_enabled
from tests.studies.models import gaussian_mean, location_scale, mean, study

model = cache(location_scale)


def run(executor, sampler):
    shift = 0.1
    estimators = {
        "nuts": "posterior_mean",
        "map": "map",
        "closure": lambda data, rng: {"mu": np.median(data["y"]) + shift * rng.normal()},
    }
    options = {"draws": 200, "tune": 200, "chains": 1, "nuts_sampler": sampler}
    at = {"mu": 1, "sigma": 2}
    return study(model(), estimators, at, 6, executor=executor, sample_kwargs=options)


serial = cache(lambda sampler: run(None, sampler))
pytestmark = pytest.mark.filterwarnings("ignore:.*did not converge")


@pytest.mark.slow_except("?-pymc")
@pytest.mark.parametrize("sampler", ["nutpie", "pymc"])
@pytest.mark.parametrize("workers", [1, 3])
def test_threads(workers, sampler):
    pytest.importorskip(sampler)
    with ThreadPoolExecutor(workers) as executor:
        xr.testing.assert_identical(run(executor, sampler), serial(sampler))
    assert not serial(sampler)["counts"]["failed"].any()


def test_weighted_means_do_not_depend_on_the_executor():
    at = {"mu": 1, "sigma": 2}
    with ThreadPoolExecutor(2) as executor:
        both = [study(model(), "posterior_mean", at, 19, executor=e) for e in (executor, None)]
    xr.testing.assert_identical(*both)
    assert "19 by importance sampling" in both[0].attrs["notes"]


@pytest.mark.slow
def test_processes():
    with ProcessPoolExecutor(2, get_context("spawn")) as executor:
        xr.testing.assert_identical(run(executor, "pymc"), serial("pymc"))
        many = [
            study(model(), ["map", mean], {"mu": 0, "sigma": 1}, 600, executor=e)
            for e in (executor, None)
        ]
        xr.testing.assert_identical(*many)

        lock = threading.Lock()
        with pytest.raises(TypeError, match="cannot be sent to another process"):
            study(gaussian_mean(), lambda d: lock.locked(), {"mu": 0}, executor=executor)


def local_cluster(distributed, threads):
    return distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=threads,
        host="127.0.0.1",
        dashboard_address=None,
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )


@pytest.mark.slow
def test_dask():
    distributed = pytest.importorskip("distributed")
    pytest.importorskip("nutpie")
    cluster = local_cluster(distributed, threads=2)
    with cluster, distributed.Client(cluster) as client:
        xr.testing.assert_identical(run(client.get_executor(), "nutpie"), serial("nutpie"))
        pids = study(gaussian_mean(), lambda d: os.getpid(), {"mu": 0}, 4, executor=client)
        assert os.getpid() not in pids["estimate"]["mu"].values


def interrupting(after, stop):
    calls = iter(range(10**6))

    def estimator(data):
        if next(calls) == after:
            stop()
        return mean(data)

    return estimator


def interrupt():
    raise KeyboardInterrupt


def test_an_interrupt_returns_the_finished_replicates():
    with pytest.warns(UserWarning, match="Interrupted after 7 of 200"):
        found = study(gaussian_mean(), ["map", interrupting(7, interrupt)], {"mu": 0})
    whole = study(gaussian_mean(), {"map": "map", "estimator": mean}, {"mu": 0}, 7)
    assert found.attrs["interrupted"] and found.attrs["replicates"] == 7
    for group in ("mse", "bound", "estimate", "counts"):
        xr.testing.assert_allclose(found[group].dataset, whole[group].dataset)
    with pytest.raises(KeyboardInterrupt):
        study(gaussian_mean(), interrupting(0, interrupt), {"mu": 0})


def test_a_real_signal_cancels_what_waits_on_the_executor():
    calls = []

    def slow(data):
        calls.append(time.sleep(0.01))
        if len(calls) == 20:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return mean(data)

    with (
        ctrl_c_enabled(),
        ThreadPoolExecutor(1) as executor,
        pytest.warns(UserWarning, match="Interrupted"),
    ):
        found = study(gaussian_mean(), slow, {"mu": 0}, executor=executor)
    assert 0 < found.attrs["replicates"] <= len(calls) < 200
    whole = study(gaussian_mean(), mean, {"mu": 0})["estimate"]["mu"]
    kept = found["estimate"]["mu"]
    assert np.array_equal(kept, whole.sel(replicate=kept["replicate"]))


def test_an_interrupted_sweep_keeps_the_finished_settings():
    options = {"at": {"mu": 0}, "replicates": 10, "progressbar": False}
    with pytest.warns(UserWarning, match="Interrupted after 2 of 3 settings"):
        found = ig.sweep(
            gaussian_mean, {"n": [2, 4, 8]}, estimator=interrupting(15, interrupt), **options
        )
    assert found["counts"]["used"].values.ravel().tolist() == [10, 5]


@pytest.mark.parametrize("aftermath", [None, ValueError("Not enough samples")])
def test_an_estimator_cannot_swallow_an_interrupt(aftermath):
    def as_pymc_samples():
        with suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        if aftermath:
            raise aftermath

    with ctrl_c_enabled(), pytest.warns(UserWarning, match="Interrupted after 7 of 200"):
        result = study(gaussian_mean(), interrupting(7, as_pymc_samples), {"mu": 0})
    assert result["counts"]["used"].item() == 7


def test_a_dask_worker_that_keeps_dying(tmp_path):
    dask, distributed = pytest.importorskip("dask"), pytest.importorskip("distributed")
    whole = study(gaussian_mean(), mean, {"mu": 0}, 100)["estimate"]["mu"]
    fatal, parent = whole.values.ravel()[60], os.getpid()

    def estimator(data):
        if data["y"].mean() == fatal and os.getpid() != parent:
            os._exit(1)
        return data["y"].mean()

    settings = {"temporary-directory": str(tmp_path), "distributed.scheduler.allowed-failures": 1}
    with (
        dask.config.set(settings),
        local_cluster(distributed, threads=1) as cluster,
        distributed.Client(cluster) as client,
        pytest.warns(UserWarning, match="A worker died after"),
    ):
        result = study(gaussian_mean(), estimator, {"mu": 0}, 100, executor=client)
        # Dask may time out if it closes while it restarts a worker.
        client.wait_for_workers(len(cluster.workers))
    kept = result["estimate"]["mu"]
    assert 0 < result["counts"]["used"].item() < 100
    assert np.array_equal(kept, whole.sel(replicate=kept["replicate"]))
