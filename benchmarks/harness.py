"""Timing and reporting for the benchmarks. Run one benchmark at a time, on an idle machine."""

import json
import resource
import subprocess
import sys
import time
from pathlib import Path


def timed(work, repeats=1):
    """Return the result of `work()` and the median of its wall times."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return result, sorted(seconds)[repeats // 2]


def peak_gb():
    """The most memory that this process has held."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 1e9 if sys.platform == "darwin" else peak * 1024 / 1e9


def in_new_process(function, *args):
    """Call a benchmark's top-level function in a new interpreter, and return its JSON result."""
    script = Path(function.__code__.co_filename).resolve()
    code = (
        f"import json, sys; sys.path.insert(0, {str(script.parent)!r}); import {script.stem} as m; "
        f"print('\\n' + json.dumps(m.{function.__name__}(*{args!r})))"
    )
    # A shell in between stops the child from inheriting this process's peak memory.
    command = ["sh", "-c", '"$0" -c "$1"; exit $?', sys.executable, code]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(output.splitlines()[-1])


def report(what, value, unit="", target=""):
    """Print one measured figure, beside its target if it has one."""
    figure = f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    print(f"{what:<62}{figure:>10} {unit:<4}" + (f" target: {target}" if target else ""))
