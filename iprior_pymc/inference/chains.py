"""Running nutpie's chains in threads."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import xarray as xr

from iprior_pymc.inference.density import Density

type Advance = Callable[[int], object]  # told how many more draws are done

_POLL_SECONDS = 0.25


def density_in_threads(density: Density, advance: Advance, **settings: Any) -> xr.DataTree:
    """Sample a density, and raise any error that it raises."""
    from iprior_pymc.inference import nutpie_models

    size, logp = len(density.start), density.logp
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
