"""Everyday regressions, side by side with mgcv, lme4, Bambi and PyMC.

    python benchmarks/everyday.py [ml | nuts | growth] [part of a case's name] [--cpu]

Every time is that of the whole call, from the table to the fit. Each side runs in a new process,
under the same thread settings, and its first fit is shown beside its later ones. ``--cpu`` gives
CPU seconds, for a machine that is not idle. ``ml`` needs Rscript with mgcv and lme4.
"""

import gc
import subprocess
import sys
import time
import tracemalloc
import warnings
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from harness import in_new_process, peak_gb, report

import iprior_pymc as ip

HERE = Path(__file__).resolve().parent


def simulate(rows, levels=(30, 20, 8), seed=0):
    """Gu and Wahba's four functions, as in mgcv's gamSim, and responses with factors."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.uniform(size=(rows, 4)), columns=list("abcd"))
    a, b, c, _ = data.to_numpy().T
    data["x"], data["z"] = x, z = rng.normal(size=(2, rows))
    codes = {name: rng.integers(n, size=rows) for name, n in zip("ghk", levels, strict=True)}
    codes["arm"] = codes["g"] % 3
    for name, each in codes.items():
        data[name] = pd.Categorical.from_codes(each, [f"{name}{n}" for n in range(each.max() + 1)])

    def effect(name):
        return rng.normal(size=codes[name].max() + 1)[codes[name]]

    bump = 0.2 * c**11 * (10 * (1 - c)) ** 6 + 10 * (10 * c) ** 3 * (1 - c) ** 10
    data["y"] = 2 * np.sin(np.pi * a) + np.exp(2 * b) + bump + 2 * rng.normal(size=rows)
    data["mixed"] = data["y"] + x + effect("k") + (codes["arm"] - 1) * np.sin(5 * a)
    slopes = (1 + 0.5 * effect("g")) * x + (0.5 + 0.3 * effect("h")) * z
    data["u"] = effect("g") + 0.7 * effect("h") + 0.5 * effect("k") + slopes + rng.normal(size=rows)
    return data


def clocked(work, cpu):
    clock = time.process_time if cpu else time.perf_counter
    start = clock()
    result = work()
    return result, clock() - start


def rscript(*arguments):
    command = ["Rscript", str(HERE / "everyday.R"), *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


FOUR = "y ~ fbm(a) + fbm(b) + fbm(c) + fbm(d)", "y ~ s(a) + s(b) + s(c) + s(d)"
MIXED = (
    "mixed ~ x + k + arm * fbm(a) + fbm(b) + fbm(c)",
    "mixed ~ x + k + arm + s(a, by=arm) + s(b) + s(c)",
)
SLOPES = "u ~ x + z + (x || g) + (z || h) + (1 | k)"
GAM, BAM, LMER = (
    "gam({}, data=data, method='REML')",
    "bam({}, data=data, discrete=TRUE)",
    "lmer({}, data)",
)
POINT_CASES = {  # our formula, the peer's, its call, the rows and levels, and the ratio to reach
    **{f"four smoothers, {n:,}": (*FOUR, GAM, (n,), 2) for n in (100, 400, 2000, 10_000)},
    **{f"mixed terms, {n:,}": (*MIXED, GAM, (n,), 2) for n in (400, 10_000)},
    "four smoothers, a million": (*FOUR, BAM, (10**6,), 2),
    "mixed terms, a million": (*MIXED, BAM, (10**6,), 2),
    "crossed slopes, 20,000": (SLOPES, SLOPES, LMER, (20_000, (1000, 100, 30)), 2),
    "small, one smoother": ("y ~ fbm(c)", "y ~ s(c)", GAM, (300,), 1),
    "small, smoother and line": ("mixed ~ fbm(c) + x + k", "mixed ~ s(c) + x + k", GAM, (300,), 1),
    "small, intercepts": (*["u ~ x + (1 | g)"] * 2, LMER, (300,), 1),
    "small, slopes": (*["u ~ x + (x || g)"] * 2, LMER, (300,), 1),
    "small, two factors": (*["u ~ x + (1 | g) + (1 | h)"] * 2, LMER, (300,), 1),
}


def point_fits(formula, path, repeats, cpu):
    data, model = pd.read_pickle(path), ip.Regression  # imported beforehand, as R's packages are
    runs = []
    for _ in range(repeats):
        gc.collect()  # so that the peak is that of one fit
        runs.append(
            clocked(lambda: model(formula, data).fit("ml", progressbar=False).converged, cpu)
        )
    return [seconds for _, seconds in runs], peak_gb(), runs[0][0]


def ml(wanted, cpu):
    for name, (ours, theirs, call, size, target) in POINT_CASES.items():
        if wanted not in name:
            continue
        with TemporaryDirectory() as folder:
            table, kept = Path(folder, "data.csv"), Path(folder, "data.pickle")
            data = simulate(*size)
            data = data[[column for column in data if column in ours]]
            data.to_csv(table, index=False), data.to_pickle(kept)
            repeats = 7 if len(data) < 5000 else 2
            peer = np.loadtxt(rscript(table, call.format(theirs), repeats).splitlines())[
                :, int(cpu)
            ]
            own, memory, converged = in_new_process(point_fits, ours, str(kept), repeats, cpu)
        later, peer_later = np.median(own[1:]), np.median(peer[1:])
        print(
            f"{name:<28} first {own[0]:6.3f} s, later {later:6.3f} s, {memory:4.2f} GB; "
            f"{call.partition('(')[0]:<4} {peer[0]:6.3f} s, {peer_later:6.3f} s; "
            f"{peer_later / later:4.1f}x (target {target}x){'; NOT CONVERGED' * (not converged)}",
            flush=True,
        )


def growth_study(dropout, seed=0):
    """Thirty subjects in three arms, at ten irregular times or at twelve visits with dropout."""
    rng = np.random.default_rng(seed)
    visits = 12 if dropout else 10
    subject, visit = np.divmod(np.arange(30 * visits), visits)
    t = visit / (visits - 1) if dropout else rng.uniform(size=len(visit))
    own = rng.normal(size=(3, 30))[:, subject] * [np.ones(len(t)), t, 0.4 * np.sin(5 * t)]
    y = 4 * np.sqrt(t) + own.sum(axis=0) + subject % 3 * t**2 + 0.3 * rng.normal(size=len(t))
    data = pd.DataFrame(
        {"y": y, "t": t, "id": [f"s{s}" for s in subject], "arm": [f"a{s % 3}" for s in subject]}
    )
    return (
        data[visit < rng.integers(4, 17, 30)[subject]].reset_index(drop=True) if dropout else data
    )


def airquality():
    data = pd.read_csv(HERE.parent / "tests" / "tables" / "airquality.csv").dropna()
    return data.assign(y=np.log(data["ozone"])).reset_index(drop=True)


SAMPLED_CASES = {  # the table, the smoothed columns, and the factors that each has a curve for
    "airquality": (airquality, ["solar_r", "wind", "temp"], []),
    **{
        f"{len(names)} smoothers, {rows:,}": (partial(simulate, rows), list(names), [])
        for rows in (400, 2000)
        for names in ("ac", "abcd")
    },
    "irregular times": (partial(growth_study, False), ["t"], ["id"]),
    "dropout": (partial(growth_study, True), ["t"], ["id", "arm"]),
}


# At the default target of 0.8, up to a quarter of the peers' transitions diverge.
PEER_SETTINGS = {"chains": 4, "target_accept": 0.95, "progressbar": False}


def our_draws(data, smoothed, factors, seed):
    terms = " + ".join(f"fbm({name})" for name in smoothed)
    formula = f"y ~ ({' + '.join(factors)}) * {terms}" if factors else f"y ~ {terms}"
    fit = ip.Regression(formula, data).fit(seed=seed, progressbar=False)
    return fit.idata, ["lambda", "intercept", "sigma", *["tau"] * bool(factors)]


def pymc_draws(data, smoothed, factors, seed):
    """Non-centred HSGPs with 20 basis functions; a factor's levels share one lengthscale."""
    import pymc as pm

    def smooth(name, column, codes=None):
        x = ((data[column] - data[column].mean()) / data[column].std()).to_numpy()[:, None]
        size, length = pm.HalfNormal(f"sd_{name}"), pm.InverseGamma(f"length_{name}", 5, 5)
        gp = pm.gp.HSGP(m=[20], c=1.5, cov_func=size**2 * pm.gp.cov.ExpQuad(1, length))
        basis, roots = gp.prior_linearized(x)
        if codes is None:
            return basis @ (roots * pm.Normal(f"z_{name}", shape=20))
        curves = roots * pm.Normal(f"z_{name}", shape=(count := int(codes.max()) + 1, 20))
        levels = pm.HalfNormal(f"sd_level_{name}") * pm.Normal(f"z_level_{name}", shape=count)
        return (basis * curves[codes]).sum(axis=1) + levels[codes]

    with pm.Model() as model:
        mean = pm.Normal("intercept", 0, 2.5) + sum(smooth(name, name) for name in smoothed)
        mean += sum(smooth(name, smoothed[0], pd.factorize(data[name])[0]) for name in factors)
        y = (data["y"] - data["y"].mean()) / data["y"].std()
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y.to_numpy())
        idata = pm.sample(nuts_sampler="nutpie", random_seed=seed, **PEER_SETTINGS)
    return idata, [each.name for each in model.free_RVs if not each.name.startswith("z_")]


