"""The multinomial probit integral, against other ways of computing it."""

import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

from iprior_pymc.engines.latent.sites import averaged_probabilities
from iprior_pymc.families import quadrature
from iprior_pymc.families.probit import Likelihood, Link


def every_class(means):
    labels = np.arange(len(means))
    return quadrature.log_probability(np.tile(means, (len(means), 1)), labels, 0 * labels)


def by_adaptive_quadrature(means, label):
    leads = means[label] - np.delete(means, label)

    def height(z):
        return stats.norm.logpdf(z) + special.log_ndtr(z + leads).sum()

    mode = optimize.minimize_scalar(lambda z: -height(z)).x
    area = integrate.quad(lambda z: np.exp(height(z) - height(mode)), mode - 9, mode + 9)[0]
    return height(mode) + np.log(area)


@pytest.mark.parametrize("classes", [3, 4, 6])
def test_agrees_with_scipys_multivariate_normal_and_monte_carlo(classes):
    rng = np.random.default_rng(classes)
    means = rng.normal(size=classes)
    ours = np.exp(every_class(means)[0])
    normal = stats.multivariate_normal(cov=np.eye(classes - 1) + 1, seed=0)
    orthants = [normal.cdf(means[j] - np.delete(means, j)) for j in range(classes)]
    winners = (means + rng.normal(size=(400_000, classes))).argmax(axis=1)
    assert ours == pytest.approx(orthants, abs=3e-5)
    assert ours == pytest.approx(np.bincount(winners) / len(winners), abs=3e-3)
    assert ours.sum() == pytest.approx(1, abs=1e-8)


@pytest.mark.parametrize("classes", [3, 11, 50])
@pytest.mark.parametrize("spread", [0.1, 2, 30, 300])
def test_stays_accurate_far_into_the_tails(classes, spread):
    means = spread * np.random.default_rng(1).normal(size=classes)
    values, gradients = every_class(means)
    for label in (means.argmin(), means.argmax(), 0):
        assert values[label] == pytest.approx(by_adaptive_quadrature(means, label), abs=1e-7)
    steps = 1e-3 * np.eye(classes)
    differences = [(every_class(means + h)[0] - every_class(means - h)[0]) / 2e-3 for h in steps]
    assert gradients == pytest.approx(np.transpose(differences), abs=2e-5)
    assert quadrature.probabilities(means[None])[0] == pytest.approx(np.exp(values), abs=1e-7)


@pytest.mark.parametrize("gap", [0.3, 30 * np.sqrt(2), 1e4])
def test_one_rival_has_a_closed_form(gap):
    values, gradients = every_class(np.array([0.0, gap, -1e6]))
    x = -gap / np.sqrt(2)
    assert values[0] == pytest.approx(special.log_ndtr(x), rel=1e-8)
    slope = np.exp(stats.norm.logpdf(x) - special.log_ndtr(x)) / np.sqrt(2)
    assert gradients[0] == pytest.approx([slope, -slope, 0], rel=1e-7)


def test_two_classes_stay_accurate_thirty_sds_out():
    value, slopes = Likelihood(np.array([[0.0, 2], [1, 0]]))(np.array([[-30.0], [-30.0]]))
    assert value == pytest.approx(2 * stats.norm.logcdf(-30), rel=1e-14)
    assert slopes[:, 0] == pytest.approx([2 * 30.03325967, -stats.norm.pdf(30)], rel=1e-9, abs=0)


@pytest.mark.parametrize("classes", [2, 3, 5])
@pytest.mark.parametrize("spread", [0.0, 1.0, 10.0])
def test_probabilities_are_averaged_over_a_gaussian(classes, spread):
    rng, link = np.random.default_rng(2), Link(classes)
    mean = (1 + spread) * rng.normal(size=classes - 1)
    root = spread * (np.eye(classes - 1) + 0.3 * rng.normal(size=(classes - 1, classes - 1)))
    draws = mean + rng.normal(size=(200_000, classes - 1)) @ root.T
    ours = averaged_probabilities(link, mean[None], (root @ root.T)[None])[0]
    assert ours == pytest.approx(link.probabilities(draws).mean(axis=0), abs=5e-3)


def test_the_table_of_three_classes_agrees_with_the_quadrature():
    rng = np.random.default_rng(0)
    latent, labels = rng.normal(0, 5, (300, 2)), rng.integers(3, size=300)
    contrasts = Link(3).contrasts
    values, slopes = quadrature.log_probability(latent @ contrasts.T, labels, np.arange(300))
    total, scores = Likelihood(np.eye(3)[labels])(latent)
    assert total == pytest.approx(values.sum(), abs=1e-5)
    assert np.abs(scores - slopes @ contrasts).max() < 1e-5
