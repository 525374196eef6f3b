"""An information matrix that is a mean over a prior, and whose entries may be infinite."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import inv

from pymc_ig.bayesian import van_trees
from pymc_ig.bayesian.joint import Draws, JointSource, Quantities, named, stream
from pymc_ig.bayesian.van_trees import VanTrees, diverging
from pymc_ig.core import budget, layout
from pymc_ig.core.calls import public
from pymc_ig.core.errors import listing
from pymc_ig.core.layout import listed
from pymc_ig.core.memory import require_memory
from pymc_ig.engine.batches import Values
from pymc_ig.information.algebra import (
    Gradient,
    SourceMatrix,
    with_identity_rows,
    with_infinities,
)
from pymc_ig.information.bound import Bound
from pymc_ig.information.fisher import Seed
from pymc_ig.information.matrix import Information
from pymc_ig.model.charts import Chart
from pymc_ig.model.local.prior_predictive import SMALLER
from pymc_ig.numerics.integration import pareto
from pymc_ig.numerics.integration.jackknife import BATCHES, leave_one_out
from pymc_ig.numerics.integration.mean import BatchMean, DrawSchedule
from pymc_ig.numerics.linalg.gram import Gram, congruent, product

_TOLERANCE = 0.01  # the relative error of the diagonal that the default draws aim at
_UNRELIABLE = 0.7  # the Pareto k̂ above which a mean and its error are too small (Vehtari et al.)
_HOPELESS = 1.5  # the k̂ above which the mean is taken as infinite: well clear of 1
_SURE = 4000  # draws, before a tail is called heavy
_MOST_KEPT = 2e7  # values stored for k̂


class AveragedInformation(Information):
    """Information that is a mean over a prior. Entries may be infinite."""

    def __init__(
        self,
        source: JointSource,
        chart: Chart,
        hybrid: bool,
        draws: int | None,
        random_seed: Seed,
        notes: Sequence[str] = (),
        fixed: Values | None = None,
    ) -> None:
        rng = np.random.default_rng(random_seed)
        self._source, self._draws, self._seed = source, draws, rng.integers(2**63)
        self._jacobians: dict[Quantities, tuple[BatchMean, np.ndarray, list[str]]] = {}
        self._mean, self._infinite, own_notes = _information(source, draws, rng)
        self._known = self._infinite[van_trees.diagonal(source)]
        self._textbook = VanTrees(source, self._mean, self._known, hybrid)
        carries, vanished = self._changes_of_scale(chart)
        own_notes += self._mean_jacobian(source.targets(None))[2] if chart.space == "user" else []
        matrix = _transformed(van_trees.symmetric(source, self._mean.value), carries[0])
        marks = van_trees.symmetric(source, 1.0 * self._infinite)
        infinite = _transformed(marks, abs(carries[0])) != 0
        self._alone, self._carries = infinite.diagonal(), carries
        signs = sparse.csr_array(infinite - 2.0 * infinite.multiply(matrix < 0))

        def finite(whole: sparse.csr_array) -> sparse.csr_array:
            return sparse.csr_array(whole - whole.multiply(infinite))

        batches = []
        if self._mean.draws or len(carries) > 1:
            for i, entries in enumerate(leave_one_out(list(self._mean.batches))):
                carry = carries[(i + 1) % len(carries)]
                without = _transformed(van_trees.symmetric(source, entries), carry)
                batches.append(finite(BATCHES * matrix - (BATCHES - 1) * without))
        title = "hybrid information" if hybrid else "Bayesian information"
        gram = with_identity_rows(matrix, self._alone)
        super().__init__(title, chart, fixed or {}, gram, batches, [*notes, *own_notes])
        self._finite, self._marks = Gram([], finite(matrix)), (signs, vanished)
        self.matrix = with_infinities(matrix, *self._marks)[1]

    @cached_property
    def mcse(self) -> sparse.csr_array:
        """The Monte Carlo standard error of each finite entry."""
        return with_infinities(super().mcse, *self._marks)[0]

    def _source_matrix(self) -> SourceMatrix:
        parts = self._chart, self._finite, self._batches, self._point, self._gradient
        return SourceMatrix(*parts, False, *self._marks)

    def _gradient(self, name: str) -> Gradient:
        """Return E[∇ψ] in the matrix's coordinates."""
        free = name in [v.name for v in self._chart.reading.parameters]
        quantities = self._source.targets(None if free else [name])
        mean, diverges, notes = self._mean_jacobian(quantities)
        block, carries = layout.blocks(quantities.layouts)[name], self._carries

        def carried(entries: np.ndarray, carry: sparse.csr_array) -> sparse.csr_array:
            places, shape = (quantities.rows, quantities.cols), (quantities.size, carry.shape[0])
            return product(sparse.csr_array((entries, places), shape)[block], carry)

        others = leave_one_out(list(mean.batches)) if mean.draws or len(carries) > 1 else ()
        return Gradient(
            next(own for own in quantities.layouts if own.name == name),
            carried(mean.value, carries[0]),
            [carried(x, carries[(i + 1) % len(carries)]) for i, x in enumerate(others)],
            carried(1.0 * diverges, abs(carries[0])),
            notes,
        )

    def _changes_of_scale(self, chart: Chart) -> tuple[list[sparse.csr_array], np.ndarray]:
        """Return A⁻¹ for A = E[∂θ/∂u], then the same without each batch; and A's infinite rows."""
        source = self._source
        if chart.space != "user":
            return [sparse.eye_array(source.size, format="csr")], np.zeros(source.size, bool)
        quantities = source.targets(None)
        mean, diverges, _ = self._mean_jacobian(quantities)
        starts = layout.blocks(quantities.layouts).values()
        kept = np.concatenate(
            [
                block.start + (np.arange(part.size) if part.kept is None else part.kept)
                for part, block in zip(chart.layouts, starts, strict=True)
            ]
        )
        means = [mean.value, *(leave_one_out(list(mean.batches)) if mean.draws else ())]
        places, shape = (quantities.rows, quantities.cols), (quantities.size, source.size)
        inverses = _invert([sparse.csr_array((x, places), shape)[kept] for x in means])
        return inverses, np.isin(kept, quantities.rows[diverges])

    def _mean_jacobian(self, quantities: Quantities) -> tuple[BatchMean, np.ndarray, list[str]]:
        """Return the mean of the Jacobian's entries, which of them are infinite, and notes."""
        if quantities not in self._jacobians:
            source, f, inputs = self._source, quantities.gradient, quantities.gradient_inputs
            diverges = diverging(source, f, inputs, len(quantities.rows), 100) != ""
            # An entry's error matters in so far as it moves the element.
            watched = ~diverges & (np.bincount(quantities.rows)[quantities.rows] == 1)
            rng = np.random.default_rng(self._seed)
            mean, shape, _ = _average(
                source, f, bool(inputs), watched, self._draws, rng, quantities.width
            )
            names = np.array(layout.labels(quantities.layouts) if mean.draws else [], object)
            notes = []
            heavy = quantities.rows[watched][shape > _UNRELIABLE]
            if heavy.size:
                notes.append(f"{listing(names[heavy])}: heavy tails make .mcse too small.")
            self._jacobians[quantities] = mean, diverges, notes
        return self._jacobians[quantities]

    def variances(self, gradients: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
        """Return the bounds of quantities with these constant gradients, and their errors."""
        return super().variances(gradients @ sparse.diags_array(1.0 * ~self._alone))

    @public("Cramér-Rao bound")
    def crb(
        self, var_names: str | Sequence[str] | None = None, *, progressbar: bool = True
    ) -> Bound:
        """Return the textbook bound on mean squared error, E[∇ψ]ᵀ J⁻¹ E[∇ψ].

        Parameters
        ----------
        var_names
            Free variables or Deterministics; by default all continuous free variables. The answer
            is on the user's scale, whatever the matrix's.
        progressbar
            Whether to show progress once the call has run for two seconds.
        """
        quantities = self._source.targets(listed(var_names, "var_names") or None)
        mean, diverges, notes = self._mean_jacobian(quantities)
        variance, mcse = (f(quantities, mean) for f in (self._textbook.value, self._textbook.error))
        notes = [*self.notes, *notes, *self._why_infinite(variance)]
        unbounded = np.unique(quantities.rows[diverges & ~self._known[quantities.cols]])
        if unbounded.size:
            variance[unbounded] = np.inf
            names = listing(np.array(layout.labels(quantities.layouts))[unbounded])
            notes.append(
                f"No estimator of {names} has a finite risk: the prior has no mean, and the "
                "information is finite. ig.bayesian_crb gives a finite bound with the tail damped."
            )
        return Bound(
            f"Cramér-Rao bound from the {self.title}",
            layout.to_dataset(quantities.layouts, variance),
            layout.to_dataset(quantities.layouts, np.where(np.isinf(variance), 0, mcse)),
            tuple(dict.fromkeys(notes)),
        )


def _information(
    source: JointSource, draws: int | None, rng: np.random.Generator
) -> tuple[BatchMean, np.ndarray, list[str]]:
    """Return the mean of J's entries, which of them are infinite, and notes."""
    own, size = van_trees.diagonal(source), len(source.keys)
    job = f"Averaging an information matrix with {size:,} entries"
    require_memory(64 * BATCHES * size if source.varying else 0, job, SMALLER)
    causes = diverging(source, source.information, source.varying, size, 15)
    watched = np.isin(np.arange(size), own) & (causes == "")

    def information(values: Draws) -> np.ndarray:
        with np.errstate(all="ignore"):
            entries = source.information(values)
        entries[causes != ""] = np.nan_to_num(entries[causes != ""]).clip(-1e100, 1e100)
        van_trees.require_finite(source, entries)
        return entries

    varies = bool(source.varying)
    mean, watched_shape, largest = _average(source, information, varies, watched, draws, rng)
    shape, most = np.zeros(size), np.full(size, np.inf)
    shape[watched], most[watched] = watched_shape, largest
    van_trees.require_seen(source, most[own])
    hopeless = (shape[own] > _HOPELESS) & (shape[own] > 1 + 4 * pareto.shape_error(mean.draws))
    i, j = np.divmod(source.keys, source.size)
    infinite = (causes != "") | (hopeless[i] & hopeless[j])
    # An entry is at most the geometric mean of its two diagonal entries.
    infinite &= infinite[own][i] | infinite[own][j]
    ignored = infinite[own] | (mean.value[own] == 0)
    error = mean.mcse[own] / np.where(ignored, np.inf, mean.value[own])
    notes = _notes(source, mean.draws, causes[own], shape[own], hopeless, error)
    return mean, infinite, list(notes)


def _notes(
    source: JointSource,
    draws: int,
    causes: np.ndarray,
    shape: np.ndarray,
    hopeless: np.ndarray,
    error: np.ndarray,
) -> Iterator[str]:
    who = partial(named, source.layouts)
    if draws:
        yield f"A Monte Carlo mean over {draws:,} draws of the prior; see .mcse."
    advice = "so the textbook bound there is 0. Use ig.bayesian_crb."
    for cause in dict.fromkeys(causes[causes != ""]):
        yield (
            f"The information about {who(causes == cause)} is infinite: it grows faster than the "
            f"prior of {cause} falls off, as far out as any simulation could go, {advice}"
        )
    if hopeless.any():
        yield (
            f"The information about {who(hopeless)} is taken as infinite: its draws have no mean "
            f"(Pareto k̂ up to {shape.max():.1f}), {advice}"
        )
    heavy = (shape > _UNRELIABLE) & ~hopeless
    if heavy.any():
        yield (
            f"A few draws dominate the information about {who(heavy)} (Pareto k̂ up to "
            f"{shape[heavy].max():.1f}): it and its .mcse are probably too small. Use "
            "ig.bayesian_crb."
        )
    imprecise = (error > 2 * _TOLERANCE) & (shape <= _UNRELIABLE)
    if imprecise.any():
        yield f"The error is up to {error[imprecise].max():.0%} for {who(imprecise)}. Raise draws=."


def _average(
    source: JointSource,
    f: Callable[[Draws], np.ndarray],
    varies: bool,
    watched: np.ndarray,
    draws: int | None,
    rng: np.random.Generator,
    width: int = 0,
) -> tuple[BatchMean, np.ndarray, np.ndarray]:
    """Return the mean of `f`, and k̂ and the largest draw of the entries `watched`."""
    mean, n = BatchMean(), np.count_nonzero(watched)
    if not varies:
        mean.add(f(source.draw(1, rng)).T, varies=False)
        return mean, np.zeros(n), np.full(n, np.inf)
    work = max(width, source.width) + source.overhead
    schedule = DrawSchedule(
        first=draws or np.clip(budget.BAYESIAN_INFORMATION_LEAST / work, 400, 20_000),
        most=draws or np.clip(budget.BAYESIAN_INFORMATION_MOST / work, 400, 500_000),
    )
    kept, largest = list[np.ndarray](), np.zeros(n)
    for more in schedule:
        for values in stream(source, more, rng, width):
            x = f(values)
            if mean.draws * n < _MOST_KEPT:
                kept.append(abs(x[watched]))
            largest = np.maximum(largest, abs(x[watched]).max(axis=1))
            mean.add(x.T)
        shape = pareto.pareto_shape(np.hstack(kept))
        size = abs(mean.batches[:, watched]).mean(axis=0)
        errors = mean.mcse[watched] / np.where(size > 0, size, 1)
        error = errors[shape < _UNRELIABLE].max(initial=0)
        if mean.draws < _SURE and (shape > _UNRELIABLE).any():  # k̂ of a few draws is mostly noise
            error = np.inf
        schedule.require(mean.draws * (error / _TOLERANCE) ** 2, margin=1.2, growth=(1.5, 10))
    return mean, shape, largest


def _transformed(matrix: sparse.csr_array, change: sparse.sparray) -> sparse.csr_array:
    changed = congruent(matrix, change)
    return sparse.csr_array(changed + changed.T) / 2


def _invert(matrices: list[sparse.csr_array]) -> list[sparse.csr_array]:
    """Invert matrices that are diagonal but for a few coupled coordinates."""
    i, j = sum(map(abs, matrices[1:]), abs(matrices[0])).nonzero()
    coupled = np.union1d(i[i != j], j[i != j])
    alone = ~np.isin(np.arange(matrices[0].shape[0]), coupled)
    place = sparse.eye_array(len(alone), format="csr")[coupled]
    blocks = [(place @ x @ place.T).tocsc() for x in matrices]

    def placed(block: sparse.csc_array) -> sparse.sparray:
        return place.T @ (inv(block) if len(coupled) else block) @ place

    first = placed(blocks[0])  # a linear transform, as a zero sum's, has the same in all
    return [
        sparse.diags_array(alone / np.where(alone, x.diagonal(), 1), format="csr")
        + (first if (abs(block - blocks[0]) > 1e-13 * abs(blocks[0])).nnz == 0 else placed(block))
        for x, block in zip(matrices, blocks, strict=True)
    ]
