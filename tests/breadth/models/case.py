"""A model with its true point, and the registry of builders."""

from dataclasses import dataclass, field
from functools import wraps

import numpy as np

MODELS = {}


@dataclass
class Case:
    model: object  # what a user would pass: a PyMC model or a built Bambi model
    at: dict  # the point that made the data, for every free variable
    latents: list = field(default_factory=list)  # for marginalize=
    potentials: dict | None = None
    description: str = ""

    @property
    def pymc(self):
        return self.model.backend.model if hasattr(self.model, "backend") else self.model

    @property
    def parameters(self):
        """The true point without the latents."""
        return {name: x for name, x in self.at.items() if name not in self.latents}


def case(build):
    """Register `build(size, rng)` as `MODELS[name](size=1)`, described by its docstring."""

    @wraps(build)
    def seeded(size=1):
        made = build(size, np.random.default_rng(list(build.__name__.encode())))
        made.description = build.__doc__
        return made

    MODELS[build.__name__] = seeded
    return seeded


def choose(rng, p):
    """Draw one category for each row of probabilities."""
    return (rng.random((*p.shape[:-1], 1)) > p.cumsum(-1)[..., :-1]).sum(-1)


def centred(x, axis=-1):
    return x - x.mean(axis, keepdims=True)
