"""Ctrl-C stops fits that would otherwise run for hours."""

import signal
import subprocess
import sys
import threading
import time

import pytest
from validation.calibration import report

pytestmark = pytest.mark.validation
SCRIPT = """
import numpy as np
import iprior_pymc as ip

rng = np.random.default_rng(0)
X = rng.standard_normal((500, 400)) + 30 * rng.standard_normal((500, 1))
y = X @ rng.standard_normal(400)
{short}
print("ready", flush=True)
try:
    {long}
except KeyboardInterrupt:
    print("stopped", flush=True)
"""
GIBBS = "ip.Selection.from_arrays(X[:, :50], y).fit(progressbar=False, "
SWEEPS = "ip.Ridge.from_arrays(X, y, sigma_b=9).fit(accelerate=False, progressbar=False, "
FITS = {
    "gibbs": (GIBBS + "thin=1, draws=9)", GIBBS + "thin=10**7)"),
    "cavi": (SWEEPS + "max_iter=2)", SWEEPS + "max_iter=10**9)"),
}


@pytest.mark.parametrize("method", FITS)
def test_ctrl_c_stops_a_compiled_loop(method):
    short, long = FITS[method]  # the first compiles
    command = [sys.executable, "-W", "ignore", "-c", SCRIPT.format(short=short, long=long)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        watchdog = threading.Timer(60, child.kill)
        try:
            assert child.stdout.readline() == "ready\n"
            time.sleep(2)
            child.send_signal(signal.SIGINT)
            sent = time.perf_counter()
            watchdog.start()
            assert child.stdout.readline() == "stopped\n"
            report(f"Ctrl-C, {method}", f"stopped after {time.perf_counter() - sent:.2f} s")
        finally:
            watchdog.cancel()
            child.kill()
