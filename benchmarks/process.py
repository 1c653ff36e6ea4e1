"""A Gaussian process with a lengthscale for each column, as a peer for `auto.py`.

scikit-learn's own search holds a matrix for each column, and takes minutes on a thousand rows. So
the lengthscales are found here, by the same marginal likelihood, on up to 1,000 of the rows.
Classes enter that step as indicators. scikit-learn then fits all the rows.
"""

import numpy as np
from scipy import linalg, optimize
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel

MOST_ROWS = 1000


def maximise(X, Y):
    """Give the signal's variance, the noise's and the lengthscales, for standardised columns."""

    def loss(logs):
        (size, noise), Z = np.exp(logs[:2]), X / np.exp(logs[2:])
        K = size * np.exp(-cdist(Z, Z, "sqeuclidean") / 2)
        factor = linalg.cho_factor(K + noise * np.eye(len(K)))
        inverse = linalg.cho_solve(factor, np.eye(len(K)))
        solved = inverse @ Y
        G = (Y.shape[1] * inverse - solved @ solved.T) / 2
        W = G * K
        in_lengths = 2 * (W.sum(axis=1) @ Z**2 - np.sum(Z * (W @ Z), axis=0))
        value = Y.shape[1] * np.log(factor[0].diagonal()).sum() + np.vdot(Y, solved) / 2
        return value, np.r_[W.sum(), noise * np.trace(G), in_lengths]

    start = np.log([1, 0.3, *[np.sqrt(X.shape[1])] * X.shape[1]])
    settings = {"jac": True, "bounds": optimize.Bounds(-7, 7), "options": {"maxfun": 50}}
    found = np.exp(optimize.minimize(loss, start, method="L-BFGS-B", **settings).x)
    return found[0], found[1], found[2:]


class Process(BaseEstimator):
    def __init__(self, is_number):
        self.is_number = is_number

    def fit(self, X, y):
        y, few = np.asarray(y), slice(MOST_ROWS)
        Y = y[:, None] if self.is_number else 1.0 * (y[:, None] == np.unique(y))
        Y = Y[:, -1:] if Y.shape[1] == 2 else Y
        size, noise, lengths = maximise(X[few], (Y - Y.mean(axis=0))[few] / Y.std(axis=0))
        if self.is_number:
            kernel = ConstantKernel(size, "fixed") * RBF(lengths, "fixed")
            self.model_ = GaussianProcessRegressor(kernel, alpha=noise, normalize_y=True).fit(X, y)
            return self
        kernel = ConstantKernel(4 * size) * RBF(lengths, "fixed")
        first = GaussianProcessClassifier(kernel).fit(X[few], y[few])
        if len(y) > MOST_ROWS and len(first.classes_) == 2:
            first = GaussianProcessClassifier(first.kernel_, optimizer=None).fit(X, y)
        self.model_, self.classes_ = first, first.classes_
        return self

    def predict(self, X):
        return self.model_.predict(X)

    def predict_proba(self, X):
        return self.model_.predict_proba(X)
