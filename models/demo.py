"""Growth curves of cattle by NUTS: one smooth curve for each of 60 animals."""

from pathlib import Path

import iprior_pymc as ip

cattle = ip.datasets.load("cattle")
fit = ip.Regression("weight ~ id * fbm(time)", cattle).fit(seed=1)
print(fit)

Path("output").mkdir(exist_ok=True)
fit.plot().figure.savefig("output/demo.png", dpi=150)
print("\nWrote output/demo.png")
