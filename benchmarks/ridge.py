"""Ridge against ADVI and scikit-learn: python benchmarks/ridge.py [advi] [large] [interfaces]."""

import logging
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import in_new_process, peak_gb, report, timed

import iprior_pymc as ip

GIVEN = {"sigma_b": 0.5, "sigma": 3.0, "standardize": False}
PENALTY = 1 / GIVEN["sigma_b"] ** 2


def simulate(n, p, shared=0.0):
    rng = np.random.default_rng(7)
    X = rng.standard_normal((n, p))
    if shared:
        X += shared * rng.standard_normal((n, 1))
    return X, 1 + X @ rng.normal(0, 1.5, p) + rng.normal(0, 3, n)


def against_advi():
    import pymc as pm
    import pytensor

    logging.getLogger("pymc").setLevel(logging.ERROR)
    X, y = simulate(300, 200)
    exact = ip.Ridge.from_arrays(X, y, **GIVEN).fit("exact").coef
    best_sds = 3 / np.sqrt(300 * X.var(0) + PENALTY)

    def errors(means, sds):
        """The worst mean, in posterior sds, and the worst sd, against mean field's optimum."""
        return (abs(means - exact["mean"]) / exact["sd"]).max(), abs(sds / best_sds - 1).max()

    def ours(method, **options):
        return ip.Ridge.from_arrays(X, y, **GIVEN).fit(method, seed=1, **options)

    def pymc(steps):
        # Its default optimiser stalls with sds 10% too large, so it gets a falling rate.
        rate = pytensor.shared(0.03)

        def cool(approximation, losses, step):
            if step % 100 == 0:
                rate.set_value(0.03 * 0.003 ** (step / steps))

        return pm.fit(
            steps,
            model=ip.Ridge.from_arrays(X, y, **GIVEN).to_pymc(),
            obj_optimizer=pm.adam(learning_rate=rate),
            callbacks=[cool],
            progressbar=False,
            random_seed=1,
        )

    # What the first fit in a process pays beyond the later ones.
    compiling = timed(lambda: pymc(1))[1] - timed(lambda: pymc(1))[1]
    for steps in 2500 * 2 ** np.arange(7):
        found, pymc_seconds = timed(lambda steps=int(steps): pymc(steps))
        pymc_errors = errors(found.mean_data["coef"].values, found.std_data["coef"].values)
        if pymc_errors[0] < 0.1 and pymc_errors[1] < 0.05:
            break
    advi, advi_seconds = timed(lambda: ours("advi"), 3)
    advi_errors = errors(advi.coef["mean"], advi.coef["sd"])
    report("CAVI 300 x 200, default tolerance", 1e3 * timed(lambda: ours("cavi"), 101)[1], "ms")
    for name, seconds, (of_means, of_sds) in (
        (f"PyMC ADVI ({steps:,} steps), with compiling", pymc_seconds + compiling, pymc_errors),
        ("PyMC ADVI, again in the same process", pymc_seconds, pymc_errors),
        ("fit('advi')", advi_seconds, advi_errors),
    ):
        for tol in 10.0 ** -np.arange(1, 9):
            coef = ours("cavi", tol=tol).coef
            if errors(coef["mean"], coef["sd_mean_field"])[0] <= of_means:
                break
        equal = timed(lambda tol=tol: ours("cavi", tol=tol), 101)[1]
        default = timed(lambda: ours("cavi"), 101)[1]
        report(name, seconds, "s")
        report("  worst error of a mean, in posterior sds", of_means)
        report("  worst error of an sd", 100 * of_sds, "%")
        report(f"  CAVI is faster, at equal accuracy (tol={tol:g})", seconds / equal, "x", "1,000x")
        report("  CAVI is faster, at its default tolerance", seconds / default, "x")


def large_times(shared):
    from sklearn.linear_model import Ridge

    X, y = simulate(20_000, 5000, shared)
    model = ip.Ridge

    def ours():
        return model.from_arrays(X, y, **GIVEN).fit(progressbar=False).estimates.to_numpy()[1:-2]

    before = peak_gb()
    means, seconds = timed(ours, 3)
    copies = (peak_gb() - before) * 1e9 / X.nbytes
    peer, peer_seconds = timed(lambda: Ridge(alpha=PENALTY).fit(X, y).coef_, 3)
    fit = model.from_arrays(X, y, **GIVEN).fit(progressbar=False)
    return seconds, peer_seconds, copies, abs(means - peer).max(), timed(lambda: fit.coef)[1]


def against_scikit_learn():
    for name, shared in (("independent", 0.0), ("correlation 0.9", 3.0)):
        seconds, peer_seconds, copies, gap, sds = in_new_process(large_times, shared)
        report(f"CAVI 20,000 x 5,000, {name}", seconds, "s")
        report("  scikit-learn's Ridge", peer_seconds, "s")
        report("  CAVI is faster", peer_seconds / seconds, "x", "2x")
        report("  largest difference in a coefficient", gap)
        report("  extra memory, in copies of X", copies, "", "1")
        report("  corrected sds, when asked for", sds, "s")


def interfaces():
    from matplotlib import pyplot as plt
    from sklearn.linear_model import BayesianRidge

    for n, p in ((300, 200), (200_000, 100), (5000, 1500), (500, 20_000)):
        X, y = simulate(n, p, shared=1.0)

        def ours(X=X, y=y):
            fit = ip.Ridge.from_arrays(X, y).fit(progressbar=False)
            return fit, fit.coef

        (fit, _), seconds = timed(ours, 3)
        report(f"{n:,} x {p:,}: fit, estimating the scales, with sds", seconds, "s")
        if p <= n:  # its covariance matrix is p x p
            peer = timed(lambda X=X, y=y: BayesianRidge().fit(X, y), 3)[1]
            report("  scikit-learn's BayesianRidge", peer, "s")
        report("  predict every row, with intervals", timed(fit.predict)[1], "s")
        report("  plot", timed(lambda fit=fit: plt.close(fit.plot().figure))[1], "s")
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "fit.nc")
            report("  save", timed(lambda fit=fit, path=path: fit.save(path))[1], "s")
    model = ip.Ridge.from_arrays(*simulate(300, 200))
    fit, seconds = timed(lambda: model.fit("nuts", seed=1, progressbar=False), 3)
    report("300 x 200: nuts", seconds, "s")
    report("  least effective draws a second", fit.summary()["ess_bulk"].min() / seconds)


if __name__ == "__main__":
    parts = {"advi": against_advi, "large": against_scikit_learn, "interfaces": interfaces}
    for part in sys.argv[1:] or parts:
        parts[part]()