def bambi_draws(data, smoothed, factors, seed):
    import bambi

    terms = [f"hsgp({name}, m=20, c=1.5)" for name in smoothed]
    terms += [f"(1 | {name}) + hsgp({smoothed[0]}, by={name}, m=20, c=1.5)" for name in factors]
    model = bambi.Model(f"y ~ {' + '.join(terms)}", data)
    idata = model.fit(inference_method="nutpie", random_seed=seed, **PEER_SETTINGS)
    return idata, [name for name, each in idata["posterior"].items() if each.ndim == 2]


def sampled_fits(side, name, cpu):
    """Give the seconds, the least bulk ESS of the scalar parameters, and the divergences, twice."""
    import arviz
    import nutpie  # noqa: F401  (imports are left out of the times, on every side)
    import pymc  # noqa: F401

    make, *terms = SAMPLED_CASES[name]
    data, figures, _ = make(), [], ip.Regression
    warnings.simplefilter("ignore")
    for seed in range(2):
        try:
            (idata, names), seconds = clocked(partial(globals()[side], data, *terms, seed), cpu)
        except Exception as error:  # a peer may be missing, or unable to fit the model
            if side == "our_draws":
                raise
            return f"{type(error).__name__}: {error}"[:70]
        least = min(float(each.min()) for each in arviz.ess(idata, var_names=names).values())
        figures.append((seconds, least, int(idata["sample_stats"]["diverging"].sum())))
    return figures


