"""Where, and when, does each type of bovine tuberculosis occur in Cornwall?

Data: Diggle, Zheng and Durr (2005). Models: I-probit of five classes with fBm in space, alone and
crossed with time. Jamil (2018) publishes maps of each type's probability and no figures to match.
"""

from pathlib import Path

import pandas as pd
from zoo import Row, show

import iprior_pymc as ip

SPACE = "fbm(x, y, standardize=False)"  # both are in km
PERIODS = ["1989-96", "1997-98", "1999-2000", "2001-02"]

cases = ip.datasets.load("btb")
common = cases.spoligotype.isin([9, 12, 15, 20])
cases["type"] = pd.Categorical(cases.spoligotype.astype(str).where(common, "other"))
cases["period"] = pd.cut(cases.year, [1988, 1996, 1998, 2000, 2002], labels=PERIODS)

formulas = {
    "space": f"type ~ {SPACE}",
    "space * year": f"type ~ {SPACE} * fbm(year)",
    "space * period": f"type ~ {SPACE} * period",
}
fits = {
    name: ip.Probit(formula, cases, nystrom=100).fit("ep") for name, formula in formulas.items()
}
rows = [Row("commonest type: error (%)", None, 100 - 100 * cases.type.value_counts(True).max(), 1)]
for name, fit in fits.items():
    rows.append(Row(f"{name}: error (%)", None, 100 * fit.score().error_rate, 1))
    rows.append(Row(f"{name}: LOO", None, fit.loo().elpd, 0, "the thesis has only maps"))
show(rows)

Path("output").mkdir(exist_ok=True)
fits["space"].plot("surface").savefig("output/btb.png")
fits["space * period"].plot("surface", by="period").savefig("output/btb_by_period.png")
