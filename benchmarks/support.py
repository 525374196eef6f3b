"""Which calls support which models: run the checks of tests/breadth, and print the table.

    python benchmarks/support.py                          the cells that have no result yet
    python benchmarks/support.py --call fit --model sir   these cells, again
    python benchmarks/support.py --again fault            the cells with that outcome, again
    python benchmarks/support.py --table                  only print

The references need JAX (the group `bench`), and the draws nutpie.
"""

import argparse
import json
import logging
import os
import re
import sys
import tempfile
import warnings
from collections import Counter
from multiprocessing import get_context
from pathlib import Path

os.environ.setdefault("MPLBACKEND", "Agg")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("XLA_FLAGS", "--xla_cpu_multi_thread_eigen=false")
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.breadth import cases
from tests.breadth.checks import CHECKS, GROUPS
from tests.breadth.trial import Trial

MARKS = {"checked": "✓", "unchecked": "○", "flagged": "!", "fault": "**✗**"}
LEGEND = (
    "✓ checked; ○ answered, with no independent reference; ! answered, with its own warning that "
    "the answer is poor or missing; ✗ a fault; ⏱ out of time; – does not apply; ? not run. "
    "A letter is a refusal:"
)
CAUSES = {
    "Minibatch": "The data are a Minibatch",
    "is discrete|of the discrete": "A discrete variable is not summed out",
    "does not depend on": "Maximum likelihood was asked for a parameter of the priors",
    "no function of|no observed": "What was asked for is marginalised, or there are no data",
    "too large|overflow": "Prior draws overflow",
    "leaves out the normaliser": "An ICAR with a free scale has no normaliser in PyMC",
    "no gradient": "An Op has no gradient",
    "Jeffreys' prior (for it )?needs": "Jeffreys' prior would need latents integrated out",
    "closed form": "The likelihood's information has no closed form",
    "support of": "The support of the data moves with a parameter",
    "corner": "The likelihood has corners",
    "[Ff]lat|improper": "A prior is improper",
    "Potential": "A Potential cannot be simulated or normalised",
    "moves with": "A fixed variable's range moves with a random one",
    "simulat|random": "A distribution cannot be simulated",
    "": "Another cause, which the message names",
}


def cell(options, model, call):
    return options.cache / "results" / f"{model}.{call}.json"


def result(options, model, call):
    path = cell(options, model, call)
    return json.loads(path.read_text()) if path.exists() else None


def work(options, model, calls):
    """Run the cells of one model in this process."""
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(options.cache / "jax")
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    for call in calls:
        found = Trial(model, options.cache, options.timeout).run(CHECKS[call])
        cell(options, model, call).write_text(json.dumps(found))
        print(f"{model} {call}: {found['outcome']}, {found['seconds']} s", flush=True)


def run(options, model, calls):
    """Run cells in a child process. If it dies, that cell is a fault and the rest go on."""
    for call in calls:
        cell(options, model, call).unlink(missing_ok=True)
    while calls:
        child = get_context("fork").Process(target=work, args=(options, model, calls))
        child.start()
        child.join(4 * (options.timeout + 60) * len(calls))
        death = "hung" if child.is_alive() else f"ended with status {child.exitcode}"
        child.kill()
        calls = [call for call in calls if not result(options, model, call)]
        if calls:
            found = {"outcome": "fault", "detail": f"the process {death}", "seconds": 0}
            cell(options, model, calls.pop(0)).write_text(json.dumps(found))


def table(options, models):
    """Return the Markdown table, with the outcomes of each group of calls in one cell."""
    letters = {}

    def mark(found):
        if not found:
            return "?"
        if found["outcome"] != "refused":
            return "⏱" if "Timeout," in found["detail"] else MARKS.get(found["outcome"])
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
    parser.add_argument("--timeout", type=float, default=60, help="CPU seconds for each call")
    parser.add_argument(
        "--again", nargs="+", metavar="OUTCOME", help="rerun only these; 'new' is no result"
    )
    parser.add_argument(
        "--show", nargs="+", metavar="OUTCOME", default=["fault"], help="print their details"
    )
    parser.add_argument("--table", action="store_true", help="run nothing")
    options = parser.parse_args()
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
