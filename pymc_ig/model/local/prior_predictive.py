"""The local information of a joint distribution, draw by draw.

Its mean is the Bayesian information J. The metric M of the weighted bound is the same sum, with
a smooth replacement for each term that jumps or may vanish.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_ig.core import budget
from pymc_ig.core.memory import require_memory
from pymc_ig.engine.analysis.dependence import dependence
from pymc_ig.engine.batches import Values, count, first, select
from pymc_ig.engine.queries import depends
from pymc_ig.model.cache import per_reading
from pymc_ig.model.checks import bayesian
from pymc_ig.model.checks.continuity import (
    require_regular_joint,
    require_true_draws,
    require_true_spread,
)
from pymc_ig.model.checks.smoothness import nonsmooth_under_prior
from pymc_ig.model.distributions.closed_form import ClosedForms
from pymc_ig.model.distributions.custom import is_handwritten
from pymc_ig.model.distributions.prior_information import approximate_prior_forms
from pymc_ig.model.distributions.registry import rules
from pymc_ig.model.distributions.transforms import has_custom_transform, is_log_scale
from pymc_ig.model.inputs.arguments import known_names, selected
from pymc_ig.model.local.by_draw import BatchTerm, ClosedFormTerm, closed_form_terms
from pymc_ig.model.local.joint import JointDistribution
from pymc_ig.model.local.quantities import BoundedQuantities
from pymc_ig.model.local.smooth_metric import SmoothMetric
from pymc_ig.model.local.tail_probes import TailProbe, tail_probes
from pymc_ig.model.reading import Reading, Var, stabilise
from pymc_ig.numerics.integration import stein
from pymc_ig.numerics.passes import passes

_LEAST_PILOT = 32  # draws of the fixed sample, which give spreads good to about a fifth
_MOST_PILOT = 1024  # more would not improve the scales or the tests
_BYTES = 64  # for each element of each draw in the fixed sample
_COPIES = 3  # of the integrated data's score
SLOW_DRAW = 20_000  # array elements that cost as much as one draw in a Python loop
SMALLER = "Use a design with fewer observations or groups."


@dataclass
class InformationAndMetric:
    """J's integrand and M at a batch of draws, (entry, draw), and the terms in them."""

    information: np.ndarray
    metric: np.ndarray
    parts: dict[BatchTerm | SmoothMetric, np.ndarray]


