"""The coverage of 90% intervals for new responses, after every regression method."""

import pytest
from validation.calibration import Coverage, report
from validation.truths import BEYOND_THE_SPAN, TRUTHS, covered

pytestmark = [pytest.mark.validation, pytest.mark.filterwarnings("ignore:.* did not converge")]

METHODS = {
    "nuts": {"chains": 1, "tune": 100, "draws": 200},
    "advi": {"draws": 200},
    "ml": {},
    "em": {},
}


def measure(truth):
    """Give each method's coverage. A fit that interpolates says so, and is counted apart."""
    shares, interpolating = {method: [] for method in METHODS}, 0
    for seed in range(1000, 1000 + truth.replicates):
        model, new, sigma = truth.simulate(seed)
        for method, options in METHODS.items():
            fit = model.fit(method, seed=seed, progressbar=False, **options)
            interpolating += fit.interpolates
            if not fit.interpolates:
                shares[method].append(covered(fit.predict(new, kind="response"), new, sigma))
    found = {method: Coverage.of(each) for method, each in shares.items()}
    figures = "; ".join(f"{method} {each}" for method, each in found.items())
    report(f"Coverage, {truth.terms}, {truth.rows} rows {truth.options or ''}", figures)
    return found.values(), interpolating


@pytest.mark.parametrize("name", TRUTHS)
def test_coverage_is_within_three_points(name):
    coverages, interpolating = measure(TRUTHS[name])
    assert not interpolating
    assert all(each.is_near() for each in coverages)


@pytest.mark.parametrize("name", BEYOND_THE_SPAN)
def test_too_few_rows_for_a_rough_kernel_cost_no_more_than_the_docs_say(name):
    truth, least = BEYOND_THE_SPAN[name]
    assert all(each.share > least for each in measure(truth)[0])
