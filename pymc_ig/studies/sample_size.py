"""`sample_size`: the least n at which a bound reaches its target, by a bracketing search."""

from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_ig.core.calls import public
from pymc_ig.core.errors import NotDefinedError, unknown_name
from pymc_ig.core.layout import Layout
from pymc_ig.core.progress import count_iteration
from pymc_ig.information.fisher import Seed
from pymc_ig.model.cache import read
from pymc_ig.model.inputs.arguments import by_name, known_names
from pymc_ig.model.inputs.points import At
from pymc_ig.model.potentials import Roles
from pymc_ig.model.reading import Reading
from pymc_ig.studies.assessment import AssessedStudy
from pymc_ig.studies.grid import require_returned
from pymc_ig.studies.plan import fixed_seed, warn_of
from pymc_ig.studies.sweep import bound_only, joined_tree

Seen = dict[int, tuple[float, float]]  # for each n, the ratio of bound to target and its error
_ROUNDING = 1 + 1e-9  # a bound that equals its target but for rounding has reached it
_FIRST_N = 16  # cheap, and enough for most models to be identified


@public("Finding the sample size")
def sample_size(
    model: Callable[[int], Any],
    *,
    sd: Mapping[str, float] | None = None,
    variance: Mapping[str, float] | None = None,
    at: At | Callable[[int], At | None] | None = None,
    n_range: tuple[int, int] = (1, 100_000),
    potentials: Roles | None = None,
    draws: int | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Find the least n at which the bounds of the named parameters reach their targets.

    A bound is a floor: fewer observations cannot do, and an estimator may need more.

    Parameters
    ----------
    model
        A function that takes n and returns a model. The bounds must fall as n grows, so a random
        design should be the first n rows of a fixed one.
    sd, variance
        Targets for the square root of the bound, in the parameter's own units, or for the bound
        itself. A key is a variable, a Deterministic or one element, such as "b[1]". Every element
        named must reach its target.
    at
        True values, or a function that takes n and returns them. They choose the bound, as in
        `mse_study`; by default it is the Bayesian one.
    n_range
        The least and the greatest n to consider.
    potentials, draws, random_seed, progressbar
        As in `mse_study`. Every n uses the same seed.

    Returns
    -------
    DataTree
        The root holds `n`, its Monte Carlo error `n_mcse`, and `reached`. If no n in the range
        will do, `n` is NaN and a warning says why. The groups are a sweep over the n tried.
    """
    if not callable(model) or hasattr(model, "free_RVs"):
        raise TypeError("sample_size needs a function that takes n and returns a model.")
    targets, seed = _targets(sd, variance), fixed_seed(random_seed)
    low, high = _checked_range(n_range)
    studies: dict[int, AssessedStudy] = {}
    worst: dict[int, str] = {}

    def evaluate(n: int) -> tuple[float, float]:
        try:
            model_at_n, truth = require_returned(model(n)), at(n) if callable(at) else at
            names = {key: _variable(read(model_at_n), key) for key in targets}
            unique = list(dict.fromkeys(names.values()))
            studies[n] = bound_only(model_at_n, truth, unique, potentials, draws, seed)
            worst[n], ratio, error = _furthest(studies[n], names, targets)
        except Exception as failure:
            failure.add_note(f"This happened at n = {n}. n_range= limits the n that are tried.")
            raise
        count_iteration()
        return ratio, error

    seen: Seen = {}
    search(evaluate, seen, low, high)
    _, n = bracket(seen)
    error = np.nan if n is None else error_of_n(seen, n)
    alarms = [] if n else [_unreached(seen, high, worst[high])]
    if rises(seen):
        alarms.append(
            "The bound does not fall steadily with n, so a smaller n may reach the target too. Is "
            "the design drawn anew for each n? Take the first n rows of one design."
        )
    warn_of(alarms)
    notes = [*alarms, *([_answer(n, error, worst[n], low)] if n else [])]
    tree = joined_tree([({"n": m}, studies[m]) for m in sorted(seen)], notes, random_seed=seed)
    tree["target"] = xr.DataTree(
        xr.Dataset({"variance": ("name", list(targets.values()))}, {"name": list(targets)})
    )
    answer = {"n": n or np.nan, "n_mcse": error, "reached": n is not None}
    tree.dataset = xr.Dataset(answer, attrs=tree.attrs)
    return tree


def _targets(sd: Any, variance: Any) -> dict[str, float]:
    """Return all targets as variances."""
    targets: dict[str, float] = {}
    for word, given, power in (("sd", sd, 2), ("variance", variance, 1)):
        given = dict(given) if isinstance(given, pd.Series) else given
        if given is not None and not isinstance(given, Mapping):
            raise TypeError(f"{word}= must be a dict from names to targets, as in {{'mu': 0.1}}.")
        for key, value in by_name(given or {}, f"{word}=").items():
            if not (isinstance(value, Real) and 0 < float(value) < np.inf):
                raise ValueError(f"{word}[{key!r}] must be a positive number; got {value!r}.")
            if key in targets:
                raise ValueError(f"{key!r} has a target in both sd= and variance=. Give one.")
            targets[key] = float(value) ** power
    if not targets:
        raise ValueError("Give a target: sd={'mu': 0.1}, or variance={'mu': 0.01}.")
    return targets


def _checked_range(n_range: Any) -> tuple[int, int]:
    pair = tuple(n_range) if np.ndim(n_range) == 1 else ()
    whole = all(isinstance(n, Integral) or float(n).is_integer() for n in pair)
    if not (len(pair) == 2 and whole and 1 <= pair[0] <= pair[1]):
        raise ValueError(f"n_range must be two integers, 1 ≤ least ≤ greatest; got {n_range!r}.")
    return int(pair[0]), int(pair[1])


def _variable(reading: Reading, key: str) -> str:
    """Return the variable that a name or an element's label belongs to."""
    known = known_names(reading)
    owners = [name for name in known if key == name or str(key).startswith(f"{name}[")]
    if not owners:
        raise unknown_name(key, known, "the targets")
    return max(owners, key=len)


def _furthest(
    study: AssessedStudy, names: Mapping[str, str], targets: Mapping[str, float]
) -> tuple[str, float, float]:
    """Return the element furthest from its target, its bound ÷ target, and that ratio's error."""
    candidates = []
    for key, name in names.items():
        bound, mcse = study.groups["bound"][name], study.groups["bound_mcse"][name]
        labels = Layout(name, {str(dim): bound.get_index(dim) for dim in bound.dims}).labels
        if key != name and key not in labels:
            raise unknown_name(key, labels, "the targets")
        values = bound.to_numpy().ravel()
        chosen = values if key == name else values[[labels.index(key)]]
        if not np.all(chosen > 0):
            raise NotDefinedError(
                f"The bound of {key!r} is zero or undefined, so it says nothing about n. "
                + " ".join(study.notes[1:])
            )
        i = int(np.argmax(values)) if key == name else labels.index(key)
        error = np.nan_to_num(mcse.to_numpy().ravel()[i])
        candidates.append((labels[i], float(values[i] / targets[key]), float(error / targets[key])))
    return max(candidates, key=lambda one: one[1])


def _answer(n: int, error: float, element: str, low: int) -> str:
    noise = f" ± {error:.2g} (Monte Carlo standard error)" if error > 0 else ""
    within = " in n_range" if n == low > 1 else ""
    return (
        f"n = {n:,}{noise} is the least{within} at which the bounds reach "
        f"their targets, that of {element} last. An estimator may need more."
    )


def _unreached(seen: Seen, high: int, element: str) -> str:
    ratio, _ = seen[high]
    start = f"The target is not reached by n = {high:,}: the bound of {element} is"
    if np.isinf(ratio):
        return f"{start} infinite, since the data cannot see it. Change the model or the design."
    start += f" {ratio:.3g} times the target variance"
    earlier = max((n for n in seen if n <= high / 2), default=None)
    if earlier and np.log(seen[earlier][0] / ratio) < 0.1 * np.log(high / earlier):
        return f"{start}, and has levelled off. More of the same data will hardly help."
    return f"{start}. Raise n_range: at the rate 1/n it would take about n = {high * ratio:,.0f}."


def bracket(seen: Seen) -> tuple[int | None, int | None]:
    """Return the least n that reached the target, after the greatest n below it, which did not."""
    high = min((n for n, (ratio, _) in seen.items() if ratio <= _ROUNDING), default=None)
    return max((n for n in seen if high is None or n < high), default=None), high


def search(evaluate: Callable[[int], tuple[float, float]], seen: Seen, low: int, high: int) -> None:
    """Fill `seen` until n reaches the target and n − 1 does not, or noise hides the difference.

    Information grows about linearly with n, so this is the secant method on 1 / ratio, with
    bisection where that is slow to narrow the bracket.
    """
    n: int | None = min(max(low, _FIRST_N), high)
    widths: list[int] = []
    while n is not None:
        seen[n] = evaluate(n)
        short, enough = bracket(seen)
        if enough is None:
            n = None if n == high else int(np.clip(1.02 * _extrapolated(seen), 1.5 * n + 1, 10 * n))
            n = n and min(n, high)
        elif short is None:
            n = None if n == low else max(int(np.clip(_extrapolated(seen), n / 4, n - 1)), low)
        elif enough - short <= max(1, error_of_n(seen, enough) / 4):
            n = None
        else:
            widths.append(enough - short)
            slow = len(widths) > 2 and widths[-1] > widths[-3] / 2
            guess = _secant(seen, short, enough)
            guess = (short + enough) / 2 if slow or not np.isfinite(guess) else guess
            n = int(np.clip(np.ceil(guess - 1e-6), short + 1, enough - 1))


def _secant(seen: Seen, a: int, b: int) -> float:
    """Return where the line through the two values of 1 / ratio meets 1."""
    with np.errstate(all="ignore"):
        fa, fb = 1 / np.array([seen[a][0], seen[b][0]])
        return a + (b - a) * (1 - fa) / (fb - fa) if (fb - fa) * (b - a) > 0 else np.inf


def _extrapolated(seen: Seen) -> float:
    """Return the n at which the latest values predict a ratio of 1."""
    *earlier, last = seen
    return _secant(seen, earlier[-1], last) if earlier else last * seen[last][0]


def error_of_n(seen: Seen, n: int) -> float:
    """Return the Monte Carlo error of n: that of the bound, over its slope in n.

    The slope comes from the nearest n whose bound differs clearly.
    """
    ratio, error = seen[n]
    if not (error > 0 and ratio > 0):
        return 0.0
    others = [m for m in seen if m != n and 0 < seen[m][0] < np.inf]
    clear = [m for m in others if abs(np.log(seen[m][0] / ratio)) > 4 * error / ratio]
    if not others:
        return n * error / ratio
    distance = {m: abs(np.log(m / n)) for m in others}
    m = min(clear, key=distance.__getitem__) if clear else max(others, key=distance.__getitem__)
    return float(n * error / ratio * distance[m] / max(abs(np.log(seen[m][0] / ratio)), 1e-12))


def rises(seen: Seen) -> bool:
    """Say whether the bound was seen to grow with n, beyond its error."""
    ratio, error = np.array([seen[n] for n in sorted(seen)]).T
    least = np.minimum.accumulate(ratio + 3 * error)
    return bool(np.any((ratio - 3 * error)[1:] > least[:-1] * _ROUNDING))
