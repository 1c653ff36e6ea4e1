"""Ctrl-C ends NUTS, and leaves no chain running."""

import signal
import subprocess
import sys
import time

import pytest

SCRIPT = """
import sys, time
import numpy as np, nutpie, pandas as pd
import iprior_pymc as ip

sample = nutpie.sample

def announced(*arguments, **options):
    run = sample(*arguments, **options)
    print("sampling", flush=True)
    return run

nutpie.sample = announced
data = pd.DataFrame({"x": np.arange(30.0), "y": np.arange(30) % 3})
try:
    ip.Probit("y ~ x", data).fit(draws=1_000_000, seed=0)
except KeyboardInterrupt:
    time.sleep(0.2)
    used = time.process_time()
    time.sleep(0.5)
    print("running" if time.process_time() - used > 0.05 else "stopped")
"""


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_an_interrupt_stops_every_chain():
    handler = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    command = [sys.executable, "-c", handler + SCRIPT]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "sampling\n"
            time.sleep(0.5)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=120)[0].split() == ["stopped"]
        finally:
            process.kill()
