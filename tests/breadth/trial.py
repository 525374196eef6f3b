"""Run one check on one case, and say what came of it."""

import re
import signal
import time
import traceback
import warnings
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path

import numpy as np

import pymc_ig as ig
from tests.breadth import cases
from tests.breadth.reference import Reference
from tests.breadth.twins import TWINS

PACKAGE = str(Path(ig.__file__).parent)
NUMPY_WARNING = re.compile(r"encountered in|empty slice|All-NaN|Degrees of freedom|ill-conditioned")


class Fault(Exception):
    """The library's answer is wrong."""


class Unchecked(Exception):
    """The library answered, and there is nothing reliable to compare it with."""


class Flagged(Exception):
    """The library answered, and said itself that the answer is not to be trusted."""


class NotApplicable(Exception):
    """The call has no meaning for this case."""


class Timeout(BaseException):
    """A cell ran out of time."""


def require(condition, symptom):
    if not condition:
        raise Fault(symptom)


def require_close(what, found, expected, allowed, labels=None):
    """Require |found − expected| ≤ allowed, and name the worst element if it is not."""
    require(
        np.shape(found) == np.shape(expected),
        f"{what}: shape {np.shape(found)}, not {np.shape(expected)}",
    )
    found, expected, allowed = np.broadcast_arrays(found, expected, allowed)
    require(not np.isnan(found).any(), f"{what}: {np.isnan(found).sum()} of {found.size} are NaN")
    if np.isnan(expected).any():
        raise Unchecked(f"the reference for {what} is NaN")
    excess = np.nan_to_num(abs(found - expected) / (allowed + 1e-300), nan=np.inf)
    excess = np.where(found == expected, 0, excess)
    if (excess > 1).any():
        worst = np.unravel_index(excess.argmax(), excess.shape)
        where = ", ".join(str(labels[i] if labels is not None else i) for i in worst)
        raise Fault(
            f"{what} ({where}): {found[worst]:.6g}, and the reference is {expected[worst]:.6g} "
            f"± {allowed[worst]:.2g} allowed; {(excess > 1).sum()} of {found.size} differ"
        )


@cache
def _reference(name):
    case = cases.build(name)
    return Reference(replace(case, model=TWINS[name](case.model)) if name in TWINS else case)


class Trial:
    """A new copy of a case, so that each check times a first call, and the case's reference."""

    def __init__(self, name, folder, timeout=60):
        self.timeout = timeout  # CPU seconds for the library; the whole check gets a minute more
        self.name, self.folder, self.case = name, folder, cases.build(name)
        self.model, self.at, self.latents = self.case.model, self.case.at, self.case.latents
        self.roles = {"potentials": self.case.potentials}
        self.seconds, self.warnings, self.calling = 0.0, [], False

    @property
    def reference(self):
        return _reference(self.name)

    @cached_property
    def nuts(self):
        if self.name in cases.NO_NUTS:
            raise NotApplicable
        return cases.nuts(self.name, self.folder)

    def call(self, function, *args, **kwargs):
        """Run the library's code, timing it and keeping its warnings."""
        start, self.calling = time.process_time(), True
        signal.setitimer(signal.ITIMER_PROF, max(self.timeout - self.seconds, 1e-3), 1)
        try:
            with (
                warnings.catch_warnings(record=True) as caught,
                np.errstate(all="warn", under="ignore"),
            ):
                warnings.simplefilter("always")
                result = function(*args, **kwargs)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
            self.seconds += time.process_time() - start
            self.warnings += caught
        self.calling = False
        return result

    def _raised(self, error):
        frames = traceback.extract_tb(error.__traceback__)
        trace = "".join(traceback.format_exception(error, limit=-6, chain=False))
        if isinstance(error, Timeout):  # where the time went says more than the last frames
            inside = [f.name for f in frames if f.filename.startswith(PACKAGE)]
            trace = f"Timeout, {error}, in {' > '.join(inside[:14])}"
        if not self.calling and not any(f.filename.startswith(PACKAGE) for f in frames):
            return "unchecked", f"the reference failed\n{trace}"
        ours = frames[-1].filename.startswith(PACKAGE) and frames[-1].line.startswith("raise")
        if not ours or not isinstance(error, ValueError | MemoryError):
            return "fault", trace
        if not any(name in str(error) for name in self.case.pymc.named_vars):
            return "fault", f"a refusal that names no variable\n{trace}"
        return "refused", str(error)

    def run(self, check):
        """Return the outcome, its details, and the library's CPU seconds."""

        def expire(*_):
            raise Timeout(f"over {self.timeout} s of CPU")

        signal.signal(signal.SIGPROF, expire)
        signal.signal(signal.SIGVTALRM, expire)
        signal.setitimer(signal.ITIMER_VIRTUAL, self.timeout + 60)
        try:
            with np.errstate(all="ignore"):
                outcome, detail = "checked", check(self) or ""
        except (Fault, Unchecked, Flagged, NotApplicable) as error:
            outcome, detail = type(error).__name__.lower(), str(error)
        except (Exception, Timeout) as error:
            outcome, detail = self._raised(error)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        noise = {
            f"{w.filename}:{w.lineno}: {w.message}"
            for w in self.warnings
            if NUMPY_WARNING.search(str(w.message))
        }
        if noise:
            outcome, detail = "fault", "\n".join([*sorted(noise), f"otherwise {outcome}. {detail}"])
        return {"outcome": outcome, "detail": detail, "seconds": round(self.seconds, 2)}
