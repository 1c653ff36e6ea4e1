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

from iprior_pymc.inference.density import Density
from iprior_pymc.threads import one_blas_thread

type Advance = Callable[[int], object]  # told how many more draws are done

_POLL_SECONDS = 0.25
_GROUPS = ("posterior", "sample_stats")


def wrap(density: Density) -> Any:
    """Present a density, or its envelope if it has one, as a nutpie model."""
    from nutpie.compiled_pyfunc import from_pyfunc

    size = len(density.start)

    def initial_point(seed: int) -> np.ndarray:
        return density.start + density.jitter * np.random.default_rng(seed).uniform(-1, 1, size)

    if density.native:
        from iprior_pymc.inference.native import as_nutpie_model

        return as_nutpie_model(*density.native(), size, initial_point)
    return from_pyfunc(
        ndim=size,
        make_logp_fn=lambda: density.envelope or density.logp,
        make_expand_fn=lambda *_: lambda position: {"position": position},
        expanded_dtypes=[np.dtype(float)],
        expanded_shapes=[(size,)],
        expanded_names=["position"],
        make_initial_point_fn=initial_point,
    )


def in_threads(compiled: Any, advance: Advance, **settings: Any) -> xr.DataTree:
    """Sample a nutpie model, and stop its chains on an interrupt."""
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
    except KeyboardInterrupt:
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
        trace = in_threads(wrap(density), advance, chains=1, cores=1, **settings)
    return [trace[group].to_dataset() for group in _GROUPS]
