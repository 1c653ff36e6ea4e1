"""The No-U-Turn sampler, run by nutpie until its draws pass the convergence checks."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import xarray as xr

from iprior_pymc.common.options import count_cores, require_count, require_probability
from iprior_pymc.common.progress import Forecast, progress
from iprior_pymc.common.threads import one_blas_thread
from iprior_pymc.inference.chains import Traces, density_in_threads, in_threads
from iprior_pymc.inference.density import Density
from iprior_pymc.inference.groups import require_room
from iprior_pymc.inference.output import results

if TYPE_CHECKING:
    import pymc as pm

DRAWS = 1000
FEWER_DRAWS = 400  # for a costly density; four chains of them often pass the checks
_LENGTHS = (FEWER_DRAWS, 600, DRAWS, 2000, 4000, 8000)
_TARGET_ACCEPTS = (0.95, 0.99, 0.998)
_QUICKER = 'fit("fast") approximates the same posterior in a small part of that time.'
_CHAIN_OVERHEAD = 1000  # about how many draws' memory a chain takes, however short
_STATISTICS = {
    "diverging": "diverging",
    "energy": "energy",
    "logp": "lp",
    "depth": "tree_depth",
    "maxdepth_reached": "reached_max_treedepth",
    "n_steps": "n_steps",
    "step_size": "step_size",
    "mean_tree_accept": "acceptance_rate",
}


class Run(NamedTuple):
    """The settings of a run that the user leaves open."""

    draws: int = DRAWS
    tune: int = 400
    target_accept: float = 0.8


USUAL = Run()


def sample(
    target: "Density | pm.Model",
    checked: Sequence[str] | None = None,
    adaptation: str = "diag",
    first: Run = USUAL,
    on_failure: Callable[[], object] = lambda: None,
    *,
    draws: int | None = None,
    tune: int | None = None,
    chains: int = 4,
    cores: int | None = None,
    target_accept: float | None = None,
    seed: int | None = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Sample a posterior.

    Unless `draws` is given, the chains go on until they have mixed, for up to 8,000 draws. Unless
    `target_accept` is given, a divergence starts them again with smaller steps.
    A density with `axes` is sampled through a `Guide`, whose draws are resampled by their
    importance weights. If those are too uneven, the density itself is sampled instead. If a
    costly density's follow a smooth function in a sample of the draws, that gives the rest.

    Parameters
    ----------
    target : Density or pymc.Model
    checked : sequence of str, optional
        The variables whose R-hat and ESS count; all by default.
    adaptation : str
        nutpie's kind of mass matrix.
    first : Run
    on_failure : callable
        Is called before chains go on or start again, and may raise an error to end them.
    draws, tune, chains, cores, target_accept, seed, progressbar
        As in ``pymc.sample``. ``cores=-1`` uses every core, and -2 all but one.

    Returns
    -------
    xarray.DataTree
        With groups ``posterior`` and ``sample_stats``.
    """
    import nutpie

    from iprior_pymc.inference.diagnostics import mixing_problems
    from iprior_pymc.inference.weighing import MOST_STEPS, Weighing

    lengths = [each for each in _LENGTHS if each >= first.draws] if draws is None else [draws]
    tune = first.tune if tune is None else tune
    accepts = [first.target_accept, *(e for e in _TARGET_ACCEPTS if e > first.target_accept)]
    accepts = accepts if target_accept is None else [target_accept]
    for option, count in (("draws", lengths[0]), ("tune", tune), ("chains", chains)):
        require_count(option, count)
    require_probability("target_accept", accepts[0])
    steps = int(chains) * (int(lengths[0]) + int(tune))  # nutpie holds warm-up too
    size = len(target.start) + target.hidden if isinstance(target, Density) else _count(target)
    require_room(max(steps, int(chains) * _CHAIN_OVERHEAD), size, "draws=, tune= or chains=")
    compiled = None if isinstance(target, Density) else nutpie.compile_pymc_model(target)
    rng, usable = np.random.default_rng(seed), min(count_cores(cores), chains)
    is_costly, forecast = first.draws < DRAWS, Forecast("NUTS", _QUICKER)
    weighing = (
        Weighing(target, rng, is_costly, progressbar, forecast)
        if isinstance(target, Density)
        else None
    )

    def traces() -> Traces:
        run, threads, thin = partial(in_threads, compiled), usable, 1
        if isinstance(target, Density) and weighing:
            weighing.restart()
            guide, thin = weighing.guide, weighing.thin
            moved_on = replace(target, native=guide.native) if guide else target
            run = partial(density_in_threads, moved_on)
            threads = usable if moved_on.threads or moved_on.native else 1
            if target.native and cores is None and is_costly:
                threads = chains  # in step, so that they can go on from where they were checked
        total = steps + (thin - 1) * int(chains) * int(lengths[0])
        with one_blas_thread(threads > 1), progress("NUTS", total, progressbar) as advance:
            yield from run(
                forecast.stage(advance, total),
                [thin * each for each in lengths],
                not accepts[1:],
                tune=tune,
                chains=chains,
                cores=threads,
                target_accept=accepts[0],
                adaptation=adaptation,
                seed=int(rng.integers(2**63)),
            )

    while True:
        with closing(traces()) as each:
            for trace in each:
                posterior, attrs = trace["posterior"].to_dataset(), {}
                found = trace["sample_stats"].to_dataset()[list(_STATISTICS)].rename(_STATISTICS)
                if isinstance(target, Density) and weighing:
                    if not (kept := weighing.corrected(posterior["position"].to_numpy(), found)):
                        break
                    posterior, found = target.expand(kept[0]), kept[1]
                    attrs = {"guide_efficiency": weighing.efficiency} if weighing.guide else {}
                problems = mixing_problems(posterior[list(checked or posterior.data_vars)])
                is_full = trace["posterior"].sizes["draw"] > MOST_STEPS
                if not problems or is_full or found.sizes["draw"] == lengths[-1]:
                    if divergences := int(found["diverging"].sum()):
                        problems.append(f"{divergences} transition(s) diverged.")
                    groups = {"posterior": posterior, "sample_stats": found}
                    return results(groups, "nuts", not problems, problems, **attrs)
                on_failure()
            else:
                del accepts[0]
                on_failure()


def _count(model: "pm.Model") -> int:
    return sum(each.size for each in model.initial_point(0).values())
