"""Running the collapsed Gibbs sampler until its inclusion probabilities are precise."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import xarray as xr

from iprior_pymc.common.options import count_cores, require_count
from iprior_pymc.common.progress import progress
from iprior_pymc.data import table
from iprior_pymc.engines.selection import moves, posterior, probit
from iprior_pymc.engines.selection.problem import Problem
from iprior_pymc.inference.diagnostics import MIN_ESS, mixing_problems
from iprior_pymc.inference.output import results

WANTED_MCSE = 0.005
MAX_MCSE = 0.01
MAX_THIN = 1024
# Operations, not seconds, so that a seed fixes the result. This is about a minute of one core.
MAX_WORK = 8e10
BATCHES = 8
MAX_LEVERAGE = 0.9  # the share of a probit's column's sum of squares that far values may hold
_STRIDES_IN_BATCH = 4
_MOST_SWEEPS = 10**9  # hours at the least, and far from overflowing a count


class _Run(NamedTuple):
    """The draws by (chain, draw), and the Rao-Blackwellised means."""

    gamma: np.ndarray
    beta: np.ndarray
    scalars: np.ndarray
    inclusion: np.ndarray
    mcse: np.ndarray
    beta_mean: np.ndarray


class _ChainRunner:
    """A chain, and its own random numbers."""

    def __init__(self, problem: Problem, share: float, rng: np.random.Generator) -> None:
        """Start with a `share` of the terms, or of as many as the rows can tell apart."""
        self.problem, self.rng = problem, rng
        self.tableau, self.chain = moves.new_chain(problem)
        self._advance: Callable[..., None] = moves.advance
        if problem.slab.binary:
            self._advance = partial(probit.advance, probit.new_latent(problem))
        slab, free = problem.slab, len(problem.space.free)
        most = min(free if problem.width < slab.n else int(slab.n) // 4, 200)
        terms = np.sort(rng.permutation(free)[: round(share * most)])
        log_kappa = np.clip(rng.normal(-slab.power * np.log(slab.n)), slab.lowest, slab.highest)
        self._advance(
            self.tableau, self.chain, rng, moves.new_trace(problem, 0), 1, terms, log_kappa
        )

    def run_for(self, draws: int, thin: int) -> moves.Trace:
        trace = moves.new_trace(self.problem, draws)
        self._advance(self.tableau, self.chain, self.rng, trace, thin, np.zeros(0, int), np.nan)
        return trace


def sample(
    problem: Problem,
    *,
    draws: int | None = None,
    tune: int = 200,
    chains: int = 4,
    thin: int | None = None,
    cores: int | None = None,
    seed: int | np.random.Generator | None = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Sample the posterior.

    Unless `thin` is given, a run that fails its checks counts as warm-up for a longer one, with
    more sweeps to each draw.

    Parameters
    ----------
    problem : Problem
    draws, tune, chains, cores, seed, progressbar
        As in ``pymc.sample``.
    thin : int, optional
        The sweeps to each draw. Every sweep counts towards the inclusion probabilities.

    Returns
    -------
    xarray.DataTree
    """
    draws = posterior.count_draws(problem, draws, chains)
    sweeps, cores = 1 if thin is None else thin, count_cores(cores)
    for option, count, least in (("tune", tune, 0), ("thin", sweeps, 1)):
        require_count(option, count, least, most=_MOST_SWEEPS)
    # A probit's chain needs many times the sweeps for the same error, so it stops at the limit.
    wanted = MAX_MCSE if problem.slab.binary else WANTED_MCSE
    rng = np.random.default_rng(seed)
    starts = zip(np.linspace(0, 1, chains), rng.spawn(chains), strict=True)
    runners = [_ChainRunner(problem, share, each) for share, each in starts]

    with _threads(runners, min(cores, chains)) as pool:
        with progress("Warm-up", tune, progressbar) as advance:
            for done in range(0, tune, 25):
                warm_up = partial(_ChainRunner.run_for, draws=1, thin=min(25, tune - done))
                list(pool.map(warm_up, runners))
                advance(25)
        while True:
            before = _work(runners)
            run = _run(problem, runners, pool, draws, int(sweeps), progressbar)
            scalars = dict(zip(scalar_names(problem), np.moveaxis(run.scalars, -1, 0), strict=True))
            log_marginal = scalars.pop("log_bayes_factor", None)
            problems = convergence_problems(problem, scalars, run.mcse)
            excess = (run.mcse.max(initial=0) / wanted) ** 2
            room = min(MAX_WORK / (_work(runners) - before), MAX_THIN / sweeps)
            if thin is not None or room < 2 or draws * chains < 2 * MIN_ESS:
                break
            if excess <= 1 and not problems:
                break
            sweeps = int(sweeps * min(max(1.5 * excess, 3), 16, room))
            del run

    sigma, log_kappa = scalars.get("sigma"), scalars["kappa"]
    level = scalars["level"] if sigma is None else posterior.draw_level(problem, sigma, rng)
    groups = {"posterior": posterior.dataset(problem, run.gamma, run.beta, sigma, log_kappa, level)}
    groups["averages"] = posterior.averages(problem, run.inclusion, run.mcse, run.beta_mean)
    if log_marginal is not None:
        stats = {"log_bayes_factor": (("chain", "draw"), log_marginal)}
        groups["sample_stats"] = xr.Dataset(stats, groups["posterior"]["kappa"].coords)
    advice = [f"Give a larger thin= than {sweeps}, or more draws."] if problems else []
    problems += advice + far_value_problems(problem)
    return results(groups, "gibbs", not problems, problems, thin=int(sweeps))


