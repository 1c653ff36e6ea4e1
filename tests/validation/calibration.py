"""Simulation-based calibration and interval coverage, for the checks that `make validate` runs."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

FAMILY_LEVEL = 0.01


class Ranks:
    """The ranks of simulated truths among their posterior draws, uniform if the sampler is right.

    Each rank is taken among `kept` evenly spaced draws, so fit enough for those to be nearly
    independent. Ties are broken at random, so discrete quantities can be ranked too.
    """

    def __init__(self, kept=99, seed=0):
        self.kept, self.rng, self.rows = kept, np.random.default_rng(seed), []

    def add(self, truths, draws):
        """Record one replicate: two mappings from a name, to a number and to (chain, draw)."""
        self.rows.append({name: self._place(truths[name], draws[name]) for name in truths})

    def _place(self, truth, draws):
        """Spread the rank over its own cell of (0, 1), which makes it exactly uniform."""
        draws = np.ravel(draws)
        assert len(draws) >= self.kept and np.isfinite(draws).all() and np.isfinite(truth)
        thinned = draws[np.linspace(0, len(draws) - 1, self.kept).round().astype(int)]
        below, tied = (thinned < truth).sum(), (thinned == truth).sum()
        return (below + (tied + 1) * self.rng.uniform()) / (self.kept + 1)

    def table(self):
        """Test each quantity's ranks for bias, for the wrong spread and for any other shape."""
        places = pd.DataFrame(self.rows)
        scores, count = stats.norm.ppf(places), len(places)
        bias = stats.norm.cdf(scores.sum(axis=0) / np.sqrt(count))
        spread = stats.chi2.cdf((scores**2).sum(axis=0), count)
        columns = {
            "mean z": scores.mean(axis=0),
            "sd z": scores.std(axis=0),
            "p bias": 2 * np.minimum(bias, 1 - bias),
            "p spread": 2 * np.minimum(spread, 1 - spread),
            "p shape": stats.kstest(places.to_numpy(), "uniform", axis=0).pvalue,
        }
        return pd.DataFrame(columns, index=places.columns)

    @property
    def p_value(self):
        """The smallest p-value of all the tests, with Bonferroni's correction."""
        tests = self.table().filter(like="p ").to_numpy()
        return min(1.0, tests.min() * tests.size)

    @property
    def uniform(self):
        """Whether the ranks pass. A right sampler fails with chance at most `FAMILY_LEVEL`."""
        return self.p_value > FAMILY_LEVEL

    def __str__(self):
        table = self.table()
        inside = (np.abs(pd.DataFrame(self.rows).to_numpy() - 0.5) < 0.45).mean()
        return (
            f"{len(self.rows)} replicates, {len(table)} quantities, "
            f"family-wise p = {self.p_value:.2g}, "
            f"largest |mean z| {table['mean z'].abs().max():.2f}, "
            f"sd z {table['sd z'].min():.2f} to {table['sd z'].max():.2f}, "
            f"{inside:.1%} of truths inside the 90% interval"
        )


@dataclass(frozen=True)
class Coverage:
    """The share of responses inside their intervals, and its standard error."""

    share: float
    error: float
    replicates: int

    @classmethod
    def of(cls, hits):
        """Summarise one boolean array, or one share, for each simulated data set.

        Rows of one data set share a fit, so the standard error is taken between data sets.
        """
        shares = np.array([np.mean(each) for each in hits])
        return cls(shares.mean(), stats.sem(shares), len(shares))

    def is_near(self, prob=0.9, points=3):
        """Whether it is within `points` of `prob`, with a standard error under one point."""
        return abs(self.share - prob) <= points / 100 and self.error < 0.01

    def __str__(self):
        return f"{self.share:.1%} (se {100 * self.error:.1f}, {self.replicates} data sets)"


def report(label, figures):
    """Print one line of figures, which pytest shows when run with -s or -rP."""
    print(f"\n{label}: {figures}")
