"""The levels of a hierarchy at a point: its random effects, each in its centred form."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.core.layout import Layout, blocks
from pymc_ig.engine.analysis.degree import degree
from pymc_ig.engine.batches import Values
from pymc_ig.engine.derivatives.jacobian import Jacobian
from pymc_ig.model.cache import per_reading
from pymc_ig.model.charts import chart
from pymc_ig.model.distributions.closed_form import parameters
from pymc_ig.model.distributions.ranges import example_values
from pymc_ig.model.distributions.registry import rules, split
from pymc_ig.model.distributions.transforms import is_unbounded
from pymc_ig.model.inputs.points import is_imputed
from pymc_ig.model.reading import Reading, Var
from pymc_ig.model.reduced import Reduced
from pymc_ig.model.structure.dag import sources
from pymc_ig.model.structure.effects import Effect, random_effects
from pymc_ig.model.structure.level_factor import LevelFactor, LevelPrior
from pymc_ig.model.structure.non_centred import CentredForm, fixed_scales
from pymc_ig.model.structure.scaled_effects import CovarianceRoot, named_layout

GIVE_VALUES = (
    "Sum it out in the model, as pm.Mixture does, or pass at= as a dict with a value for each "
    "variable; the discrete values then count as data."
)


@dataclass
class Level:
    """A random effect, with what `hierarchy` reports of it."""

    variable: str
    layout: Layout  # of the effects, which a Deterministic may name
    centred: bool
    above: list[str]  # its hyperparameters
    can_uncentre: bool  # its distribution has a non-centred form
    imputed: bool
    factor: LevelFactor

    @cached_property
    def axis(self) -> int:
        """The axis of the groups: the longest along which the scales are shared."""
        shape, factor = self.layout.shape or (1,), self.factor
        shared = np.array(shape) > 1
        if factor.cov_slopes:
            k = next(iter(factor.cov_slopes.values())).shape[-1]
            shared &= (self.layout.size // k) % np.array(shape) == 0
        elif factor.sd_slopes and factor.sd_slopes[0].shape[0] == self.layout.size:
            used = sparse.hstack(factor.sd_slopes) != 0
            marks = (used @ np.cos(np.arange(used.shape[1]))).reshape(shape)
            shared &= [not np.ptp(marks, axis=axis).any() for axis in range(len(shape))]
        return int(np.argmax(shape * shared if shared.any() else shape))

    @property
    def groups(self) -> int:
        return (self.layout.shape or (1,))[self.axis]


_visible = per_reading(Reduced)


class Levels:
    """A model's levels at a point.

    Attributes
    ----------
    plain, reading
        The model as written, and the same with the `scales` constant where they multiply an effect.
    summed
        The discrete latents that the point leaves out, which are to be summed out.
    scales
        The scales of the non-centred levels.
    blocks, tangents
        Each parameter's unconstrained coordinates, and ∂ elements / ∂ those coordinates.
    """

    def __init__(self, whole: Reading, point: Values) -> None:
        self.plain = plain = _visible(whole, ())
        self.summed = [v for v in plain.free if v.x not in point]
        for v in plain.parameters:
            if self.summed and sources(plain, [plain.factors[v.name].logp], self.summed):
                raise NotDefinedError(
                    f"The prior of {v.name!r} depends on the discrete "
                    f"{listing(repr(z.name) for z in self.summed)}. {GIVE_VALUES}"
                )
        point = {**example_values(whole), **point} if self.summed else point
        self.chart = chart(plain, "unconstrained")
        self.blocks = dict(zip(plain.parameters, blocks(self.chart.layouts).values(), strict=True))
        self.tangents = self.chart.jacobian(point)
        self.element_blocks = blocks([v.layout for v in plain.parameters])
        effects = {v: effect for v, effect in random_effects(whole).items() if v in self.blocks}
        forms: dict[Var, CentredForm] = {}
        roots: dict[Var, CovarianceRoot] = {}
        for v, effect in effects.items():
            form = effect.centred_form(point)
            if form and form.matrix_product is not None:
                root = CovarianceRoot.of(plain, v, form.matrix_product, point)
                if root:
                    forms[v], roots[v] = form, root
            elif form:
                forms[v] = form
        self.scales = list(dict.fromkeys(scale for v in forms for scale in effects[v].scales))
        self.reading = fixed_scales(whole, tuple(v for v in forms if effects[v].scales))
        self.point = self.chart.locate(self.reading.with_copies(point))
        self.levels = [
            self._level(v, effect, forms.get(v), roots.get(v))
            for v, effect in effects.items()
            if v in forms or effect.parents
        ]

    def is_at(self, point: Values) -> bool:
        """Say whether this is the point at which the levels were found."""
        given = [v.x for v in self.plain.free if v.x in point]
        same = (np.allclose(point[x], self.point[x], rtol=1e-10, atol=0) for x in given)
        return len(given) + len(self.summed) == len(self.plain.free) and all(same)

    @property
    def has_nonlinear_means(self) -> bool:
        """Whether levels and data are all Normal, with means that are not linear in the parameters.

        A loading or an autoregression then moves the data's covariance, as a scale does.
        """
        reading, means = self.reading, []
        names = {level.variable for level in self.levels}
        for v in [*(v for v in self.blocks if v.name in names), *reading.observed]:
            rv = reading.distribution(v)
            for part, _ in split(rv, v.x):
                if not rules(part).is_normal:
                    return False
                means += reading.on_values(parameters(part)[:1], v.name)
        return bool(names) and not self.summed and degree(means, [v.x for v in self.blocks]) > 1

    def gradients(self, v: Var) -> sparse.csr_array:
        """Return the gradients of a variable's elements."""
        return self.tangents[self.element_blocks[v.name]]

    def elements(self, v: Var) -> sparse.csr_array:
        """Return the gradients of a variable's elements in its own coordinates."""
        return self.gradients(v) @ self.selector(v).T @ self.selector(v)

    def from_user(self) -> sparse.csr_array:
        """Return ∂u / ∂ the coordinates on the user's scale."""
        forward = Jacobian(self.plain.forward.outputs, [v.x for v in self.blocks], self.point)
        return forward(self.point).mean() @ chart(self.plain, "user").jacobian(self.point)

    def selector(self, v: Var) -> sparse.csr_array:
        """Return the rows of the identity that select a variable's coordinates."""
        block, size = self.blocks[v], self.tangents.shape[1]
        return sparse.eye_array(block.stop - block.start, size, k=block.start, format="csr")

    def _level(
        self, v: Var, effect: Effect, form: CentredForm | None, root: CovarianceRoot | None
    ) -> Level:
        prior = LevelPrior(self, v, form)
        layout, above, factor = v.layout, list(effect.parents), prior.factor()
        if root:
            layout, factor = root.layout, prior.rotated(factor, root, effect.scales)
        elif form:
            layout = named_layout(self.plain, v, self.point)
        if layout is not v.layout:
            above = sources(self.plain, [self.plain.quantity(layout.name)])
        elif form:
            above += effect.scales
        can_uncentre = is_unbounded(v) or rules(self.reading.distribution(v)).of_log
        names = [p.name for p in self.plain.parameters if p in above and p is not v]
        return Level(
            v.name, layout, not form, names, can_uncentre, is_imputed(self.plain, v), factor
        )
