"""A small model's reports keep BLAS to one thread, and then give the others back."""

import pytest
from textbook import table
from threadpoolctl import threadpool_info, threadpool_limits

import iprior_pymc as ip
from iprior_pymc.solvers.factor import Factor


def threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.mark.parametrize("report", [repr, lambda fit: fit.loo(), lambda fit: fit.predict()])
@pytest.mark.parametrize("is_latent", [False, True])
def test_factorisations_in_a_report_have_one_thread(report, is_latent, monkeypatch):
    data, formula = table(0), "y ~ fbm(x) + (1 | g)"
    if is_latent:
        model = ip.Probit(formula, data.assign(y=data["y"] > 3.5))
    else:
        model = ip.Regression(formula, data, log_sigma="x")
    fit, seen, build = model.fit("fast"), set(), Factor.__init__
    monkeypatch.setattr(Factor, "__init__", lambda *a: seen.update(threads()) or build(*a))
    with threadpool_limits(2, "blas"):
        report(fit)
        assert threads() == {2}
    assert seen == {1}
