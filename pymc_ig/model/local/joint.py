"""The joint distribution of the parameters and the data, in the coordinates `u`."""

from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_ig.engine.batches import Values
from pymc_ig.engine.derivatives.reverse import grad
from pymc_ig.engine.program import Program, rows
from pymc_ig.engine.queries import depends
from pymc_ig.model.charts import chart
from pymc_ig.model.checks import bayesian
from pymc_ig.model.checks.regularity import require_sound_gradients, require_symmetric_precision
from pymc_ig.model.distributions.custom import frequencies, unweighted
from pymc_ig.model.distributions.prior_information import prior_forms
from pymc_ig.model.distributions.registry import closed_forms, rules
from pymc_ig.model.reading import Reading, Var, stabilise
from pymc_ig.model.simulate import Simulator
from pymc_ig.model.structure.dag import factors_using, sources, with_ancestors
from pymc_ig.numerics.formulas import fisher


class JointDistribution:
    """The prior times the likelihood: its draws, log densities and scores.

    Variables in `fixed` keep their values and lose their priors; the others are `random`. Observed
    variables in `integrated` are never simulated: given `u`, the covariance of their score is
    known. The other ones that matter are `simulated`.
    """

    def __init__(self, reading: Reading, fixed: Values) -> None:
        self.reading, self.wrt = reading, [v.u for v in reading.parameters]
        self.layouts = chart(reading, "unconstrained").layouts
        self._vector = chart(reading, "unconstrained").vector
        self.blocks = dict(zip(self.wrt, self._vector.blocks, strict=True))
        self.size = self._vector.size
        self.fixed = [v for v in reading.free if v.x in fixed]
        self.random = bayesian.random_variables(reading, self.fixed)
        self._given = {**reading.data, **fixed}
        self.forms = {v: prior_forms(reading, v) for v in self.random}  # and those of the data
        self.integrated: list[Var] = []
        self.simulated: list[Var] = []
        for v in reading.observed:
            self._classify(v)
        self.drawn = self.random + self.simulated
        self._simulator = Simulator(reading, self.drawn) if self.drawn else None
        self._stabilised = {  # the parameters of those whose tails PyMC computes badly
            v: Program(reading.on_values(forms[0].params[1:], v.name))
            for v, forms in self.forms.items()
            if forms and v in self.random and rules(v.rv).stable_logp
        }
        self.frequencies = frequencies(reading, self.simulated)
        self.logp = {v: self._logp(v) for v in self.drawn}
        self._checks = {
            v: Program([c for c in reading.factors[v.name].checks if not depends([c], [v.x])])
            for v in self.forms
        }

    def _classify(self, v: Var) -> None:
        """File an observed variable as integrated or simulated, if it matters."""
        reading = self.reading
        is_parent = bool(factors_using(reading, v))
        if not v.layout.size or not (is_parent or sources(reading, [reading.factors[v.name].logp])):
            return
        require_symmetric_precision(reading, v)
        forms = self.forms[v] = closed_forms(reading.distribution(v), v.x)
        params = reading.on_values([p for form in forms or () for p in form.params], v.name)
        known = forms and not is_parent and not sources(reading, params, reading.observed)
        # The Dirichlet's form is a difference, so it has no root element by element.
        rooted = all(form.formula is not fisher.dirichlet for form in forms or ())
        (self.integrated if known and rooted else self.simulated).append(v)

    def _logp(self, v: Var) -> Variable:
        """Return the log density in `u`, with as many independent rows as its transform allows."""
        logp, known = self.reading.factors[v.name].logp, rules(v.rv)
        if v in self.frequencies:  # the root gives the score the variance that so many copies have
            logp = unweighted(logp)[1] * np.sqrt(self.frequencies[v])
        elif v in self._stabilised and known.stable_logp:
            logp = known.stable_logp(v.u, *self._stabilised[v].outputs)
        elif v in self.random and known.log_normaliser:
            logp = logp - known.log_normaliser(self.reading, v)
        elif v.transform is not None:
            jacobian = self.reading.transformed(v, "log_jac_det", v.u)
            ndim = min(logp.ndim, jacobian.ndim)
            logp = pt.add(*(x.sum(tuple(range(ndim, x.ndim))) for x in (logp, jacobian)))
        return self.reading.unconstrained([logp])[0]

    def draw(self, n: int, rng: np.random.Generator) -> dict[Variable, np.ndarray]:
        """Return `n` draws of `u` and of the simulated data, with the fixed values and the data."""
        values = self._given | (self._simulator(self._given, n, rng) if self._simulator else {})
        located = self.locate(values)
        for v, params in self._stabilised.items():
            redraw = rules(v.rv).redraw_tails
            if redraw:
                located[v.u] = redraw(rng, located[v.u], *params(values))
        bad = [v.name for v in self.drawn if not np.isfinite(located[v.u]).all()]
        if bad:
            raise bayesian.overflow(bad[:1])
        for v, checks in self._checks.items():
            if not all(map(np.all, checks(values))):
                parents = sources(self.reading, checks.outputs, self.drawn)
                raise bayesian.out_of_range(v.name, [p.name for p in parents])
        return located

    def locate(self, values: Values) -> dict[Variable, np.ndarray]:
        """Return values on the user's scale with the parameters in `u`."""
        located = {
            v.x: values[v.x] for v in self.reading.free if v.x in values and not v.continuous
        }
        located |= {v.x: values[v.x] for v in self.reading.observed}
        return located | dict(zip(self.wrt, self.reading.forward(values), strict=True))

    def on_user_scale(self, values: Values) -> dict[Variable, np.ndarray]:
        """Undo `locate`."""
        return {**values, **self.reading.on_user_scale(values)}

    def flatten(self, values: Values) -> np.ndarray:
        """Return the coordinates: (coordinate, draw)."""
        return self._vector.rows(values).T

    def moved(self, values: Values, step: np.ndarray) -> tuple[Values, set[Variable]]:
        """Return the values after a step (coordinate, draw), and the symbols that it moves."""
        steps = self._vector.split(step.T)
        new = {u: values[u] + own for u, own in steps.items() if own.any()}
        return {**values, **new}, set(new)

    def score(self, values: Values) -> np.ndarray:
        """Return the gradient of the density of all that is drawn: (coordinate, draw)."""
        return np.hstack(rows(self._score, values, derivatives=True)).T

    @cached_property
    def _score(self) -> Program:
        require_sound_gradients(self.reading)
        return Program(grad(stabilise(list(self.logp.values())), self.wrt), self.reading.backend)

    def ancestors(self, v: Var) -> list[Var]:
        """Return `v` and the drawn variables above it."""
        return with_ancestors(self.reading, [v], self.drawn)

    def names(self, coordinates: np.ndarray) -> list[str]:
        """Return the variables that own the marked coordinates."""
        return [v.name for v in self.reading.parameters if coordinates[self.blocks[v.u]].any()]
