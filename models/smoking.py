"""Does nicotine gum help smokers to quit? A meta-analysis of 27 trials.

Data: Silagy et al. (2003). Model: binary I-probit with Pearson kernels for arm and trial.
Published figures: Jamil (2018).
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.special import logit
from zoo import Row, show

import iprior_pymc as ip

trials = ip.datasets.load("smoking").sort_values(["study", "group"])
fit = ip.Probit("quit ~ group * study", trials, trials="total").fit(seed=1)
print(fit, end="\n\n")


def odds_ratios(probabilities):
    """Compare each treated arm with the control arm in the row before it."""
    return np.exp(logit(probabilities[..., 1::2]) - logit(probabilities[..., 0::2]))


drawn = fit.sample_probabilities(draws=4000, seed=1).sel({"class": 1}).to_numpy()
sizes = trials.groupby("study").total.sum()
pooled = np.average(drawn.reshape(len(drawn), -1, 2), axis=1, weights=sizes)
ratios = pd.DataFrame(odds_ratios(drawn), columns=sizes.index.astype(str))
ratios = ratios[ratios.median().sort_values(ascending=False).index]
ratios["All patients"] = odds_ratios(pooled)[:, 0]

full, alone = fit.score(), ip.Probit("quit ~ group", trials, trials="total").fit("ep").score()
rows = [
    Row("group * study: Brier score", 0.168, full.brier, 3),
    Row("group * study: error (%)", 23.5, 100 * full.error_rate, 1),
    Row("group * study: overall odds ratio", 1.66, ratios["All patients"].median()),
    Row("group: Brier score", 0.179, alone.brier, 3),
    Row("group: error (%)", 23.65, 100 * alone.error_rate),
]
show(rows)

lower, median, upper = ratios.quantile([0.05, 0.5, 0.95]).to_numpy()
observed = odds_ratios((trials.quit / trials.total).to_numpy())
_, ax = plt.subplots(figsize=(7, 8), layout="constrained")
interval = [median - lower, upper - median]
ax.errorbar(median, ratios.columns, xerr=interval, fmt="o", label="posterior median, 90% interval")
ax.plot(observed, sizes.index.astype(str), "x", color="0.5", label="observed in the trial")
ax.axvline(1, color="black", lw=0.8)
ax.axhline(len(sizes) - 0.5, color="0.7", lw=0.8)
ax.set(
    xscale="log", xlabel="odds ratio of quitting, gum against control", ylim=(len(sizes) + 1, -1)
)
ax.set_xticks([0.5, 1, 2, 4], ["0.5", "1", "2", "4"])
ax.minorticks_off()
ax.figure.legend(loc="outside upper right", ncols=2, frameon=False)
Path("output").mkdir(exist_ok=True)
ax.figure.savefig("output/smoking.png")