def nuts(wanted, cpu):
    for name in (name for name in SAMPLED_CASES if wanted in name):
        for side in ("our_draws", "pymc_draws", "bambi_draws"):
            found = in_new_process(sampled_fits, side, name, cpu)
            if not isinstance(found, str):
                found = "; later ".join(
                    f"{seconds:5.1f} s, ESS {ess:4.0f}, {ess / seconds:6.1f}/s, {count} divergent"
                    for seconds, ess, count in found
                )
            print(f"{name:<20} {side.removesuffix('_draws'):<6} {found}", flush=True)


def fit_and_predict(formula, rows, cpu):
    data, model = simulate(rows, (rows // 100, 50, 8)), ip.Regression
    model(formula, simulate(50_000)).fit("ml")  # loads any compiled code
    tracemalloc.start()
    fit, seconds = clocked(lambda: model(formula, data).fit("ml", progressbar=False), cpu)
    predicting = clocked(fit.predict, cpu)[1]
    return seconds, predicting, tracemalloc.get_traced_memory()[1]


def growth(wanted, cpu):
    """Compare a million rows with a hundred thousand, with a group for each hundred rows."""
    for formula in (
        FOUR[0],
        "u ~ x + (x | g)",
        "u ~ x + (1 | g) + (1 | h)",
        "y ~ fbm(c) + (1 | g)",
    ):
        if wanted in formula:
            small, large = (
                in_new_process(fit_and_predict, formula, n, cpu) for n in (10**5, 10**6)
            )
            for what, ratio in zip(
                ("fit", "predict", "memory"), np.divide(large, small), strict=True
            ):
                report(f"{formula}: {what}", ratio, "x", "12")
            report(f"{formula}: fit, a million rows", large[0], "s")
            report(f"{formula}: predict, a million rows", large[1], "s")


if __name__ == "__main__":
    words = [word for word in sys.argv[1:] if word != "--cpu"]
    parts = {part.__name__: part for part in (ml, nuts, growth)}
    for part in words[:1] or parts:
        parts[part](" ".join(words[1:]), "--cpu" in sys.argv)
