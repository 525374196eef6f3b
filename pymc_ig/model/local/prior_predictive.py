"""The local information of a joint distribution, draw by draw.

Its mean is the Bayesian information J. The metric M of the weighted bound is the same sum, with
a smooth stand-in for each share that jumps or may vanish.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_ig.core.memory import require_memory
from pymc_ig.engine.analysis.dependence import dependence
from pymc_ig.engine.batches import Values, count, first, select
from pymc_ig.engine.queries import depends
from pymc_ig.model.cache import per_reading
from pymc_ig.model.checks import bayesian
from pymc_ig.model.checks.continuity import (
    require_continuous,
    require_true_draws,
    require_true_spread,
    roughness,
)
from pymc_ig.model.distributions.approximate_information import (
    complete_pieces,
    normal_pieces,
    ordered_pieces,
)
from pymc_ig.model.distributions.custom import is_handwritten
from pymc_ig.model.distributions.families import Piece
from pymc_ig.model.inputs.arguments import known_names, selected
from pymc_ig.model.local.by_draw import ClosedShare, Share, closed_shares
from pymc_ig.model.local.joint import JointDistribution
from pymc_ig.model.local.smooth_metric import SmoothMetric
from pymc_ig.model.local.tail_probes import TailProbe, rays
from pymc_ig.model.quantities import Targets
from pymc_ig.model.reading import Reading, Var, stabilise
from pymc_ig.model.simulate import has_custom_transform
from pymc_ig.numerics.integration import stein
from pymc_ig.numerics.passes import passes

_BYTES = 64  # for each element of each draw in the fixed sample
_COPIES = 3  # of the integrated data's score
SMALLER = "Use a design with fewer observations or groups."


@dataclass
class LocalInformation:
    """J's integrand and M at a batch of draws, (entry, draw), and the shares in them."""

    information: np.ndarray
    metric: np.ndarray
    parts: dict[Share | SmoothMetric, np.ndarray]


