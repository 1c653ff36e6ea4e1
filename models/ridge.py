"""Where mean-field ridge regression fails, and where it only seems to.

Data: simulated, with n = 300, p = 200, sigma = 3, sigma_b = 0.5 and intercept 1, on three designs.
Model: ridge regression at the true scales, on the columns as they are.
Reference: the closed-form posterior, which fit("exact") computes.
"""

import warnings
from pathlib import Path

import numpy as np
from matplotlib import pyplot as plt
from zoo import Row, show

import iprior_pymc as ip

N, P, SIGMA, SIGMA_B = 300, 200, 3.0, 0.5
EXACT = "against the exact posterior"
rng = np.random.default_rng(1)
normals = rng.standard_normal((N, P))
designs = {
    "independent": normals,
    "orthogonal": np.sqrt(N) * np.linalg.qr(normals - normals.mean(0))[0],
    "correlated": rng.standard_normal((N, 1)) + 0.1 * normals,
}
truth, errors = rng.normal(0, SIGMA_B * SIGMA, P), rng.normal(0, SIGMA, N)
Path("output").mkdir(exist_ok=True)

rows = []
for name, X in designs.items():
    y = 1 + X @ truth + errors
    model = ip.Ridge.from_arrays(X, y, sigma_b=SIGMA_B, sigma=SIGMA, standardize=False)
    comparison = model.compare(seed=1)
    with warnings.catch_warnings(action="ignore", category=ip.ConvergenceWarning):
        plain = model.fit(accelerate=False, max_iter=300)

    print(f"\n{name.capitalize()} columns")
    for label, fit in (("plain sweeps", plain), ("accelerated", comparison.fits["cavi"])):
        print(
            f"  {label:<13}{len(fit.elbo):>4} step(s), converged: {fit.converged!s:<6}"
            f"distance from the solution {fit.idata.attrs['distance']:.2g}"
        )
    print(comparison.table.to_string(float_format="{:.4g}".format))

    exact, cavi = comparison.fits["exact"].coef, comparison.fits["cavi"].coef
    for label, means in {"300 plain sweeps": plain.coef["mean"], "cavi": cavi["mean"]}.items():
        error = np.linalg.norm(means - exact["mean"]) / np.linalg.norm(exact["mean"])
        rows.append(Row(f"{name}: error in the means, {label}", 0, error, note=EXACT))
    for label, sds in {"mean-field": cavi["sd_mean_field"], "corrected": cavi["sd"]}.items():
        rows.append(
            Row(f"{name}: {label} sd / exact sd", 1, (sds / exact["sd"]).mean(), note=EXACT)
        )

    figure = comparison.plot()
    means = exact["mean"] * X.std(0), plain.coef["mean"] * X.std(0)
    figure.axes[0].plot(*means, "C3x", markersize=3, zorder=1, label="at most 300 plain sweeps")
    figure.axes[0].legend(fontsize="small")
    figure.suptitle(f"{name.capitalize()} columns")
    figure.savefig(f"output/ridge_{name}.png", dpi=120)
    plt.close(figure)

print()
show(rows)
print("""
The means fail only through slow convergence. Coordinate ascent's fixed point solves the same
equations as the exact mean, on every design. But when columns are nearly equal, one coefficient
can barely move while the others are held, so 300 sweeps end far from that point. Accelerated
steps reach it.

The variances are truly too small. Mean field gives each coefficient its variance with all the
others known, sigma^2 / A_kk, where the posterior has sigma^2 inv(A)_kk. The two agree only on
orthogonal columns. More steps do not help, and ADVI, which fits the same family, finds the same
sds. The linear-response correction, which coef["sd"] carries, restores the exact ones.

Plots: output/ridge_independent.png, ridge_orthogonal.png and ridge_correlated.png""")
