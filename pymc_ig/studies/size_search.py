"""The least n at which a falling, perhaps noisy, function of n comes down to 1."""

from collections.abc import Callable

import numpy as np

Seen = dict[int, tuple[float, float]]  # for each n, the ratio of bound to target and its error
_TIE = 1 + 1e-9  # a bound that equals its target but for rounding has reached it


def reached(ratio: float) -> bool:
    return ratio <= _TIE


def bracket(seen: Seen) -> tuple[int | None, int | None]:
    """Return the least n that reached the target, after the greatest n below it, which did not."""
    high = min((n for n, (ratio, _) in seen.items() if reached(ratio)), default=None)
    return max((n for n in seen if high is None or n < high), default=None), high


def search(evaluate: Callable[[int], tuple[float, float]], seen: Seen, low: int, high: int) -> None:
    """Fill `seen` until n reaches the target and n − 1 does not, or noise hides the difference.

    Information grows about linearly with n, so 1 / ratio is interpolated; where that is slow to
    narrow the bracket, it is halved.
    """
    n: int | None = min(max(low, 16), high)
    widths: list[int] = []
    while n is not None:
        seen[n] = evaluate(n)
        short, enough = bracket(seen)
        if enough is None:
            n = None if n == high else int(np.clip(1.02 * _crossing(seen), 1.5 * n + 1, 10 * n))
            n = n and min(n, high)
        elif short is None:
            n = None if n == low else max(int(np.clip(_crossing(seen), n / 4, n - 1)), low)
        elif enough - short <= max(1, error_of_n(seen, enough) / 4):
            n = None
        else:
            widths.append(enough - short)
            slow = len(widths) > 2 and widths[-1] > widths[-3] / 2
            guess = _between(seen, short, enough)
            guess = (short + enough) / 2 if slow or not np.isfinite(guess) else guess
            n = int(np.clip(np.ceil(guess - 1e-6), short + 1, enough - 1))


def _between(seen: Seen, a: int, b: int) -> float:
    """Return where the line through the two values of 1 / ratio meets 1."""
    with np.errstate(all="ignore"):
        fa, fb = 1 / np.array([seen[a][0], seen[b][0]])
        return a + (b - a) * (1 - fa) / (fb - fa) if (fb - fa) * (b - a) > 0 else np.inf


def _crossing(seen: Seen) -> float:
    """Extrapolate from the latest values."""
    *earlier, last = seen
    return _between(seen, earlier[-1], last) if earlier else last * seen[last][0]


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
    """Say whether the function was seen to grow with n, beyond its error."""
    ratio, error = np.array([seen[n] for n in sorted(seen)]).T
    least = np.minimum.accumulate(ratio + 3 * error)
    return bool(np.any((ratio - 3 * error)[1:] > least[:-1] * _TIE))
