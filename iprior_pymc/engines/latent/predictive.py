"""What a family makes of the posterior of f at some rows: means, responses and their densities.

`known` holds the rows' known columns, such as trials, as (columns, all rows).
"""

import numpy as np
from scipy import special
from scipy.optimize import elementwise

from iprior_pymc.engines.function import summarise
from iprior_pymc.engines.latent import quadrature
from iprior_pymc.engines.latent.marginals import FEW_POINTS, MANY_POINTS, Marginals
from iprior_pymc.engines.latent.sites import averaged_probabilities
from iprior_pymc.families.base import Response
from iprior_pymc.families.probit import Link


def _moments(family: Response, at: Marginals, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    own = known[:, at.batch.sources, None]
    return at.moments(lambda latent, extra: family.outputs(own, latent, extra), family.unit)


def expected(family: Response, at: Marginals, known: np.ndarray) -> np.ndarray:
    """Give the mean response or each class's probability, as (rows, outputs)."""
    if isinstance(family, Link) and at.covariances is not None:
        flat = (each.reshape(-1, *each.shape[2:]) for each in (at.means, at.covariances))
        return at.mixed(averaged_probabilities(family, *flat).reshape(*at.means.shape[:2], -1))
    return _moments(family, at, known)[0]


def of_mean(family: Response, at: Marginals, known: np.ndarray, prob: float) -> np.ndarray:
    """Give the same with its sd and interval, as (4, rows, outputs)."""
    own = known[:, at.batch.rows, None]
    if not family.is_monotone:
        found = summarise(family.outputs(own, *at.points(MANY_POINTS)), prob)
        return (
            found
            if at.covariances is None and not at.batch.is_unseen
            else np.array([expected(family, at, known), *found[1:]])
        )
    mean, variance = _moments(family, at, known)
    if isinstance(family, Link):  # its closed form is good far into the tails
        mean = expected(family, at, known)
    ends = at.summary(family.contrasts, prob)[2:].swapaxes(0, 1)
    ends = np.sort(family.outputs(own, ends, at.extra[:, :1]), axis=1).swapaxes(0, 1)
    return np.array([mean, np.sqrt(variance), *ends])


@np.errstate(over="ignore", invalid="ignore")  # a variance may be infinite
def of_response(family: Response, at: Marginals, known: np.ndarray, prob: float) -> np.ndarray:
    """Summarise a new response, as (4, rows). An interval of counts covers at least `prob`."""
    own, typical = known[:, at.batch.sources, None], np.median(at.extra, axis=1)[:, None]

    def moments(latent: np.ndarray, extra: np.ndarray) -> np.ndarray:
        mean = family.response_mean(own, latent[..., 0], extra)
        # Some draw of Student's tails would always make the variance infinite.
        variance = family.law(own, latent[..., 0], typical).var()
        return np.stack([mean, np.nan_to_num(variance, nan=np.inf, posinf=np.inf)], axis=-1)

    means, variances = at.moments(moments, family.unit)
    sd = np.sqrt(variances[:, 0] + np.nan_to_num(means[:, 1], nan=np.inf, posinf=np.inf))
    latent, extra = at.points(FEW_POINTS)
    rows = known[:, at.batch.rows, None], latent[..., 0], extra
    ends = (_quantile(family, *rows, p) for p in ((1 - prob) / 2, (1 + prob) / 2))
    return np.array([means[:, 0], sd, *ends])


def _quantile(
    family: Response, known: np.ndarray, f: np.ndarray, extra: np.ndarray, p: float
) -> np.ndarray:
    """Invert the distribution function, which for counts is first joined up between them."""
    # The search starts from f's own quantile, since a long tail may hold all of the mean and sd.
    start = known, np.quantile(f, p, axis=1)[:, None], np.median(extra, axis=2, keepdims=True)
    centre = family.response_mean(*start)[:, 0]
    width = np.fmin(np.sqrt(family.law(*start).var()[:, 0]), np.abs(centre) + family.unit)
    width = np.maximum(width, 0.1 if family.is_discrete else np.spacing(np.abs(centre)))

    def place(z: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return centre[rows] + width[rows] * np.sinh(z)

    def excess(z: np.ndarray, rows: np.ndarray) -> np.ndarray:
        q = place(z, rows := rows.astype(int))[..., None]
        law = family.law(known[:, rows], f[rows], extra[:, rows])
        below = np.floor(q) if family.is_discrete else q
        reached = law.cdf(below)
        if family.is_discrete:
            reached += (q - below) * law.pmf(below + 1)
        return reached.mean(axis=-1) - p

    rows, z = np.arange(len(f)), np.full(len(f), np.arcsinh(special.ndtri(p)))
    bracket = elementwise.bracket_root(excess, z - 0.5, z + 0.5, args=(rows,)).bracket
    tolerances = {"xatol": 1e-7, "fatol": 1e-3 * min(p, 1 - p)}
    z = elementwise.find_root(excess, bracket, args=(rows,), tolerances=tolerances).x
    found = place(z, rows)
    found[abs(found) < 2e-7 * np.hypot(centre, width)] = 0  # an atom
    return np.ceil(found) + 0.0 if family.is_discrete else found.clip(*family.support)


def log_density(family: Response, at: Marginals, responses: np.ndarray) -> np.ndarray:
    """Give the log-density of each row's response, averaged over the posterior."""
    responses = responses[at.batch.sources]
    if at.covariances is None:
        return at.log_mixed(
            family.log_likelihood(responses, at.means.swapaxes(0, 1), at.extra[..., None]).T
        )
    components = zip(
        at.extra.T, at.means.swapaxes(0, 1), at.covariances.swapaxes(0, 1), strict=True
    )
    logs = [quadrature.log_average(family, responses, *each) for each in components]
    return at.log_mixed(np.transpose(logs))


def quantile_residuals(
    family: Response, at: Marginals, responses: np.ndarray, uniforms: np.ndarray
) -> np.ndarray:
    """Place each response in its predicted distribution, as a standard normal quantile.

    `uniforms` spread it over its own step of the distribution function. More than two classes
    have no order, so each row takes them from the most probable to the least.
    """
    (y, known), rows = family.columns(responses), at.batch.rows
    if family.functions > 1:
        chances = expected(family, at, known)
        own = np.take_along_axis(chances, y[rows, None].astype(int), axis=1)
        below, above = ((chances * each).sum(axis=1) for each in (chances > own, chances < own))
        own = 1 - below - above
    else:
        latent, extra = at.points(FEW_POINTS)
        law, y = family.law(known[:, rows, None], latent[..., 0], extra), y[rows, None]
        before = y - 1 if family.is_discrete else np.nextafter(y, -np.inf)
        below, above = law.cdf(before).mean(axis=1), law.sf(y).mean(axis=1)
        own = (law.pmf(y) if family.is_discrete else law.cdf(y) - law.cdf(before)).mean(axis=1)
    below, above = below + uniforms[rows] * own, above + (1 - uniforms[rows]) * own
    least = np.maximum(np.minimum(below, above), np.finfo(float).tiny)
    return np.sign(above - below) * special.ndtri(least)
