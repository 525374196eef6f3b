"""The base classes of the dually flat families, KL, and the checks of their arguments."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from pymc_ig.core.errors import listing, unknown_name
from pymc_ig.core.memory import require_memory

type Chart = Literal["natural", "expectation"]
DUAL: dict[str, Chart] = {"natural": "expectation", "expectation": "natural"}


class OutsideError(ValueError):
    """These values belong to no member of the family."""


class Distribution(ABC):
    """A member of a dually flat family, or an array of members.

    Coordinates lie along the last axis, after the axes of `shape`.
    """

    event_axes: ClassVar[dict[str, int]]  # the parameters, and the axes that one value of each has
    _labels: tuple | None = None  # of the parameters' last axis, if they came with any

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        new = super().__new__(cls)
        new._labels = _common_labels(map(_last_labels, (*args, *kwargs.values())))
        return new

    @property
    def parameters(self) -> dict[str, np.ndarray]:
        """The usual parameters, by PyMC's names."""
        return {name: getattr(self, name) for name in self.event_axes}

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the batch; empty for one distribution."""
        name, axes = next(iter(self.event_axes.items()))
        value = getattr(self, name)
        return value.shape[: value.ndim - axes]

    @property
    def dimension(self) -> int:
        """The number of coordinates."""
        return self.expectation.shape[-1]

    @property
    @abstractmethod
    def natural(self) -> np.ndarray:
        """The natural coordinates θ, in which e-geodesics are straight."""

    @property
    @abstractmethod
    def expectation(self) -> np.ndarray:
        """The expectation coordinates η = ∇A(θ), in which m-geodesics are straight."""

    @property
    @abstractmethod
    def potential(self) -> np.ndarray:
        """A(θ): in an exponential family, the log of the normaliser."""

    @property
    @abstractmethod
    def dual_potential(self) -> np.ndarray:
        """B(η) = θᵀη − A(θ): minus the entropy, relative to the base measure h."""

    @abstractmethod
    def logp(self, x: ArrayLike) -> np.ndarray:
        """Return the log density at `x`."""

    @abstractmethod
    def at(self, chart: Chart, coordinates: ArrayLike) -> Self:
        """Return the member of this family with these "natural" or "expectation" coordinates."""

    def metric(self, chart: Chart | Literal["parameters"] = "natural") -> np.ndarray:
        """Return the Fisher metric in the chart "natural", "expectation" or "parameters"."""
        check_chart(chart, "parameters")
        size = np.prod(self.shape) * float(self.dimension) ** 2
        require_memory(40 * size, "This metric", "Use fewer or smaller distributions.")
        return self._metric(chart)

    @abstractmethod
    def _metric(self, chart: str) -> np.ndarray: ...

    @abstractmethod
    def _kl(self, q: Self) -> np.ndarray: ...

    def _same_family(self, other: Any) -> bool:
        return type(other) is type(self) and other.dimension == self.dimension

    def __getitem__(self, index: Any) -> Self:
        chosen = np.arange(int(np.prod(self.shape))).reshape(self.shape)[index]
        part = object.__new__(type(self))
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                value = value.reshape((-1, *value.shape[len(self.shape) :]))[chosen, ...]
            setattr(part, name, value)
        if not any(self.event_axes.values()):  # the labels were those of the batch
            part._labels = None
        return part

    def __iter__(self) -> Any:
        if not self.shape:
            raise TypeError(f"{self!r} is one distribution, not a batch.")
        return (self[i] for i in range(self.shape[0]))

    def __repr__(self) -> str:
        options: dict[str, Any] = {"precision": 6, "threshold": 12, "separator": ", "}
        parts = (f"{k}={np.array2string(v, **options)}" for k, v in self.parameters.items())
        return " ".join(f"{type(self).__name__}({', '.join(parts)})".split())


class ExponentialFamily(Distribution):
    """Densities h(x) exp(θᵀT(x) − A(θ)), with η = E[T(x)]."""

    size: ClassVar[int | None] = None  # the number of coordinates, where it is fixed

    @classmethod
    def from_natural(cls, theta: ArrayLike) -> Self:
        """Return the member with these natural coordinates, along the last axis."""
        return cls._from("natural", theta)

    @classmethod
    def from_expectation(cls, eta: ArrayLike) -> Self:
        """Return the member with these expectation coordinates, along the last axis."""
        return cls._from("expectation", eta)

    def at(self, chart: Chart, coordinates: ArrayLike) -> Self:
        return self._from(chart, vectors(coordinates, self.dimension, type(self).__name__))

    @classmethod
    def _from(cls, chart: Chart, coordinates: ArrayLike) -> Self:
        check_chart(chart)
        x = vectors(coordinates, cls.size, cls.__name__)
        try:
            with np.errstate(all="ignore"):
                return cls._from_natural(x) if chart == "natural" else cls._from_expectation(x)
        except OutsideError as error:
            raise OutsideError(
                f"No {cls.__name__} has these {chart} coordinates. {error}"
            ) from None

    @classmethod
    @abstractmethod
    def _from_natural(cls, theta: np.ndarray) -> Self: ...

    @classmethod
    @abstractmethod
    def _from_expectation(cls, eta: np.ndarray) -> Self: ...


def kl(p: Distribution, q: Distribution) -> np.ndarray:
    """Return KL(p ‖ q) in nats, for members of one family. Batches broadcast."""
    require_one_family([p, q])
    with np.errstate(over="ignore"):
        return np.maximum(p._kl(q), 0)[()]


def require_one_family(points: Sequence[Any], single: bool = False) -> None:
    """Refuse what is no distribution, members of several families and, with `single`, batches."""
    for p in points:
        if not isinstance(p, Distribution):
            raise TypeError(
                f"Expected a distribution of ig.geometry, got {type(p).__name__}. "
                "Convert a PyMC distribution with ig.from_pymc."
            )
        _common_labels([points[0]._labels, getattr(p, "_labels", None)])
        if not points[0]._same_family(p):
            raise ValueError(
                f"{points[0]!r} and {p!r} are not of one family. They must have the same type and "
                "dimension, and mixtures the same components."
            )
        if single and p.shape:
            raise ValueError(
                f"Expected one distribution, got a batch of shape {p.shape}. Index it."
            )


def check_chart(chart: str, *more: str) -> None:
    if chart not in (*DUAL, *more):
        raise unknown_name(chart, [*DUAL, *more], "chart")


def require(holds: ArrayLike, message: str) -> None:
    if not np.all(holds):
        raise OutsideError(message)


def _last_labels(x: Any) -> tuple | None:
    """Return the labels along the last axis of a Series, DataFrame or DataArray."""
    if hasattr(x, "axes"):
        return tuple(x.axes[-1])
    if hasattr(x, "indexes") and x.ndim and x.dims[-1] in x.indexes:
        return tuple(x.indexes[x.dims[-1]])
    return None


def _common_labels(several: Iterable[tuple | None]) -> tuple | None:
    """Refuse labels that differ: geometry pairs elements by position."""
    distinct = list(dict.fromkeys(labels for labels in several if labels is not None))
    if len(distinct) > 1:
        first, second = (listing(map(repr, labels)) for labels in distinct[:2])
        raise ValueError(
            f"These values have different labels, or another order: {first}, against {second}. "
            "Give them the same, as with .reindex(), or pass plain arrays."
        )
    return distinct[0] if distinct else None


def real(x: ArrayLike, name: str, axes: int = 0) -> np.ndarray:
    """Return a finite copy with at least these axes."""
    try:
        array = np.array(x, dtype=float)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be numbers, got {type(x).__name__}.") from error
    if array.ndim < axes:
        raise ValueError(f"{name} must be a {('vector', 'matrix')[axes - 1]}, or a batch of them.")
    require(np.isfinite(array), f"{name} must be finite.")
    return array


def positive(x: ArrayLike, name: str, axes: int = 0) -> np.ndarray:
    array = real(x, name, axes)
    require(array > 0, f"{name} must be positive, got {array.min(initial=1):g}.")
    return array


def simplex(x: ArrayLike, name: str) -> np.ndarray:
    p = positive(x, name, 1)
    total = p.sum(axis=-1, keepdims=True)
    require(p.shape[-1] > 1, f"{name} needs at least two entries.")
    require(abs(total - 1) < 1e-6, f"{name} must add up to 1 along its last axis.")
    return p / np.where(abs(total - 1) < 1e-15, 1, total)


def vectors(x: ArrayLike, size: int | None, family: str) -> np.ndarray:
    array = np.atleast_1d(real(x, "The coordinates"))
    if size not in (None, array.shape[-1]):
        raise ValueError(
            f"This {family} has {size} coordinate(s), along the last axis; got shape {array.shape}."
        )
    return array


def stack(*entries: Any) -> np.ndarray:
    return np.stack(np.broadcast_arrays(*entries), axis=-1)


def matrix(rows: Sequence[Sequence[Any]]) -> np.ndarray:
    """Turn nested lists into a batch of matrices."""
    flat = stack(*(entry for row in rows for entry in row)).astype(float)
    return flat.reshape(*flat.shape[:-1], len(rows), -1)


def carried(metric: np.ndarray, jacobian: np.ndarray) -> np.ndarray:
    """Return the metric in new coordinates, given ∂ old / ∂ new."""
    return jacobian.mT @ metric @ jacobian


def diagonal_plus(diagonal: np.ndarray, rest: np.ndarray) -> np.ndarray:
    """Return matrices with this diagonal, and `rest` elsewhere."""
    return np.where(np.eye(diagonal.shape[-1], dtype=bool), diagonal[..., None], rest)