class PriorPredictive(JointDistribution):
    """A joint distribution with the shares of all its factors, on one pattern.

    It learns scales and finds kinks on draws from a fixed seed, so those are no source of error.
    """

    def __init__(self, reading: Reading, fixed: Values) -> None:
        super().__init__(reading, fixed)
        size = self.size + sum(v.layout.size for v in reading.observed)
        n = int(np.clip(2**20 // size, 32, 1024))
        held = self.size + sum(v.layout.size for v in self.simulated)
        job = f"Drawing from a prior of {self.size:,} elements, with its data,"
        require_memory(_BYTES * n * held + _BYTES * 8 * size, job, SMALLER)
        self._sample = self.draw(n, np.random.default_rng(0))
        self._few, self._point = (
            select(self._sample, slice(count(self._sample) // 4)),
            first(self._sample),
        )
        self.centre, self.spread = stein.centre_and_spread(self.flatten(self._sample))
        self.units = {  # the spreads, by symbol
            u: self.spread[block].reshape(self._point[u].shape) for u, block in self.blocks.items()
        }
        self._kinked = require_continuous(self, self._few)
        self._scored: list[Var] = []  # the factors with no closed form
        self._together: dict[str, list[Var]] = {}  # those in each share of scores
        with np.errstate(all="ignore"):
            self._shares = [share for share in self._exact_shares() if len(share.keys)]
            self._near = {name: self._near_shares(some) for name, some in self._together.items()}
        every = self._shares + [share for some in self._near.values() for share in some]
        diagonal = np.arange(self.size) * (self.size + 1)
        self.keys = np.unique(np.concatenate([diagonal, *(share.keys for share in every)]))
        self._places: dict[Any, np.ndarray] = {}  # where each share's keys are among these
        self.width = max(size, len(self.keys), *(share.width for share in every))
        self.overhead = 20_000 * bool(self._simulator and self._simulator.slow)
        self.varying = set().union(*(s.movers for s in self._shares)) & {v.u for v in self.drawn}
        self._targets: dict[tuple[str, ...], Targets] = {}
        if general := [s.keys // self.size for s in self._shares if not isinstance(s, ClosedShare)]:
            touched = np.isin(np.arange(self.size), np.concatenate(general))
            require_true_draws(self, self.in_passes(self._sample), self._scored, touched)
        for v in self._scored:
            if is_handwritten(v.rv) and not has_custom_transform(v):
                root = np.sqrt(self.frequencies.get(v, 1.0))
                rows = self._independent_rows(v) / np.where(root > 0, root, 1)
                require_true_spread(v.name, rows, self.units, list(self.in_passes(self._sample)))

    def _exact_shares(self) -> Iterator[Share]:
        groups: list[set[Var]] = []
        # Rejection tilts the ancestors of a cut variable, so their scores go with its own.
        for group in (set(self.ancestors(v)) for v in self.random if has_custom_transform(v)):
            joined = group.union(*(other for other in groups if other & group))
            groups = [other for other in groups if not other & group] + [joined]
        for members in ([v for v in self.drawn if v in group] for group in groups):
            self._scored += members
            self._together[members[0].name] = members
            total = pt.add(*(self.logp[v].sum() for v in members))
            yield Share(self.reading, members[0].name, stabilise([total]), self._point)
        for v, pieces in self.pieces.items():
            if v in self._scored:
                continue
            for piece in pieces or ():
                yield from closed_shares(self.reading, v.name, piece, self._point)
            if pieces is None and depends([self.logp[v]], self.wrt):
                self._scored.append(v)
                self._together[v.name] = [v]
                yield Share(self.reading, v.name, [self._independent_rows(v)], self._point)

    def _independent_rows(self, v: Var) -> Variable:
        (logp,) = stabilise([self.logp[v]])
        own = [w.u for w in self.drawn if w.rv.owner is v.rv.owner]  # with its imputed part
        (pattern,) = dependence([logp], own, self._point)
        return logp if pattern.column_counts().max(initial=0) <= 1 else logp.sum()

    def _near_pieces(self, v: Var) -> list[Piece] | None:
        rv = self.reading.distribution(v)
        if v not in self.random:
            return complete_pieces(rv, v.x)
        if has_custom_transform(v):
            return ordered_pieces(rv, v.x, v.u, v.transform)
        return self.pieces[v] or normal_pieces(rv, v.x, v.u)

    def _near_shares(self, members: Sequence[Var]) -> list[Share]:
        """Return closed forms near the information of all these factors, or none."""
        found = {v.name: self._near_pieces(v) or [] for v in members}
        return [
            share
            for name, pieces in (found if all(found.values()) else {}).items()
            for piece in pieces
            for share in closed_shares(self.reading, name, piece, self._point)
        ]

    def in_passes(self, values: Values, width: int = 0) -> Iterator[Values]:
        """Cut draws into batches that fit in cache."""
        return (select(values, part) for part in passes(count(values), max(width, self.width) // 2))

    @cached_property
    def _smooth(self) -> list[Share | SmoothMetric]:
        """The shares of M."""
        shares = [s for share in self._shares for s in self._near.get(share.name) or [share]]
        return [self._stand_in(s) if self._is_rough(s) else s.quick for s in shares if len(s.keys)]

    def _stand_in(self, share: Share) -> SmoothMetric:
        """The share of a prior is scaled by powers of its positive parents."""
        members = [v for v in self._together.get(share.name, ()) if v in self.random]
        above = {parent for v in members for parent in self.ancestors(v)[1:]}
        scales = [
            v.u
            for v in self.random
            if v in above and v.u in share.movers and getattr(v.transform, "name", "") == "log"
        ]
        return SmoothMetric(share, list(self.in_passes(self._sample)), self.size, scales)

    def _is_rough(self, share: Share) -> bool:
        if isinstance(share, ClosedShare):
            return share.name in self._kinked and bool(share.slopes.movers)
        if (
            share.name in _names([*self.random, *self.frequencies])
            or share.slopes.jacobian.shape[0] < 4
        ):
            return True
        found = roughness(share.graphs, [v.u for v in self.random], self._few)
        return bool(found.kinked or found.broken)

    @cached_property
    def metric_inputs(self) -> set[Variable]:
        """The symbols on which M depends."""
        return set().union(*(share.movers for share in self._smooth))

    def _add_up(self, parts: Mapping[Any, np.ndarray]) -> np.ndarray:
        total = np.zeros((len(self.keys), max((x.shape[1] for x in parts.values()), default=1)))
        for share, part in parts.items():
            if share not in self._places:
                self._places[share] = np.searchsorted(self.keys, share.keys)
            total[self._places[share]] += part
        return total

    def information(self, values: Values) -> np.ndarray:
        """Return J's integrand: (entry, draw), with one column if it does not vary."""
        return self._add_up({share: share(values) for share in self._shares})

    def local(self, values: Values) -> LocalInformation:
        """Return J's integrand and M."""
        exact: dict[Share | SmoothMetric, np.ndarray] = {s: s(values) for s in self._shares}
        information = self._add_up(exact)
        if self._smooth == self._shares:
            return LocalInformation(information, information, exact)
        parts = {s: exact[s] if s in exact else s(values) for s in self._smooth}
        return LocalInformation(information, self._add_up(parts), parts)

    def metric_after(
        self, before: LocalInformation, values: Values, moved: set[Variable]
    ) -> np.ndarray | None:
        """Return M after a step in the symbols `moved`, or None if it is as before."""
        changed = {share: share(values) for share in self._smooth if share.movers & moved}
        return self._add_up(before.parts | changed) if changed else None

    def data_variance(
        self, values: Values, rng: np.random.Generator, project: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Estimate the variance, given `u`, of a linear map of the integrated data's score."""
        noise = self.data_noise(values, rng, _COPIES if self.integrated else 1)
        return (project(noise) ** 2).mean(axis=1)

    def data_noise(self, values: Values, rng: np.random.Generator, copies: int) -> np.ndarray:
        """Return vectors with the covariance of that score: (coordinate, copy, draw)."""
        out = np.zeros((self.size, copies, count(values)))
        integrated = set(_names(self.integrated))
        for share in self._shares:
            if isinstance(share, ClosedShare) and share.name in integrated:
                share.add_noise(values, rng, out)
        return out

    def targets(self, names: Sequence[str] | None) -> Targets:
        """Return the named quantities, by default the parameters."""
        names = tuple(selected(names, _names(self.reading.parameters), known_names(self.reading)))
        if names not in self._targets:
            self._targets[names] = Targets(self, names, self._few)
        return self._targets[names]

    def tail_probes(self, movers: set[Variable], depth: float) -> Iterator[TailProbe]:
        """Yield pairs of points in each tail of the priors behind `movers`."""
        return rays(self, self._point, self.centre, self.spread, movers, depth)

    def middle(self) -> np.ndarray:
        """Return the closed forms' sum where each coordinate is 0 if typical, else its median."""
        centre, point = np.where(abs(self.centre) < self.spread, 0, self.centre), dict(self._point)
        for v in self.random:
            point[v.u] = centre[self.blocks[v.u]].reshape(point[v.u].shape)
        data = {v.u for v in self.simulated}  # they would not fit that point
        closed = [s for s in self._shares if isinstance(s, ClosedShare) and not s.movers & data]
        return self._add_up({share: share(point) for share in closed})[:, 0]

    def overflow(self, coordinates: np.ndarray) -> Exception:
        """Return the refusal of draws at which these coordinates' information is not finite."""
        return bayesian.overflow(self.names(coordinates))


def metric(reading: Reading, fixed: Values | None = None) -> PriorPredictive:
    """Return the joint distribution given the `fixed` values. With none fixed, it is kept."""
    return PriorPredictive(reading, fixed) if fixed else _with_none_fixed(reading)


@per_reading
def _with_none_fixed(reading: Reading) -> PriorPredictive:
    return PriorPredictive(reading, {})


def _names(variables: Sequence[Var]) -> list[str]:
    return [v.name for v in variables]
