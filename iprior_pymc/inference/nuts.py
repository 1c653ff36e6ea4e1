"""The No-U-Turn sampler, run by nutpie until its draws pass the convergence checks."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import xarray as xr

from iprior_pymc.common.options import count_cores, require_count, require_probability
from iprior_pymc.common.progress import forecasting, progress
from iprior_pymc.common.threads import one_blas_thread
from iprior_pymc.inference.chains import density_in_threads, in_threads
from iprior_pymc.inference.density import Density
from iprior_pymc.inference.groups import require_room
from iprior_pymc.inference.guide import Guide, guides
from iprior_pymc.inference.output import results
from iprior_pymc.inference.resampling import efficiency, resampled

if TYPE_CHECKING:
    import pymc as pm

DRAWS = 1000
_RUNS, _TARGET_ACCEPTS = 3, (0.95, 0.99, 0.998)
_LEAST_EFFICIENCY = 0.8  # of the weights of a guide's draws; less hints at a region that it missed
_MISJUDGED = 40  # draws, that a failed guide's successor learns from
_CHAIN_OVERHEAD = 1000  # about how many draws' memory a chain takes, however short
_QUICKER = 'fit("fast") approximates the same posterior in a small part of that time.'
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

    A run that fails its checks is repeated, at most twice: with smaller steps if it diverged and
    `target_accept` was not given, and for longer if it mixed poorly and `draws` was not given.
    A density with `axes` is sampled through a `Guide`, whose draws are resampled by their
    importance weights. If those are too uneven, the density itself is sampled instead.

    Parameters
    ----------
    target : Density or pymc.Model
    checked : sequence of str, optional
        The variables whose R-hat and ESS count; all by default.
    adaptation : str
        nutpie's kind of mass matrix.
    first : Run
    draws, tune, chains, cores, target_accept, seed, progressbar
        As in ``pymc.sample``. ``cores=-1`` uses every core, and -2 all but one.

    Returns
    -------
    xarray.DataTree
        With groups ``posterior`` and ``sample_stats``.
    """
    import nutpie

    from iprior_pymc.inference.diagnostics import mixing_problems

    length = first.draws if draws is None else draws
    tune = first.tune if tune is None else tune
    accept = first.target_accept if target_accept is None else target_accept
    for option, count in (("draws", length), ("tune", tune), ("chains", chains)):
        require_count(option, count)
    require_probability("target_accept", accept)
    cores = min(count_cores(cores), chains)
    steps = int(chains) * max(int(length) + int(tune), _CHAIN_OVERHEAD)  # nutpie holds warm-up too
    if isinstance(target, Density):
        require_room(steps, len(target.start), "draws=, tune= or chains=")
    else:
        size = sum(each.size for each in target.initial_point(0).values())
        require_room(steps, size, "draws=, tune= or chains=")
        compiled = nutpie.compile_pymc_model(target)
    rng = np.random.default_rng(seed)

    offers = guides(target, rng) if isinstance(target, Density) else None
    guide = next(offers, None) if offers else None

    attrs: dict[str, float] = {}
    runs, usable_cores = 0, cores
    while runs < _RUNS:
        if isinstance(target, Density):
            moved_on = replace(target, native=guide.native) if guide else target
            cores = usable_cores if moved_on.threads or moved_on.native else 1
            run = partial(density_in_threads, moved_on)
        else:
            run = partial(in_threads, compiled)
        with (
            one_blas_thread(cores > 1),
            progress("NUTS", chains * (length + tune), progressbar) as advance,
        ):
            trace = run(
                forecasting(advance, chains * (length + tune), "NUTS", _QUICKER),
                draws=length,
                tune=tune,
                chains=chains,
                cores=cores,
                target_accept=accept,
                adaptation=adaptation,
                seed=int(rng.integers(2**63)),
            )
        posterior = trace["posterior"].to_dataset()
        statistics = trace["sample_stats"].to_dataset()[list(_STATISTICS)].rename(_STATISTICS)
        divergences = int(statistics["diverging"].sum())
        if isinstance(target, Density):
            positions = posterior["position"].to_numpy()
            if guide and divergences and target_accept is None and accept < _TARGET_ACCEPTS[-1]:
                accept = min(each for each in _TARGET_ACCEPTS if each > accept)
                continue  # another run on the guide costs less than weighing this one
            if guide and offers:
                logs = _weighed(target, guide, positions, progressbar)
                if efficiency(logs) < _LEAST_EFFICIENCY:
                    guide, attrs = _better(offers, positions, logs), {}
                    continue
                attrs = {"guide_efficiency": efficiency(logs)}
                positions, statistics = resampled(positions, statistics, logs, rng)
            posterior = target.expand(positions)
        problems = mixing_problems(posterior if checked is None else posterior[list(checked)])
        longer = bool(problems) and draws is None
        finer = divergences > 0 and target_accept is None
        if not (longer or finer):
            break
        length *= 2 if longer else 1
        tune, runs = 2 * tune, runs + 1
        accept = min((each for each in _TARGET_ACCEPTS if finer and each > accept), default=accept)

    if divergences:
        problems.append(f"{divergences} transition(s) diverged.")
    groups = {"posterior": posterior, "sample_stats": statistics}
    return results(groups, "nuts", not problems, problems, **attrs)


def _better(
    offers: Generator[Guide, np.ndarray], positions: np.ndarray, logs: np.ndarray
) -> Guide | None:
    """Ask for a guide that has learned from the draws whose log weights were most uneven."""
    order = np.argsort(logs, axis=None)
    worst = np.r_[order[: _MISJUDGED // 2], order[-_MISJUDGED:]]
    try:
        return offers.send(positions.reshape(-1, positions.shape[2])[worst])
    except StopIteration:
        return None


def _weighed(
    density: Density, guide: Guide, positions: np.ndarray, progressbar: bool
) -> np.ndarray:
    """Give the log weights of each chain's draws, stopping at any chain that fails the guide."""
    logs = -guide.values(positions)
    with progress("Weighing draws", logs.size, progressbar) as advance, np.errstate(all="ignore"):
        advance = forecasting(advance, logs.size, "NUTS", _QUICKER)
        for chain, draws in enumerate(positions):
            for at, position in enumerate(draws):
                logs[chain, at] += density.value_at(position)
                advance()
            if efficiency(logs[chain, None]) < _LEAST_EFFICIENCY:
                return logs[: chain + 1]
    return logs
