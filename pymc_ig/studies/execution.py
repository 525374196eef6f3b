"""Run the replicates of a study, here or on an executor.

Data are simulated here, in blocks whose size depends on the model alone, and every block and every
fit has a seed of its own. So nothing depends on who fits what, or in which order.
"""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import closing
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from pymc_ig.core.calls import building, interruptible
from pymc_ig.core.errors import NotDefinedError
from pymc_ig.core.progress import progress
from pymc_ig.model.experiment import Experiment
from pymc_ig.model.reading import Arrays
from pymc_ig.model.sampling.nuts import CompileError
from pymc_ig.numerics.passes import PASS_SIZE
from pymc_ig.studies.estimators.problem import Fit
from pymc_ig.studies.estimators.registry import BLOCK, Estimator
from pymc_ig.studies.records import ReplicateRecords
from pymc_ig.studies.serialise import ParcelError

_TRIES = 20  # failed simulations in a row, after which a study is refused
_TASKS = 250  # for an executor, if there are more replicates than that
_IN_FLIGHT = 1000  # tasks that may wait on an executor
_IN_FLIGHT_BYTES = 2**28  # and the size of their data
_SIMULATION = 101  # the key of the data's stream of random numbers
_FIT = 102  # and that of the estimators' streams


class Task(NamedTuple):
    """Some replicates for one estimator."""

    label: str
    estimator: Estimator
    replicates: np.ndarray
    data: Arrays
    seed: int


def _generator(seed: int, *key: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def run_task(task: Task) -> list[Fit]:
    """Fit each data set. An exception fails its own replicate only."""
    fit = task.estimator.fit.open()

    def attempt(start: int, stop: int) -> list[Fit]:
        data = {name: x[start:stop] for name, x in task.data.items()}
        try:
            with interruptible():
                return fit(
                    data, lambda i: _generator(task.seed, _FIT, int(task.replicates[start + i]))
                )
        except CompileError:
            raise
        except Exception as error:
            if stop - start > 1:
                return [one for i in range(start, stop) for one in attempt(i, i + 1)]
            first_line = str(error).partition("\n")[0]
            return [Fit(None, f"{type(error).__name__}: {first_line:.200}")]

    n, size = len(task.replicates), task.estimator.together
    with progress("Estimating", shown=False):  # a worker shows no bar of its own
        return [one for i in range(0, n, size) for one in attempt(i, min(i + size, n))]


def as_executor(executor: Any) -> Executor | None:
    """Check the argument `executor=`. A Dask client stands for its executor."""
    if hasattr(executor, "get_executor"):
        return executor.get_executor(pure=False)
    if executor is not None and (isinstance(executor, type) or not hasattr(executor, "submit")):
        raise TypeError(
            "executor= takes a concurrent.futures.Executor, such as ProcessPoolExecutor(4), or a "
            f"dask.distributed.Client; got {executor!r}."
        )
    return executor


def run(
    experiment: Experiment,
    estimators: Mapping[str, Estimator],
    records: ReplicateRecords,
    executor: Executor | None,
    seed: int,
    advance: Callable[[int], None],
) -> str:
    """Fill the records. Return why the run stopped early, or "" if it did not."""
    group = 1 if executor is None else -(-records.replicates // _TASKS)
    tasks = _tasks(experiment, estimators, records, seed, group)
    results = ((t, run_task(t)) for t in tasks) if executor is None else _submitted(executor, tasks)
    try:
        with closing(results):
            for task, fits in results:
                records.record(task.label, task.replicates, fits)
                advance(len(fits))
    except (KeyboardInterrupt, BrokenExecutor) as error:
        if not records.finished.any():
            raise
        return "Interrupted" if isinstance(error, KeyboardInterrupt) else "A worker died"
    return ""


def _submitted(executor: Executor, tasks: Iterator[Task]) -> Any:
    """Yield tasks with their results as they finish. Only so many wait, to bound the memory."""
    pending: dict[Future, Task] = {}
    try:
        for task in tasks:
            pending[executor.submit(run_task, task)] = task
            size = sum(x.nbytes for x in task.data.values())
            full = len(pending) >= min(_IN_FLIGHT, max(_IN_FLIGHT_BYTES // (size + 1), 8))
            yield from _collect(pending, None if full else 0)
        while pending:
            yield from _collect(pending, None)
    except (KeyboardInterrupt, BrokenExecutor):
        for future, task in pending.items():
            if future.done() and not future.cancelled() and future.exception() is None:
                yield task, future.result()
        raise
    finally:
        for future in pending:
            future.cancel()


def _collect(pending: dict[Future, Task], timeout: float | None) -> Iterator[tuple[Task, Any]]:
    if timeout is None:
        done = wait(pending, return_when=FIRST_COMPLETED).done
    else:  # a glance at the oldest keeps the progress bar moving
        done = {future for future in islice(pending, 8) if future.done()}
    for future in done:
        fits = _result(future)
        yield pending.pop(future), fits


def _result(future: Future) -> list[Fit]:
    """Return a task's fits. Each executor has its own error for a lost task, as `KilledWorker`."""
    try:
        return future.result()
    except (CompileError, ParcelError, BrokenExecutor):
        raise
    except Exception as error:  # not the estimator's, since `run_task` keeps those
        raise BrokenExecutor(
            f"The executor lost a task. {type(error).__name__}: {error}"
        ) from error


def _tasks(
    experiment: Experiment,
    estimators: Mapping[str, Estimator],
    records: ReplicateRecords,
    seed: int,
    group: int,
) -> Iterator[Task]:
    size = int(np.clip(PASS_SIZE // experiment.size, 1, BLOCK))
    seen = [v.name for v in experiment.reading.observed + experiment.known]
    for start in range(0, records.replicates, size):
        with building():
            values, drawn = _simulate(experiment, size, seed, start)
        index = np.arange(start, min(start + size, records.replicates))
        records.record_truth(index, values, drawn[: len(index)])
        rows = np.flatnonzero(drawn[: len(index)])
        for i in range(len(rows)):
            for label, estimator in estimators.items():
                step = -(-group // estimator.together) * estimator.together
                if i % step == 0:
                    part = rows[i : i + step]
                    data = {name: values[name][part] for name in seen}
                    yield Task(label, estimator, index[part], data, seed)


def _simulate(experiment: Experiment, n: int, seed: int, start: int) -> tuple[Arrays, np.ndarray]:
    """Return a block, and which of its replicates could be drawn: a wide prior may overflow."""
    try:
        return experiment.draw(n, _generator(seed, _SIMULATION, start))
    except NotDefinedError:
        if start == 0:  # in a short block, that may be bad luck
            experiment.draw(max(n, _TRIES), _generator(seed, _SIMULATION, start, 0))
        return {}, np.zeros(n, bool)
