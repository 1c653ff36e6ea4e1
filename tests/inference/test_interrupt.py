"""Ctrl-C ends NUTS, and leaves no chain running."""

import signal
import subprocess
import sys

import pytest

SCRIPT = """
import sys, time
import numpy as np, pandas as pd
import iprior_pymc as ip
from iprior_pymc.engines.latent.density import Posterior

calls, logp = [], Posterior.logp

def counted(*arguments, **options):
    calls.append(None)
    if len(calls) == 200:
        print("sampling", flush=True)
    return logp(*arguments, **options)

Posterior.logp = counted
data = pd.DataFrame({"x": np.arange(30.0), "y": np.arange(30) % 3})
try:
    ip.Probit("y ~ x", data).fit(draws=1_000_000, seed=0)
except KeyboardInterrupt:
    stopped = len(calls)
    print("stopped", flush=True)
    time.sleep(0.3)
    print(len(calls) - stopped)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_an_interrupt_stops_every_chain():
    handler = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    command = [sys.executable, "-c", handler + SCRIPT]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "sampling\n"
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=120)[0].split() == ["stopped", "0"]
        finally:
            process.kill()
