"""Ordered classes that flat terms separate, and those that they nearly do."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.miscmodels.ordinal_model import OrderedModel

import iprior_pymc as ip


def predictors(rows):
    rng = np.random.default_rng(rows)
    data = pd.DataFrame(rng.normal(size=(rows, 2)), columns=["x", "z"])
    return data.assign(g=rng.choice([*"abc"], rows), coin=rng.integers(2, size=rows))


@pytest.mark.parametrize("method", ["laplace", "nuts"])
@pytest.mark.parametrize("link", ["probit", "logit"])
@pytest.mark.parametrize("rows", [30, 1000])
def test_a_response_cut_from_flat_terms_is_refused(rows, link, method):
    data = predictors(rows)
    for terms, y, name in [
        ("flat(x)", pd.qcut(data.x, 6, labels=False), "x"),
        ("flat(x + z) + (1 | g)", pd.qcut(data.x - data.z, 4, labels=False), "x.*z"),
        ("flat(g)", data.g.map({"a": 0, "b": 1, "c": 2}) + data.coin, "g"),
    ]:
        with pytest.raises(ip.InputError, match=f"{name}' has no finite estimate"):
            ip.GLM(f"y ~ {terms}", data.assign(y=y), "ordinal", link=link).fit(method)


@pytest.mark.parametrize("link", ["probit", "logit"])
def test_classes_that_only_overlap_their_neighbours_get_the_likelihoods_maximum(link):
    data = predictors(1000)
    data["y"] = pd.qcut(data.x + 0.1 * data.z, 4, labels=False)
    peer = OrderedModel(data.y, data[["x"]], distr=link).fit(method="bfgs", disp=False)
    found = ip.GLM("y ~ flat(x)", data, "ordinal", link=link).fit("laplace").coefficients()
    assert_allclose(found.loc["x"].iloc[:2], [peer.params["x"], peer.bse["x"]], rtol=0.05)
