"""Which calls support which models: run the checks of tests/breadth, and print the table.

    python benchmarks/support.py                          the cells that have no result yet
    python benchmarks/support.py --call fit --model sir   these cells, again
    python benchmarks/support.py --again fault            the cells with that outcome, again
    python benchmarks/support.py --table                  only print

The references need JAX (the group `bench`), and the draws nutpie.
"""

import argparse
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

os.environ.setdefault("MPLBACKEND", "Agg")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("XLA_FLAGS", "--xla_cpu_multi_thread_eigen=false")
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.breadth import cases
from tests.breadth.checks import CHECKS, GROUPS
from tests.breadth.trial import Timeout, Trial

MARKS = {"checked": "✓", "unchecked": "○", "flagged": "!", "fault": "**✗**"}
LEGEND = (
    "✓ checked; ○ answered, with no independent reference; ! answered, with its own warning that "
    "the answer is poor or missing; ✗ a fault; – does not apply; ? not run. A letter is a refusal:"
)
CAUSES = {
    "Minibatch": "The data are a Minibatch",
    "no gradient": "An Op has no gradient",
    "support of": "The support of the data moves with a parameter",
    "corner": "The likelihood has corners",
    "[Ff]lat|improper": "A prior is improper",
    "Potential": "A Potential cannot be simulated or normalised",
    "discrete": "A discrete variable is not summed out",
    "simulat|random": "A distribution cannot be simulated",
    "overflow|out of range|not finite": "Prior draws overflow or leave a parameter's range",
    "": "Another cause, which the message names",
}


def cell(options, model, call):
    return options.cache / "results" / f"{model}.{call}.json"


def result(options, model, call):
    path = cell(options, model, call)
    return json.loads(path.read_text()) if path.exists() else None


def work(options):
    """Run the cells of one model in this process."""

    def expire(*_):
        raise Timeout(f"over {options.timeout} s of CPU")

    signal.signal(signal.SIGPROF, expire)
    warnings.simplefilter("ignore")
    (model,) = options.model
    for call in options.call:
        signal.setitimer(signal.ITIMER_PROF, options.timeout)
        found = Trial(model, options.cache).run(CHECKS[call])
        signal.setitimer(signal.ITIMER_PROF, 0)
        cell(options, model, call).write_text(json.dumps(found))
        print(f"{model} {call}: {found['outcome']}, {found['seconds']} s", flush=True)


def run(options, model, calls):
    """Run cells in a child process. If it dies, that cell is a fault and the rest go on."""
    for call in calls:
        cell(options, model, call).unlink(missing_ok=True)
    while calls:
        command = [sys.executable, __file__, "--child", "--model", model, "--call", *calls]
        command += ["--cache", options.cache, "--timeout", str(options.timeout)]
        try:
            limit = 4 * options.timeout * len(calls)
            child = subprocess.run(command, stderr=subprocess.PIPE, text=True, timeout=limit)
            death = f"the process ended with status {child.returncode}\n{child.stderr[-1500:]}"
        except subprocess.TimeoutExpired:
            death = "the process hung"
        calls = [call for call in calls if not result(options, model, call)]
        if calls:
            found = {"outcome": "fault", "detail": death, "seconds": 0}
            cell(options, model, calls.pop(0)).write_text(json.dumps(found))


def table(options, models):
    """Return the Markdown table, with the outcomes of each group of calls in one cell."""
    letters = {}

    def mark(found):
        if not found or found["outcome"] != "refused":
            return MARKS.get(found["outcome"]) if found else "?"
        cause = next(text for key, text in CAUSES.items() if re.search(key, found["detail"]))
        return letters.setdefault(cause, chr(ord("a") + len(letters)))

    lines = [f"| Model | {' | '.join(GROUPS)} |", "|---" * (len(GROUPS) + 1) + "|"]
    for model in models:
        marks = [
            [mark(result(options, model, call)) for call in calls] for calls in GROUPS.values()
        ]
        cells = [" ".join(dict.fromkeys(filter(None, group))) or "–" for group in marks]
        lines.append(f"| `{model}` | {' | '.join(cells)} |")
    return "\n".join([*lines, "", LEGEND, "", *(f"- {x}: {cause}" for cause, x in letters.items())])


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--call", nargs="+", choices=CHECKS, metavar="CALL", help=", ".join(CHECKS))
    parser.add_argument("--model", nargs="+", choices=cases.names(), metavar="MODEL")
    parser.add_argument(
        "--cache",
        type=Path,
        default=Path(tempfile.gettempdir()) / "breadth_cache",
        help="the folder for draws and results",
    )
    parser.add_argument("--timeout", type=float, default=60, help="CPU seconds for each cell")
    parser.add_argument(
        "--again", nargs="+", metavar="OUTCOME", help="rerun only these; 'new' is no result"
    )
    parser.add_argument(
        "--show", nargs="+", metavar="OUTCOME", default=["fault"], help="print their details"
    )
    parser.add_argument("--table", action="store_true", help="run nothing")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        return work(options)
    (options.cache / "results").mkdir(parents=True, exist_ok=True)
    models, calls = options.model or cases.names(), options.call or list(CHECKS)
    again = options.again or (None if options.model or options.call else ["new"])
    for model in [] if options.table else models:
        before = {call: result(options, model, call) or {"outcome": "new"} for call in calls}
        run(options, model, [c for c in calls if not again or before[c]["outcome"] in again])
    results = {(m, c): x for m in models for c in calls if (x := result(options, m, c))}
    for (model, call), found in results.items():
        if found["outcome"] in options.show:
            print(f"\n{found['outcome']}: {model} {call}, {found['seconds']} s\n{found['detail']}")
    if not options.call:
        print(f"\n{table(options, models)}")
    counts = Counter(found["outcome"] for found in results.values())
    print(f"\n{dict(counts)}")
    return int("fault" in counts)


if __name__ == "__main__":
    sys.exit(main())
