"""What a method of integrating latents out consists of. `methods.py` lists them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Self

from pymc_ig.engine.batches import Values
from pymc_ig.latent.conditional import Conditional
from pymc_ig.model.density.complete_data import Integrand

Method = str  # the name of a recipe


class ConditionalSolver(ABC):
    """What a method prepares once for a density. A call gives the conditional at some values."""

    def __init__(self, integrand: Integrand) -> None:
        self.integrand = integrand

    @abstractmethod
    def __call__(self, values: Values, near: Conditional | None = None) -> Conditional:
        """`near` is an earlier conditional, of any method, from which an iteration may start."""

    @property
    def width(self) -> int:
        """The array elements that one batch member needs."""
        return 4 * self.integrand.width

    def rough(self, tolerance: float) -> Self:
        """Return a solver that may err by this much in a typical unit's log likelihood."""
        return self


@dataclass(frozen=True)
class LatentMethod:
    """A method, by the `name` that `method=` takes. `wording` completes "Marginalised 'z' ...".

    `accuracy` is "exact" (to rounding), "refined" (to the conditional's `error`), "approximate"
    (so it is tested against a sample before it is chosen) or "sampled". `build` is called only
    where the method `applies`, and may still return None if the job proves too large.
    """

    name: Method
    wording: str
    accuracy: Literal["exact", "refined", "approximate", "sampled"]
    applies: Callable[[Integrand], bool]
    build: Callable[[Integrand], ConditionalSolver | None]
