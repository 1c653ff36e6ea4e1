"""The No-U-Turn sampler, run by nutpie until its draws pass the convergence checks."""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import xarray as xr

from iprior_pymc.common.options import count_cores, require_count, require_probability
from iprior_pymc.common.progress import forecasting, progress
from iprior_pymc.common.threads import one_blas_thread
from iprior_pymc.inference.chains import Traces, density_in_threads, in_threads
from iprior_pymc.inference.density import Density
from iprior_pymc.inference.groups import require_room
from iprior_pymc.inference.guide import Guide, guides
from iprior_pymc.inference.output import results
from iprior_pymc.inference.resampling import efficiency, resampled

if TYPE_CHECKING:
    import pymc as pm

DRAWS = 1000
FEWER_DRAWS = 400  # for a costly density; four chains of them often pass the checks
_LENGTHS = (FEWER_DRAWS, 600, DRAWS, 2000, 4000)
_TARGET_ACCEPTS = (0.95, 0.99, 0.998)
_LEAST_EFFICIENCY = 0.8  # of the weights of a guide's draws; less hints at a region that it missed
# Weights this even move a mean by under 0.05 sd, as truncating a kernel does.
_EXACT_EFFICIENCY, _OUTERMOST, _SAMPLED = 0.9975, 40, 150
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

    Unless `draws` is given, the chains go on until they have mixed, for up to 4,000 draws. Unless
    `target_accept` is given, a divergence starts them again with smaller steps.
    A density with `axes` is sampled through a `Guide`, whose draws are resampled by their
    importance weights. If those are too uneven, the density itself is sampled instead. If a
    costly density's are all but equal in a sample of the draws, the rest go unweighed.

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

    lengths = [each for each in _LENGTHS if each >= first.draws] if draws is None else [draws]
    tune = first.tune if tune is None else tune
    accepts = [first.target_accept, *(e for e in _TARGET_ACCEPTS if e > first.target_accept)]
    accepts = accepts if target_accept is None else [target_accept]
    for option, count in (("draws", lengths[0]), ("tune", tune), ("chains", chains)):
        require_count(option, count)
    require_probability("target_accept", accepts[0])
    steps = int(chains) * (int(lengths[0]) + int(tune))  # nutpie holds warm-up too
    size = len(target.start) if isinstance(target, Density) else _count(target)
    require_room(max(steps, int(chains) * _CHAIN_OVERHEAD), size, "draws=, tune= or chains=")
    compiled = None if isinstance(target, Density) else nutpie.compile_pymc_model(target)
    rng, usable = np.random.default_rng(seed), min(count_cores(cores), chains)
    offers = guides(target, rng) if isinstance(target, Density) else None
    guide = next(offers, None) if offers else None

    def traces() -> Traces:
        run, threads = partial(in_threads, compiled), usable
        if isinstance(target, Density):
            moved_on = replace(target, native=guide.native) if guide else target
            run = partial(density_in_threads, moved_on)
            threads = usable if moved_on.threads or moved_on.native else 1
            if target.native and cores is None and first.draws < DRAWS:
                threads = chains  # in step, so that they can go on from where they were checked
        with one_blas_thread(threads > 1), progress("NUTS", steps, progressbar) as advance:
            yield from run(
                forecasting(advance, steps, "NUTS", _QUICKER),
                lengths,
                not accepts[1:],
                tune=tune,
                chains=chains,
                cores=threads,
                target_accept=accepts[0],
                adaptation=adaptation,
                seed=int(rng.integers(2**63)),
            )

    while True:
        logs, screened = np.empty((chains, 0)), None
        with closing(traces()) as each:
            for trace in each:
                posterior, attrs = trace["posterior"].to_dataset(), {}
                found = trace["sample_stats"].to_dataset()[list(_STATISTICS)].rename(_STATISTICS)
                if isinstance(target, Density):
                    positions = posterior["position"].to_numpy()
                    if guide and offers:
                        if first.draws < DRAWS and not logs.size:
                            screened = _screened(target, guide, positions)
                        if screened is None:
                            logs = _weighed(target, guide, positions, logs, progressbar)
                        else:
                            logs = np.full(positions.shape[:2], screened.mean())
                        share = efficiency(logs if screened is None else screened)
                        if share < _LEAST_EFFICIENCY:
                            guide = _better(offers, positions, logs)
                            break
                        attrs = {"guide_efficiency": share}
                        positions, found = resampled(positions, found, logs, rng)
                    posterior = target.expand(positions)
                problems = mixing_problems(posterior[list(checked or posterior.data_vars)])
                if not problems or found.sizes["draw"] == lengths[-1]:
                    if divergences := int(found["diverging"].sum()):
                        problems.append(f"{divergences} transition(s) diverged.")
                    groups = {"posterior": posterior, "sample_stats": found}
                    return results(groups, "nuts", not problems, problems, **attrs)
            else:
                del accepts[0]


def _count(model: "pm.Model") -> int:
    return sum(each.size for each in model.initial_point(0).values())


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


def _screened(density: Density, guide: Guide, positions: np.ndarray) -> np.ndarray | None:
    """Give log weights that stand for those of all the draws, if they are all but equal.

    The outermost draws, where a guide errs most, have their own. A sample stands for the others.
    """
    every = positions.reshape(-1, positions.shape[2])
    distances = (((every - every.mean(axis=0)) / (every.std(axis=0) + 1e-300)) ** 2).sum(axis=1)
    outer = np.r_[every.argmin(axis=0), every.argmax(axis=0), np.argsort(-distances)[:_OUTERMOST]]
    inner = np.delete(every, outer, axis=0)
    chosen = np.vstack([inner[:: -(-len(inner) // _SAMPLED) or 1], every[np.unique(outer)]])
    with np.errstate(all="ignore"):
        logs = [*map(density.value_at, chosen)] - guide.values(chosen[None])[0]
    of_inner, of_outer = np.split(logs, [len(inner) - len(every)])
    logs = np.r_[np.resize(of_inner, len(inner)), of_outer][None]
    return logs if efficiency(logs) > _EXACT_EFFICIENCY else None


def _weighed(
    density: Density, guide: Guide, positions: np.ndarray, known: np.ndarray, progressbar: bool
) -> np.ndarray:
    """Extend the `known` log weights to all draws, stopping at any chain that fails the guide."""
    logs, first = -guide.values(positions), known.shape[1]
    logs[:, :first], count = known, logs.size - known.size
    with progress("Weighing draws", count, progressbar) as advance, np.errstate(all="ignore"):
        advance = forecasting(advance, count, "NUTS", _QUICKER)
        for chain, draws in enumerate(positions):
            for at in range(first, len(draws)):
                logs[chain, at] += density.value_at(draws[at])
                advance()
            if efficiency(logs[chain, None]) < _LEAST_EFFICIENCY:
                return logs[: chain + 1]
    return logs
