"""The local information of a joint distribution, draw by draw.

Its mean is the Bayesian information J. The metric M of the weighted bound is the same sum, with
a smooth stand-in for each share that jumps or may vanish.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_ig.linalg import tails
from pymc_ig.model import conditions, families
from pymc_ig.model.branches import Branches
from pymc_ig.model.engine.dependence import dependence
from pymc_ig.model.engine.program import Values, count, first, passes, select
from pymc_ig.model.engine.rewrite import depends
from pymc_ig.model.joint import Joint
from pymc_ig.model.rays import Ray, rays
from pymc_ig.model.reading import Reading, Var, stabilise
from pymc_ig.model.regularity import only_by_steps, require_fixed_support
from pymc_ig.model.shares import ClosedShare, Share, closed_shares
from pymc_ig.model.simulate import is_cut
from pymc_ig.model.targets import Targets


@dataclass
class Local:
    """J's integrand and M at a batch of draws, (entry, draw), and M's shares."""

    information: np.ndarray
    metric: np.ndarray
    parts: list[np.ndarray]


class Metric(Joint):
    """A joint distribution with the shares of all its factors, on one pattern.

    `sample` holds draws from a fixed seed, from which it learns scales and finds kinks.
    """

    def __init__(self, reading: Reading, fixed: Values) -> None:
        super().__init__(reading, fixed)
        size = self.size + sum(v.layout.size for v in reading.observed)
        self.sample = self.draw(int(np.clip(2**20 // size, 32, 1024)), np.random.default_rng(0))
        self.few = select(self.sample, slice(count(self.sample) // 8))
        self.centre, self.spread = tails.centre_and_spread(self.flatten(self.sample))
        self._require_continuous()
        self._scored: list[Var] = []  # the factors with no closed form
        self.shares = [share for share in self._shares() if len(share.keys)]
        diagonal = np.arange(self.size) * (self.size + 1)
        self.keys = np.unique(np.concatenate([diagonal, *(s.keys for s in self.shares)]))
        self._places = [np.searchsorted(self.keys, share.keys) for share in self.shares]
        self.width = max(size, len(self.keys), *(share.width for share in self.shares))
        self.varying = set().union(*(s.movers for s in self.shares)) & {v.u for v in self.drawn}
        self._constant = {s: s(first(self.sample)) for s in self.shares if not s.movers}
        self._require_true_draws()

    def _require_continuous(self) -> None:
        reading, wrt = self.reading, [v.u for v in self.random]
        xs, point = [v.x for v in reading.parameters], self.on_user_scale(first(self.sample))
        for v in self.random:
            conditions.require_unwrapped(v, self.sample[v.u])
        for v in self.integrated + self.simulated:
            require_fixed_support(reading, v, point)
        logps = {v: reading.factors[v.name].logp for v in self.pieces}
        heads = [(v, h) for v, logp in logps.items() for h in conditions.heads(logp, v.x, xs)]
        graphs = reading.unconstrained([head for _, head in heads])
        found = conditions.roughness(graphs, wrt, self.few)
        self._kinked = {heads[i][0].name for i in found.kinked}
        broken = {heads[i][0]: used for i, used in found.broken.items()}
        if wrt and (general := [v for v in self.drawn if self.pieces[v] is None]):
            terms = stabilise([self.logp[v] for v in general])
            walls = Branches(terms, [[]] * len(terms), wrt).near(self.few).broken
            broken |= {general[i]: used for i, used in walls.items()}
        for v, used in broken.items():
            parts = np.split(used, np.cumsum([self.sample[u][0].size for u in wrt])[:-1])
            movers = [w.name for w, part in zip(self.random, parts, strict=True) if part.any()]
            raise conditions.jump(v.name, movers)
        for v in self.integrated + self.simulated if self.fixed else ():
            if stepped := only_by_steps(reading, [h for owner, h in heads if owner is v], point):
                raise conditions.jump(v.name, stepped)

    def _shares(self) -> Iterator[Share]:
        point, groups = first(self.sample), list[set[Var]]()
        # Rejection tilts the ancestors of a cut variable, so their scores go with its own.
        for group in (set(self.ancestors(v)) for v in self.random if is_cut(v)):
            joined = group.union(*(other for other in groups if other & group))
            groups = [other for other in groups if not other & group] + [joined]
        for members in ([v for v in self.drawn if v in group] for group in groups):
            self._scored += members
            total = pt.add(*(self.logp[v].sum() for v in members))
            yield Share(self.reading, members[0].name, stabilise([total]), point)
        for v, pieces in self.pieces.items():
            if v in self._scored:
                continue
            for piece in pieces or ():
                yield from closed_shares(self.reading, v.name, piece, point)
            if pieces is None and depends([self.logp[v]], self.wrt):
                self._scored.append(v)
                yield Share(self.reading, v.name, [self._independent_rows(v, point)], point)

    def _independent_rows(self, v: Var, point: Values) -> Variable:
        (logp,) = stabilise([self.logp[v]])
        own = [w.u for w in self.drawn if w.rv.owner is v.rv.owner]  # with its imputed part
        (pattern,) = dependence([logp], own, point)
        return logp if pattern.column_counts().max(initial=0) <= 1 else logp.sum()

    def _require_true_draws(self) -> None:
        """Test the densities that have no closed form: their scores must integrate by parts."""
        if not self._scored:
            return
        suspect = np.zeros(self.size, bool)
        for share in (s for s in self.shares if not isinstance(s, ClosedShare)):
            suspect[share.keys // self.size] = True
        random = np.zeros((self.size, 1))
        for v in self.random:
            random[self.blocks[v.u]] = 1
        score = np.hstack([self.score(values) for values in self.in_passes(self.sample)])
        terms = tails.stein_terms(
            score, random, self.flatten(self.sample), self.centre, self.spread
        )
        if (failed := suspect & tails.off_zero(terms.sum(axis=2), (terms**2).sum(axis=2))).any():
            raise conditions.mismatch(_names(self._scored), self.names(failed))

    def in_passes(self, values: Values, width: int = 0) -> Iterator[Values]:
        """Cut draws into batches that fit in cache."""
        return (select(values, part) for part in passes(count(values), max(width, self.width)))

    @cached_property
    def _stand_ins(self) -> dict[Share, np.ndarray]:
        """A robust mean of each share that jumps, or that is a few squared scores."""
        found = {}
        for share in filter(self._is_rough, self.shares):
            parts = [
                share(values) / _level(share, values) for values in self.in_passes(self.sample)
            ]
            draws = np.nan_to_num(np.hstack(parts), posinf=0, neginf=0)
            diagonal = share.keys % (self.size + 1) == 0
            usual = np.quantile(draws[diagonal], 0.8, axis=1, keepdims=True)
            sizes = (draws[diagonal] / np.where(usual > 0, usual, np.inf)).mean(axis=0)
            weights = 1 / np.maximum(sizes / 10, 1)
            mean = draws @ weights / len(weights)
            found[share] = (mean * (1 + diagonal * diagonal.sum() / len(weights)))[:, None]
        return found

    def _is_rough(self, share: Share) -> bool:
        if isinstance(share, ClosedShare):
            return share.name in self._kinked and bool(share.slopes.movers)
        if share.name in _names(self.random) or share.slopes.jacobian.shape[0] < 4:
            return True
        found = conditions.roughness(share.graphs, [v.u for v in self.random], self.few)
        return bool(found.kinked or found.broken)

    def _add_up(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        total = np.zeros((len(self.keys), max((part.shape[1] for part in parts), default=1)))
        for place, part in zip(self._places, parts, strict=True):
            total[place] += part
        return total

    def _parts(self, values: Values) -> list[np.ndarray]:
        return [s(values) if s.movers else self._constant[s] for s in self.shares]

    def _smooth(self, share: Share, values: Values, exact: np.ndarray | None = None) -> np.ndarray:
        if share in self._stand_ins:
            return self._stand_ins[share] * _level(share, values)
        return share(values) if exact is None else exact

    def information(self, values: Values) -> np.ndarray:
        """Return J's integrand: (entry, draw), with one column if it does not vary."""
        return self._add_up(self._parts(values))

    def local(self, values: Values) -> Local:
        """Return J's integrand and M."""
        exact = self._parts(values)
        parts = [self._smooth(s, values, x) for s, x in zip(self.shares, exact, strict=True)]
        information = self._add_up(exact)
        return Local(information, self._add_up(parts) if self._stand_ins else information, parts)

    def metric_after(
        self, before: Local, values: Values, moved: set[Variable]
    ) -> np.ndarray | None:
        """Return M after a step in the symbols `moved`, or None if it is as before."""
        if moved.isdisjoint(self.metric_movers):
            return None
        pairs = zip(self.shares, before.parts, strict=True)
        return self._add_up([self._smooth(s, values) if s.movers & moved else x for s, x in pairs])

    @cached_property
    def metric_movers(self) -> set[Variable]:
        """The symbols on which M depends."""
        live = [s for s in self.shares if s not in self._stand_ins or isinstance(s, ClosedShare)]
        return set().union(*(share.movers for share in live))

    def data_noise(self, values: Values, rng: np.random.Generator, copies: int) -> np.ndarray:
        """Return vectors with the covariance of the integrated data's score, given `u`."""
        out = np.zeros((self.size, copies, count(values)))
        for share in self.shares:
            if isinstance(share, ClosedShare) and share.name in _names(self.integrated):
                share.add_noise(values, rng, out)
        return out

    def targets(self, names: Sequence[str] | None) -> Targets:
        """Return the named quantities, by default the parameters."""
        names = tuple(_names(self.reading.parameters) if names is None else dict.fromkeys(names))
        if names not in self._targets:
            self._targets[names] = Targets(self, names, self.few)
        return self._targets[names]

    @cached_property
    def _targets(self) -> dict[tuple[str, ...], Targets]:
        return {}

    def rays(self, movers: set[Variable], depth: float) -> Iterator[Ray]:
        """Yield pairs of points in each tail of the priors behind `movers`."""
        return rays(self, first(self.sample), self.centre, self.spread, movers, depth)

    def middle(self) -> np.ndarray:
        """Return the closed forms' sum where each coordinate is 0 if typical, else its median."""
        centre = np.where(abs(self.centre) < self.spread, 0, self.centre)
        middle = {
            v.u: centre[self.blocks[v.u]].reshape(self.sample[v.u].shape[1:]) for v in self.random
        }
        point = first(self.sample) | middle
        data = {v.u for v in self.simulated}  # they would not fit that point
        usable = [isinstance(s, ClosedShare) and data.isdisjoint(s.movers) for s in self.shares]
        return self._add_up([x * use for x, use in zip(self._parts(point), usable, strict=True)])[
            :, 0
        ]

    def overflow(self, coordinates: np.ndarray) -> Exception:
        """Return the refusal of draws at which these coordinates' information is not finite."""
        return conditions.overflow(self.names(coordinates))


def metric(reading: Reading, fixed: Values | None = None) -> Metric:
    """Return the joint distribution given the `fixed` values. With none fixed, it is kept."""
    if fixed:
        return Metric(reading, fixed)
    key = (Metric, *families.REGISTERED.items())
    if key not in reading.cache:
        reading.cache[key] = Metric(reading, {})
    return reading.cache[key]


def _level(share: Share, values: Values) -> np.ndarray | float:
    """Return the mean weight of a share with one parameter, which is continuous at a kink."""
    if isinstance(share, ClosedShare) and len(share.group) == 1:
        return share.weights(values).values.mean(axis=1) + 1e-300
    return 1.0


def _names(variables: Sequence[Var]) -> list[str]:
    return [v.name for v in variables]
