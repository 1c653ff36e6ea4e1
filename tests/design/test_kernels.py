import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
import textbook
from numpy.testing import assert_allclose

from iprior_pymc import kernels

RNG = np.random.default_rng(0)
TRAIN = RNG.normal(size=(7, 3))[[0, 1, 2, 3, 4, 5, 6, 0]]  # with one row repeated
NEW = RNG.normal(size=(4, 3))
LINEAR = textbook.centred(lambda a, b: a @ b.T, NEW, TRAIN)


def radial(function):
    return textbook.centred(lambda a, b: function(textbook.distance(a, b)), NEW, TRAIN)


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        (kernels.Linear(), LINEAR),
        (kernels.FBM(0.3), radial(lambda d: -0.5 * d**0.6)),
        (kernels.SquaredExponential(1.7), radial(lambda d: np.exp(-(d**2) / (2 * 1.7**2)))),
        (kernels.Matern(2.0, nu=0.5), radial(lambda d: np.exp(-d / 2))),
        (kernels.Matern(3**0.5), radial(lambda d: (1 + d) * np.exp(-d))),
        (kernels.Polynomial(3, offset=0.5, scale=-2), (-2 * LINEAR + 0.5) ** 3),
    ],
)
def test_arrays_and_tensors_give_the_definition(kernel, expected):
    assert_allclose(kernel.cross(NEW, TRAIN), expected, atol=1e-12)
    symbolic = kernel.cross(pt.as_tensor(NEW), pt.as_tensor(TRAIN))
    assert_allclose(symbolic.eval(mode="FAST_COMPILE"), expected, atol=1e-12)


def test_exchangeable_groups_have_nearly_equal_prior_variances():
    sizes = np.tile([2, 50], 20)
    labels = np.repeat(np.arange(40), sizes)
    h = kernels.Exchangeable().cross(np.arange(40), labels)
    prior = h @ h.T / len(labels)
    differences = prior.diagonal()[:, None] + prior.diagonal() - 2 * prior
    assert_allclose(differences[np.triu_indices(40, 1)], 2, rtol=0.02)
    assert_allclose(sizes @ h, 0, atol=1e-9)


def test_pearson_and_curve():
    expected = [[0.5, 0.5, -1], [0.5, 0.5, -1], [-1, -1, 2]]
    assert_allclose(kernels.Pearson().gram(["a", "a", "b"]), expected)
    assert_allclose(
        kernels.Pearson().gram(pt.as_tensor([4, 4, 1])).eval(mode="FAST_COMPILE"), expected
    )
    assert_allclose(kernels.curve(pt.as_tensor(TRAIN)).eval(mode="FAST_COMPILE"), np.diff(TRAIN))


@pytest.mark.parametrize(
    "make",
    [
        kernels.FBM,
        kernels.SquaredExponential,
        lambda value: kernels.Matern(value, nu=0.5),
        lambda value: kernels.Matern(value, nu=2.5),
        lambda value: kernels.Polynomial(3, offset=value),
        lambda value: kernels.Polynomial(2, offset=1.0, scale=value),
    ],
)
def test_gradients_are_finite_and_right_at_repeated_rows(make):
    weights, value = RNG.normal(size=(8, 8)), pt.dscalar()
    gradient = pytensor.grad((make(value).gram(kernels.curve(TRAIN)) * weights).sum(), value)
    up, down = ((make(0.4 + h).gram(np.diff(TRAIN)) * weights).sum() for h in (1e-6, -1e-6))
    assert_allclose(gradient.eval({value: 0.4}, mode="FAST_COMPILE"), (up - down) / 2e-6, rtol=1e-7)


def test_equal_rows_are_at_distance_exactly_zero():
    assert kernels.squared_distances(TRAIN + 1e8, TRAIN + 1e8)[0, 7] == 0
    gram = kernels.FBM(0.05).gram(TRAIN)
    assert_allclose(gram[0], gram[7], rtol=0, atol=1e-15)
    assert np.linalg.eigvalsh(gram).min() > -1e-12