class PriorPredictive(JointDistribution):
    """A joint distribution with the terms of all its factors, on one pattern.

    It learns scales and finds kinks on draws from a fixed seed, so those are no source of error.
    """

    def __init__(self, reading: Reading, fixed: Values) -> None:
        super().__init__(reading, fixed)
        size = self.size + sum(v.layout.size for v in reading.observed)
        n = int(np.clip(budget.PRIOR_PILOT // size, _LEAST_PILOT, _MOST_PILOT))
        kept = self.size + sum(v.layout.size for v in self.simulated)
        job = f"Drawing from a prior of {self.size:,} elements, with its data,"
        require_memory(_BYTES * n * kept + _BYTES * 8 * size, job, SMALLER)
        self._sample = self.draw(n, np.random.default_rng(0))
        self._few = select(self._sample, slice(count(self._sample) // 4))
        self._point = first(self._sample)
        self.centre, self.spread = stein.centre_and_spread(self.flatten(self._sample))
        self.units = {  # the spreads, by symbol
            u: self.spread[block].reshape(self._point[u].shape) for u, block in self.blocks.items()
        }
        self._kinked = require_regular_joint(self, self._few)

        self._scored: list[Var] = []  # the factors with no closed form
        self._scored_by_term: dict[str, list[Var]] = {}
        with np.errstate(all="ignore"):
            self._terms = [term for term in self._exact_terms() if len(term.keys)]
            self._approximate = {
                name: self._approximate_terms(some) for name, some in self._scored_by_term.items()
            }

        # The entries that any term fills, numbered row · size + column.
        every = self._terms + [term for some in self._approximate.values() for term in some]
        diagonal = np.arange(self.size) * (self.size + 1)
        self.keys = np.unique(np.concatenate([diagonal, *(term.keys for term in every)]))
        self._places: dict[Any, np.ndarray] = {}  # where each term's keys are among these
        self.width = max(size, len(self.keys), *(term.width for term in every))
        self.overhead = SLOW_DRAW if self._simulator and self._simulator.slow else 0
        self.varying = set().union(*(t.inputs for t in self._terms)) & {v.u for v in self.drawn}
        self._targets: dict[tuple[str, ...], BoundedQuantities] = {}
        self._require_true_draws()

    def _require_true_draws(self) -> None:
        """Check the factors whose information is that of simulated scores."""
        general = [t.keys // self.size for t in self._terms if not isinstance(t, ClosedFormTerm)]
        if general:
            touched = np.isin(np.arange(self.size), np.concatenate(general))
            require_true_draws(self, self.in_passes(self._sample), self._scored, touched)
        for v in self._scored:
            if is_handwritten(v.rv) and not has_custom_transform(v):
                root = np.sqrt(self.frequencies.get(v, 1.0))
                rows = self._independent_rows(v) / np.where(root > 0, root, 1)
                require_true_spread(v.name, rows, self.units, list(self.in_passes(self._sample)))

    def _exact_terms(self) -> Iterator[BatchTerm]:
        """Yield the terms of J: closed forms where they exist, else scores' outer products."""
        groups: list[set[Var]] = []
        # Rejection tilts the ancestors of a restricted variable, so their scores go with its own.
        for group in (set(self.ancestors(v)) for v in self.random if has_custom_transform(v)):
            joined = group.union(*(other for other in groups if other & group))
            groups = [other for other in groups if not other & group] + [joined]
        for members in ([v for v in self.drawn if v in group] for group in groups):
            self._scored += members
            self._scored_by_term[members[0].name] = members
            total = pt.add(*(self.logp[v].sum() for v in members))
            yield BatchTerm(self.reading, members[0].name, stabilise([total]), self._point)
        for v, forms in self.forms.items():
            if v in self._scored:
                continue
            for form in forms or ():
                yield from closed_form_terms(self.reading, v.name, form, self._point)
            if forms is None and depends([self.logp[v]], self.wrt):
                self._scored.append(v)
                self._scored_by_term[v.name] = [v]
                yield BatchTerm(self.reading, v.name, [self._independent_rows(v)], self._point)

    def _independent_rows(self, v: Var) -> Variable:
        """Return the log density by element if those are independent, and otherwise its sum."""
        (logp,) = stabilise([self.logp[v]])
        own = [w.u for w in self.drawn if w.rv.owner is v.rv.owner]  # with its imputed part
        (pattern,) = dependence([logp], own, self._point)
        return logp if pattern.column_counts().max(initial=0) <= 1 else logp.sum()

    def _approximate_forms(self, v: Var) -> ClosedForms:
        if v in self.random:
            return self.forms[v] or approximate_prior_forms(self.reading, v)
        rv = self.reading.distribution(v)
        rule = rules(rv).approximate_fisher
        return rule(rv, v.x) if rule else None

    def _approximate_terms(self, members: Sequence[Var]) -> list[BatchTerm]:
        """Return closed forms near the information of all these factors, or none."""
        by_name = {v.name: self._approximate_forms(v) or [] for v in members}
        if not all(by_name.values()):
            return []
        return [
            term
            for name, forms in by_name.items()
            for form in forms
            for term in closed_form_terms(self.reading, name, form, self._point)
        ]

    def in_passes(self, values: Values, width: int = 0) -> Iterator[Values]:
        """Split draws into batches that fit in cache."""
        return (select(values, part) for part in passes(count(values), max(width, self.width) // 2))

    @cached_property
    def _metric_terms(self) -> list[BatchTerm | SmoothMetric]:
        """The terms of M."""
        terms = [t for term in self._terms for t in self._approximate.get(term.name) or [term]]
        return [
            self._smoothed(t) if self._needs_smoothing(t) else t.quick for t in terms if len(t.keys)
        ]

    def _smoothed(self, term: BatchTerm) -> SmoothMetric:
        """Return a smooth replacement. That of a prior scales with powers of positive parents."""
        members = [v for v in self._scored_by_term.get(term.name, ()) if v in self.random]
        above = {parent for v in members for parent in self.ancestors(v)[1:]}
        scales = [v.u for v in self.random if v in above and v.u in term.inputs and is_log_scale(v)]
        return SmoothMetric(term, list(self.in_passes(self._sample)), self.size, scales)

    def _needs_smoothing(self, term: BatchTerm) -> bool:
        """Say whether a term may jump or vanish, so that it cannot serve in the metric."""
        if isinstance(term, ClosedFormTerm):
            return term.name in self._kinked and bool(term.jacobian.inputs)
        is_prior_or_weighted = term.name in _names([*self.random, *self.frequencies])
        if is_prior_or_weighted or term.jacobian.shape[0] < 4:
            return True
        nonsmooth = nonsmooth_under_prior(term.graphs, [v.u for v in self.random], self._few)
        return bool(nonsmooth.kinked or nonsmooth.broken)

    @cached_property
    def metric_inputs(self) -> set[Variable]:
        """The symbols on which M depends."""
        return set().union(*(term.inputs for term in self._metric_terms))

    def _add_up(self, parts: Mapping[Any, np.ndarray]) -> np.ndarray:
        total = np.zeros((len(self.keys), max((x.shape[1] for x in parts.values()), default=1)))
        for term, part in parts.items():
            if term not in self._places:
                self._places[term] = np.searchsorted(self.keys, term.keys)
            total[self._places[term]] += part
        return total

    def information(self, values: Values) -> np.ndarray:
        """Return J's integrand: (entry, draw), with one column if it does not vary."""
        return self._add_up({term: term(values) for term in self._terms})

    def local(self, values: Values) -> InformationAndMetric:
        """Return J's integrand and M."""
        exact: dict[BatchTerm | SmoothMetric, np.ndarray] = {t: t(values) for t in self._terms}
        information = self._add_up(exact)
        if self._metric_terms == self._terms:
            return InformationAndMetric(information, information, exact)
        parts = {t: exact[t] if t in exact else t(values) for t in self._metric_terms}
        return InformationAndMetric(information, self._add_up(parts), parts)

    def metric_after(
        self, before: InformationAndMetric, values: Values, moved: set[Variable]
    ) -> np.ndarray | None:
        """Return M after a step in the symbols `moved`, or None if it is as before."""
        changed = {term: term(values) for term in self._metric_terms if term.inputs & moved}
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
        for term in self._terms:
            if isinstance(term, ClosedFormTerm) and term.name in integrated:
                term.add_noise(values, rng, out)
        return out

    def targets(self, names: Sequence[str] | None) -> BoundedQuantities:
        """Return the named quantities, by default the parameters."""
        names = tuple(selected(names, _names(self.reading.parameters), known_names(self.reading)))
        if names not in self._targets:
            self._targets[names] = BoundedQuantities(self, names, self._few)
        return self._targets[names]

    def tail_probes(self, inputs: set[Variable], depth: float) -> Iterator[TailProbe]:
        """Yield pairs of points in each tail of the priors behind `inputs`."""
        return tail_probes(self, self._point, self.centre, self.spread, inputs, depth)

    def middle(self) -> np.ndarray:
        """Return the closed forms' sum where each coordinate is 0 if typical, else its median."""
        centre, point = np.where(abs(self.centre) < self.spread, 0, self.centre), dict(self._point)
        for v in self.random:
            point[v.u] = centre[self.blocks[v.u]].reshape(point[v.u].shape)
        data = {v.u for v in self.simulated}  # they would not fit that point
        closed = [t for t in self._terms if isinstance(t, ClosedFormTerm) and not t.inputs & data]
        return self._add_up({term: term(point) for term in closed})[:, 0]

    def overflow(self, coordinates: np.ndarray) -> Exception:
        """Return the refusal of draws at which these coordinates' information is not finite."""
        return bayesian.overflow(self.names(coordinates))


def prior_predictive(reading: Reading, fixed: Values | None = None) -> PriorPredictive:
    """Return the joint distribution given the `fixed` values. With none fixed, it is kept."""
    return PriorPredictive(reading, fixed) if fixed else _with_none_fixed(reading)


@per_reading
def _with_none_fixed(reading: Reading) -> PriorPredictive:
    return PriorPredictive(reading, {})


def _names(variables: Sequence[Var]) -> list[str]:
    return [v.name for v in variables]
