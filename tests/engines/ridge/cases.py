"""Simulated designs, and the dense textbook posterior to check against."""

from types import SimpleNamespace

import numpy as np
from scipy import linalg, stats

DESIGNS = ("independent", "orthogonal", "correlated")
GIVEN = {"sigma_b": 0.5, "sigma": 3.0, "standardize": False}


def simulate(design="independent", n=300, p=200, seed=1):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    if design == "orthogonal":
        X = np.sqrt(n) * np.linalg.qr(X - X.mean(0))[0]
    elif design == "correlated":
        X = rng.standard_normal((n, 1)) + 0.1 * X
    return X, 1 + X @ rng.normal(0, 0.5 * 3, p) + rng.normal(0, 3, n)


def textbook(X, y, sigma_b=0.5, sigma=3.0):
    centred = X - X.mean(0)
    A = centred.T @ centred + np.eye(X.shape[1]) / sigma_b**2
    mean, cov = np.linalg.solve(A, centred.T @ y), sigma**2 * np.linalg.inv(A)
    return SimpleNamespace(
        mean=mean,
        cov=cov,
        sd=np.sqrt(np.diag(cov)),
        sd_mean_field=sigma / np.sqrt(np.diag(A)),
        intercept=y.mean() - X.mean(0) @ mean,
    )


def log_evidence(X, y, sigma_b=0.5, sigma=3.0):
    """The density of the n - 1 contrasts of y, and the flat intercept's Jacobian."""
    contrasts = linalg.helmert(len(y))
    Z = contrasts @ X
    cov = sigma**2 * (np.eye(len(Z)) + sigma_b**2 * Z @ Z.T)
    return stats.multivariate_normal.logpdf(contrasts @ y, cov=cov) - np.log(len(y)) / 2


def divergence(mean, sd, exact):
    """KL(q || exact) for independent normals q."""
    precision, error = np.linalg.inv(exact.cov), mean - exact.mean
    spread = np.diag(precision) @ sd**2 - len(mean) + error @ precision @ error
    return (spread + np.linalg.slogdet(exact.cov)[1] - 2 * np.log(sd).sum()) / 2
