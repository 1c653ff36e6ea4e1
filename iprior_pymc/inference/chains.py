"""Running nutpie's chains: as threads of this process, or each in a process of its own."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event
from typing import Any

import numpy as np
import xarray as xr

from iprior_pymc.common.threads import one_blas_thread
from iprior_pymc.inference.density import Density

type Advance = Callable[[int], object]  # told how many more draws are done

_POLL_SECONDS = 0.25
_GROUPS = ("posterior", "sample_stats")


def density_in_threads(density: Density, advance: Advance, **settings: Any) -> xr.DataTree:
    """Sample a density, or its envelope if it has one, and raise any error that it raises."""
    from iprior_pymc.inference import nutpie_models

    size, logp = len(density.start), density.envelope or density.logp
    errors: list[Exception] = []

    def initial_point(seed: int) -> np.ndarray:
        return density.start + density.jitter * np.random.default_rng(seed).uniform(-1, 1, size)

    def guarded(position: np.ndarray) -> tuple[float, np.ndarray]:
        # An exception would reach the user as a panic in Rust, without its type or traceback.
        try:
            if not errors:
                return logp(position)
        except Exception as error:
            errors.append(error)
        return -np.inf, np.zeros(size)

    def advance_or_stop(draws: int) -> None:
        if errors:
            raise errors[0]
        advance(draws)

    if density.native:
        compiled = nutpie_models.of_callback(*density.native(), size, initial_point)
    else:
        compiled = nutpie_models.of_function(guarded, size, initial_point)
    try:
        trace = in_threads(compiled, advance_or_stop, **settings)
    except Exception:
        if not errors:
            raise
    if errors:
        raise errors[0]
    return trace


def in_threads(compiled: Any, advance: Advance, **settings: Any) -> xr.DataTree:
    """Sample a nutpie model, and stop its chains on an interrupt or an error in `advance`."""
    import nutpie

    done, shown = [0], 0

    def count(chains: Sequence[Any]) -> None:
        done[0] = sum(chain.finished_draws for chain in chains)

    quiet = {"blocking": False, "save_warmup": False, "progress_bar": False}
    run = nutpie.sample(compiled, progress_callback=count, **quiet, **settings)
    try:
        while True:
            with suppress(TimeoutError):
                return run.wait(timeout=_POLL_SECONDS)
            now = done[0]
            advance(now - shown)
            shown = now
    except BaseException:
        with suppress(Exception):  # a run that has itself failed cannot be cancelled
            run.cancel()
        raise


def in_processes(
    density: Density, advance: Advance, *, chains: int, cores: int, seed: int, **settings: Any
) -> xr.DataTree:
    """Sample a density whose threads would wait on the interpreter's lock.

    A process takes seconds to start, so this pays only for long runs.
    """
    from joblib import Parallel, delayed

    seeds, finished = np.random.default_rng(seed).integers(2**63, size=chains), Event()

    def watch(done: np.ndarray) -> None:
        shown = 0
        while not finished.wait(_POLL_SECONDS):
            now = int(done.sum())
            advance(now - shown)
            shown = now

    with TemporaryDirectory(ignore_cleanup_errors=True) as folder, ThreadPoolExecutor(1) as watcher:
        done = np.memmap(Path(folder, "done"), np.int64, "w+", shape=chains)
        watcher.submit(watch, done)
        try:
            traces = Parallel(cores, max_nbytes=None)(
                delayed(_one_chain)(density, done, at, seed=int(each), **settings)
                for at, each in enumerate(seeds)
            )
        finally:
            finished.set()
    joined = (xr.concat(each, "chain") for each in zip(*traces, strict=True))
    numbered = (each.assign_coords(chain=np.arange(chains)) for each in joined)
    return xr.DataTree.from_dict(dict(zip(_GROUPS, numbered, strict=True)))


def _one_chain(density: Density, done: np.ndarray, at: int, **settings: Any) -> list[xr.Dataset]:
    def advance(draws: int) -> None:
        done[at] += draws

    with one_blas_thread():
        trace = density_in_threads(density, advance, chains=1, cores=1, **settings)
    return [trace[group].to_dataset() for group in _GROUPS]
