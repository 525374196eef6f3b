"""Models of the kinds that people publish. `MODELS[name](size=1)` returns a `Case`.

`size` multiplies rows and groups. At 1 a model is small enough for finite differences.
"""

from . import choices, dynamics, formulas, health, structured
from .case import MODELS, Case

__all__ = ["MODELS", "Case", "choices", "dynamics", "formulas", "health", "structured"]