def scalar_names(problem: Problem) -> tuple[str, str, str]:
    """Name the columns of a trace's scalars, in which kappa is its logarithm."""
    if problem.slab.binary:
        return "level", "kappa", "signal_sd"
    return "sigma", "kappa", "log_bayes_factor"


@contextmanager
def _threads(runners: list[_ChainRunner], count: int) -> Iterator[ThreadPoolExecutor]:
    """Give a pool whose chains stop at once on Ctrl-C, which only the main thread hears."""
    with ThreadPoolExecutor(count) as pool:
        try:
            yield pool
        finally:
            for runner in runners:
                runner.chain.now["stopped"] = True


def _work(runners: list[_ChainRunner]) -> float:
    return sum(runner.tableau.now["work"][0] for runner in runners)


def _run(
    problem: Problem,
    runners: list[_ChainRunner],
    pool: ThreadPoolExecutor,
    draws: int,
    thin: int,
    progressbar: bool,
) -> _Run:
    """Advance the chains in short strides, so that they show progress."""
    shape, free = (len(runners), draws), len(problem.space.free)
    gamma, scalars = np.empty((*shape, free), bool), np.empty((*shape, 3))
    beta, beta_sum = np.empty((*shape, len(problem.predictors.columns))), np.zeros(problem.width)
    batches = min(BATCHES, draws)
    sums, lengths = np.zeros((len(runners), batches, free)), np.zeros((batches, 1))
    edges = np.unique(np.linspace(0, draws, BATCHES * _STRIDES_IN_BATCH + 1).astype(int))
    with progress(f"Gibbs, {thin} sweep(s) a draw", draws, progressbar) as advance:
        for stride, (start, stop) in enumerate(pairwise(edges)):
            batch = stride * batches // (len(edges) - 1)
            run_for = partial(_ChainRunner.run_for, draws=stop - start, thin=thin)
            for chain, trace in enumerate(pool.map(run_for, runners)):
                gamma[chain, start:stop], scalars[chain, start:stop] = trace.gamma, trace.scalars
                beta[chain, start:stop] = problem.in_data_units(trace.beta)
                sums[chain, batch] += trace.inclusion_sum
                beta_sum += trace.beta_sum
            lengths[batch] += (stop - start) * thin
            advance(stop - start)
    total, mcse = len(runners) * draws * thin, batch_error(sums / lengths)
    return _Run(gamma, beta, scalars, sums.sum((0, 1)) / total, mcse, beta_sum / total)


def batch_error(means: np.ndarray) -> np.ndarray:
    """Give Monte Carlo errors from (chain, batch, term) means, which are large if chains differ."""
    count = means.shape[0] * means.shape[1]
    return means.std((0, 1)) / np.sqrt(count - 1) if count > 1 else np.full(means.shape[2], 0.5)


def convergence_problems(
    problem: Problem, checked: dict[str, np.ndarray], mcse: np.ndarray
) -> list[str]:
    """Say which checks these (chain, draw) scalars, and the inclusion probabilities, fail."""
    problems = mixing_problems(xr.Dataset({k: (("chain", "draw"), v) for k, v in checked.items()}))
    if mcse.max(initial=0) > MAX_MCSE:
        name = problem.predictors.terms[problem.space.free[mcse.argmax()]]
        problems.append(
            f"The inclusion probability of {name} has Monte Carlo error {mcse.max():.4f}, "
            f"over {MAX_MCSE}."
        )
    return problems


def far_value_problems(problem: Problem) -> list[str]:
    """Name the columns in which a probit's chains can all be stuck alike, and so pass the checks.

    A far row's latent value holds its column's coefficient almost still, at 0 or elsewhere.
    """
    read = problem.predictors
    held = read.spreads**2 < (1 - MAX_LEVERAGE) * read.sds**2
    held &= np.isin(read.term_of, problem.terms)
    if not (problem.slab.binary and held.any()):
        return []
    names = table.listing([read.columns[at] for at in np.flatnonzero(held)])
    return [
        f"Far values in {names} hold a probit's sampler still, so its results cannot be trusted. "
        "Correct them, drop their rows, or transform the column."
    ]
