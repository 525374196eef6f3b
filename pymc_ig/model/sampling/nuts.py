"""NUTS, compiled once for any number of data sets: nutpie's, or PyMC's own.

Both sample a model of our own, a flat vector with the log posterior as a Potential. Its data are
shared variables of its own, so the user's model is never touched.
"""

import threading
from dataclasses import dataclass, fields, replace
from importlib.util import find_spec
from numbers import Integral
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from pymc_ig.core.errors import optional, unknown_name
from pymc_ig.engine.rewrite import rebuild
from pymc_ig.model.cache import per_reading
from pymc_ig.model.density.refit import Refit
from pymc_ig.model.reading import Arrays, Reading


class CompileError(RuntimeError):
    """A sampler could not be compiled. No data set can then be fitted, so a study stops."""


@dataclass(frozen=True)
class Settings:
    """The keywords of `pm.sample` that a study understands, and whether the user `asked` any."""

    draws: int = 500
    tune: int = 400
    chains: int = 2
    target_accept: float = 0.8
    nuts_sampler: str = "nutpie"
    asked: bool = False

    @classmethod
    def of(cls, given: dict[str, Any]) -> "Settings":
        """Check the user's keywords and fill in the rest."""
        known = [field.name for field in fields(cls) if field.name != "asked"]
        installed = find_spec("nutpie") is not None
        for name in given:
            if name not in known:
                raise unknown_name(name, known, "sample_kwargs")
        defaults: dict[str, Any] = {
            "nuts_sampler": "nutpie" if installed else "pymc",
            "asked": bool(given),
        }
        settings = cls(**defaults | given)
        if settings.nuts_sampler not in SAMPLERS:
            raise unknown_name(settings.nuts_sampler, SAMPLERS, "sample_kwargs['nuts_sampler']")
        if settings.nuts_sampler == "nutpie" and not installed:  # importing it takes seconds
            optional("nutpie", "nutpie")
        for name, least in (("draws", 4), ("tune", 1), ("chains", 1)):
            value = getattr(settings, name)
            if not isinstance(value, Integral) or int(value) < least:
                raise ValueError(f"sample_kwargs[{name!r}] must be an integer, {least} or more.")
        if not 0 < settings.target_accept < 1:
            raise ValueError("sample_kwargs['target_accept'] must be between 0 and 1.")
        return settings


def _flat_model(density: Refit) -> tuple[pm.Model, dict[str, Any]]:
    """Return the model, and the container of each given variable that the density uses."""
    shared = {
        v: pytensor.shared(np.ones(v.layout.shape, v.x.type.dtype), name=f"data_{i}")
        for i, v in enumerate(density.given)
    }
    with pm.Model(model=None) as model:
        inputs = {v.x: pt.specify_shape(x, v.layout.shape) for v, x in shared.items()}
        u = pm.Flat("u", shape=(density.size,), dtype="float64")
        vector = density.vector
        for symbol, block, shape in zip(vector.symbols, vector.blocks, vector.shapes, strict=True):
            inputs[symbol] = u[block].reshape(shape)
        pm.Potential("logp", rebuild([density.total], inputs)[0])
    return model, {v.name: x for v, x in shared.items()}


class _Nutpie:
    """nutpie's NUTS, whose compiled model takes new data."""

    def __init__(self, density: Refit) -> None:
        import nutpie

        model, shared = _flat_model(density)
        self._compiled = nutpie.compile_pymc_model(model)
        used = self._compiled.shared_var_keys
        self._names = {name: x.name for name, x in shared.items() if x in used}

    def __call__(
        self, data: Arrays, starts: np.ndarray, settings: Settings, rng: np.random.Generator
    ) -> tuple[np.ndarray, int]:
        import nutpie

        compiled = self._compiled.with_data(**{key: data[n] for n, key in self._names.items()})
        running = nutpie.sample(
            replace(compiled, initial_point_func=lambda seed: starts[seed % len(starts)]),
            draws=settings.draws,
            tune=settings.tune,
            chains=settings.chains,
            target_accept=settings.target_accept,
            seed=int(rng.integers(2**63)),
            cores=1,
            progress_bar=False,
            return_raw_trace=True,
            blocking=False,  # a blocking call would swallow an interrupt
        )
        try:
            chains, stats = running.wait().get_arrow_trace()
        except KeyboardInterrupt:
            running.cancel()
            raise
        draws = [_column(chain, "u").flatten().to_numpy() for chain in chains]
        diverging = [_column(chain, "diverging")[-settings.draws :].true_count for chain in stats]
        shape = (settings.chains, -1, starts.shape[1])
        return np.reshape(draws, shape)[:, -settings.draws :], sum(diverging)


def _column(batch: Any, name: str) -> Any:
    import pyarrow

    return pyarrow.record_batch(batch).column(name)


class _PyMC:
    """PyMC's NUTS, stepped by hand so that one compiled function serves every chain."""

    def __init__(self, density: Refit) -> None:
        self._model, self._shared = _flat_model(density)
        self._point = {"u": np.zeros(density.size)}
        self._function = self._model.logp_dlogp_function(
            ravel_inputs=True, initial_point=self._point
        )
        self._function.set_extra_values({})
        self._function.trust_input = True
        self._lock = threading.Lock()  # a compiled function serves one thread at a time

    def __call__(
        self, data: Arrays, starts: np.ndarray, settings: Settings, rng: np.random.Generator
    ) -> tuple[np.ndarray, int]:
        with self._lock, np.errstate(all="ignore"):
            for name, container in self._shared.items():
                container.set_value(np.array(data[name], container.type.dtype))
            chains = [
                self._chain(starts[i % len(starts)], settings, rng) for i in range(settings.chains)
            ]
        return np.array([draws for draws, _ in chains]), sum(n for _, n in chains)

    def _chain(
        self, start: np.ndarray, settings: Settings, rng: np.random.Generator
    ) -> tuple[list[np.ndarray], int]:
        step = pm.NUTS(
            model=self._model,
            logp_dlogp_func=self._function,
            initial_point=self._point,
            target_accept=settings.target_accept,
            rng=rng.spawn(1)[0],
        )
        point, draws = {"u": start}, []
        for i in range(settings.tune + settings.draws):
            if i == settings.tune:
                step.stop_tuning()
            point, _ = step.step(point)
            draws.append(point["u"])
        return draws[settings.tune :], step.divergences


SAMPLERS = {"nutpie": _Nutpie, "pymc": _PyMC}


@per_reading
def sampler(reading: Reading, density: Refit, name: str) -> Any:
    """Compile a sampler: from data, starts, settings and a generator to draws and divergences."""
    # With fast math, code from the cache rounds otherwise than fresh code, and NUTS magnifies that:
    # workers would disagree.
    with pytensor.config.change_flags(numba__fastmath=False):
        try:
            return SAMPLERS[name](density)
        except Exception as error:
            raise CompileError(
                f"The model could not be compiled for {name}'s NUTS ({type(error).__name__}). Try "
                "another nuts_sampler in sample_kwargs, or estimator='map', which compiles nothing."
            ) from error
