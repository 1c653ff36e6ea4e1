"""Speed of Probit. Name parts to run only those: python benchmarks/probit.py arrhythmia large.

The longest part, nuts_vowel, runs only when named.
"""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from harness import in_new_process, peak_gb, report, timed
from scipy.special import ndtr

import iprior_pymc as ip

QUIET = {"progressbar": False}


def vowel_model():
    train = ip.datasets.load("vowel").query("subset == 'train'")
    return ip.Probit("vowel ~ fbm(cols('x*'), standardize=False)", train)


def time_vowel(method):
    fit, seconds = timed(lambda: vowel_model().fit(method, **QUIET))
    assert fit.converged
    return seconds


def vowel():
    report("vowel, fBm: vem in a new process", in_new_process(time_vowel, "vem"), "s", "< 8")
    report("vowel, fBm: ep in a new process", in_new_process(time_vowel, "ep"), "s", "< 60")


def arrhythmia():
    from sklearn.gaussian_process import GaussianProcessClassifier
    from sklearn.gaussian_process.kernels import RBF
    from sklearn.metrics import log_loss
    from sklearn.model_selection import StratifiedKFold
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    data = ip.datasets.load("arrhythmia")
    x = data.drop(columns="diagnosis")

    def ours(rows):
        return ip.Probit("diagnosis ~ fbm(cols('*'))", data.iloc[rows]).fit("ep", **QUIET)

    def theirs(rows):
        classifier = GaussianProcessClassifier(1.0 * RBF(np.sqrt(x.shape[1])))
        return make_pipeline(StandardScaler(), classifier).fit(
            x.iloc[rows], data.diagnosis.iloc[rows]
        )

    seconds = [timed(lambda fit=fit: fit(slice(None)), repeats=5)[1] for fit in (ours, theirs)]
    report("arrhythmia: ep", seconds[0], "s")
    report("arrhythmia: GaussianProcessClassifier", seconds[1], "s")
    report("arrhythmia: speed-up", seconds[1] / seconds[0], "x", ">= 2")
    losses = [
        (
            ours(train).score(data.iloc[test]).log_loss,
            log_loss(data.diagnosis.iloc[test], theirs(train).predict_proba(x.iloc[test])),
        )
        for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(x, data.diagnosis)
    ]
    for name, loss in zip(
        ("ep", "GaussianProcessClassifier"), np.mean(losses, axis=0), strict=True
    ):
        report(f"arrhythmia: 5-fold log-loss, {name}", loss)


def time_large(rows):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.uniform(-2, 2, (rows, 2)), columns=["a", "b"])
    truth = ndtr(np.sin(2 * data.a) * data.b + 0.5 * data.a)
    data["y"] = rng.random(rows) < truth
    fit, seconds = timed(lambda: ip.Probit("y ~ fbm(a, b)", data).fit("ep", **QUIET))
    assert fit.converged
    predicted, predicting = timed(fit.predict)
    error = np.sqrt(np.mean((predicted[True] - truth) ** 2))
    return seconds, predicting, fit.model.features.describe(), error, peak_gb()


def large():
    for rows, target in ((10_000, ""), (100_000, "about 60")):
        seconds, predicting, rank, error, memory = in_new_process(time_large, rows)
        report(f"{rows:,} rows: ep, {rank}", seconds, "s", target)
        report(f"{rows:,} rows: predict", predicting, "s")
        report(f"{rows:,} rows: root mean square error of the probability", error)
        report(f"{rows:,} rows: peak memory", memory, "GB")


def report_nuts(name, model, target=""):
    with warnings.catch_warnings(action="ignore", category=ip.ConvergenceWarning):
        fit, seconds = timed(lambda: model.fit(seed=1, **QUIET))
    summary = fit.summary()
    report(
        f"{name}: nuts, {'converged' if fit.converged else 'NOT converged'}", seconds, "s", target
    )
    report(f"{name}: least effective draws", summary[["ess_bulk", "ess_tail"]].min().min())
    report(f"{name}: largest R-hat, less 1", summary.r_hat.max() - 1)
    report(f"{name}: divergences", int(fit.idata["sample_stats"]["diverging"].sum()), "", "0")
    return fit


def nuts():
    smoking = ip.Probit("quit ~ group * study", ip.datasets.load("smoking"), trials="total")
    fit = report_nuts("smoking", smoking)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "fit.nc")
        steps = {"predict": fit.predict, "loo": fit.loo, "plot": fit.plot}
        steps |= {"save": lambda: fit.save(path), "load": lambda: ip.load(path)}
        for name, step in steps.items():
            report(f"smoking: {name}", timed(step)[1], "s")


def nuts_vowel():
    fit = report_nuts("vowel, fBm", vowel_model(), "about 300")
    test = ip.datasets.load("vowel").query("subset == 'test'")
    report("vowel, fBm: test error after nuts", 100 * fit.score(test).error_rate, "%")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (vowel, arrhythmia, large, nuts, nuts_vowel)}
    for name in sys.argv[1:] or list(parts)[:-1]:
        parts[name]()
