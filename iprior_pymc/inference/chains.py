"""Running nutpie's chains in threads, for as long as the caller asks for more draws."""

from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import xarray as xr

from iprior_pymc.inference.density import Density

type Advance = Callable[[int], object]  # told how many more draws are done
type Traces = Generator[xr.DataTree]

_POLL_SECONDS = 0.05


def density_in_threads(density: Density, advance: Advance, *given: Any, **settings: Any) -> Traces:
    """Do as `in_threads` does for a density, and raise any error that it raises."""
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
        for trace in in_threads(compiled, advance_or_stop, *given, **settings):
            advance_or_stop(0)
            yield trace
    except Exception:
        if not errors:
            raise
    if errors:
        raise errors[0]


def in_threads(
    compiled: Any, advance: Advance, lengths: Sequence[int], may_diverge: bool, **settings: Any
) -> Traces:
    """Yield the same chains at each of some `lengths`, and stop them on an error or an interrupt.

    It ends early at a divergence, unless they `may_diverge`. What it yields depends on the seed
    alone, and not on how far the threads have run ahead.
    """
    import nutpie

    if settings["cores"] < settings["chains"] and lengths[1:]:  # a chain waits for another to end
        for length in lengths:
            traces = [*in_threads(compiled, advance, [length], may_diverge, **settings)]
            yield from traces
            if not traces:
                return
        return
    seen: list[Any] = []

    def watch(chains: Sequence[Any]) -> None:
        seen[:] = chains

    quiet = {"blocking": False, "save_warmup": False, "progress_bar": False}
    watching = {"progress_callback": watch, "progress_rate": int(1000 * _POLL_SECONDS)}
    run = nutpie.sample(compiled, draws=lengths[-1], **watching, **quiet, **settings)
    whole, shown = None, 0
    try:
        for length in lengths:
            end = settings["tune"] + length
            while not whole and (
                length == lengths[-1] or min((c.finished_draws for c in seen), default=0) <= end
            ):
                if not may_diverge and any(at < end for c in seen for at in c.divergent_draws):
                    return
                with suppress(TimeoutError):
                    whole = run.wait(timeout=_POLL_SECONDS)
                done = sum(chain.finished_draws for chain in seen)
                advance(done - shown)
                shown = done
            trace = (whole or run.inspect()).isel(draw=slice(length), missing_dims="ignore")
            if not may_diverge and trace["sample_stats"]["diverging"].any():
                return
            yield trace
    finally:
        with suppress(Exception):  # a run that has ended or failed cannot be cancelled
            run.cancel()
