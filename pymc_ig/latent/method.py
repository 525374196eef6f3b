"""What a method of integrating latents out consists of. `methods/registry.py` lists them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Self

from pymc_ig.engine.batches import Values
from pymc_ig.latent.conditional import Conditional
from pymc_ig.model.density.complete_data import Integrand

Method = str  # the name of a `LatentMethod`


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

    def coarse(self, tolerance: float) -> Self:
        """Return a solver that may err by this much in a typical unit's log likelihood."""
        return self


@dataclass(frozen=True)
class LatentMethod:
    """A method of integrating latents out. Callers decide by its properties, never by its name.

    `accuracy` is "exact" (to rounding), "refined" (a rule that grows until its `error` is small),
    "approximate" (tested against a sample before it is chosen) or "sampled". `build` is called only
    where the method `applies`, and returns None if the job is too large.
    """

    name: Method  # what `method=` takes, and what results record
    wording: str  # completes the note "Marginalised 'z' ..."
    accuracy: Literal["exact", "refined", "approximate", "sampled"]
    applies: Callable[[Integrand], bool]
    build: Callable[[Integrand], ConditionalSolver | None]
    relative_cost: int = 100  # of one integral, where a Gaussian one counts 1
    gaussian_conditional: bool = False  # it gives a `GaussianConditional`, exactly or not
    searches_mode: bool = False  # so it is quick from `near`, and slow at a wild point
    draws_have_density: bool = True  # its draws and its likelihood describe one distribution

    @property
    def is_exact(self) -> bool:
        return self.accuracy == "exact"

    @property
    def is_refined(self) -> bool:
        return self.accuracy == "refined"

    @property
    def is_approximate(self) -> bool:
        return self.accuracy == "approximate"

    @property
    def is_sampled(self) -> bool:
        return self.accuracy == "sampled"

    @property
    def exactly_gaussian(self) -> bool:
        """Whether the integral is a Gaussian one, in closed form."""
        return self.gaussian_conditional and self.is_exact

    @property
    def approximately_gaussian(self) -> bool:
        """Whether a Gaussian stands in for the conditional, so that weights can correct it."""
        return self.gaussian_conditional and self.is_approximate


# What a posterior with nothing integrated out reports. An empty integral is trivially Gaussian.
NO_LATENTS = LatentMethod(
    "none", "", "exact", applies=lambda f: False, build=lambda f: None, gaussian_conditional=True
)
