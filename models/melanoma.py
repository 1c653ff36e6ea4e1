"""What predicts death from malignant melanoma after its removal?

Data: `melanoma`, 205 patients. Model: proportional hazards, with a smooth baseline.
Reference: coxph, from R's survival package.
"""

from pathlib import Path

from zoo import Row, show

import iprior_pymc as ip

melanoma = ip.datasets.load("melanoma")
fit = ip.Survival("days ~ flat(sex + age + log(thickness) + ulcer)", melanoma, event="died").fit(
    "laplace"
)

effects = {
    "sex[male]": (0.363, 0.270),
    "log(thickness)": (0.555, 0.180),
    "ulcer[present]": (0.944, 0.323),
}
rows = []
for name, (mean, sd) in effects.items():
    found = fit.coef.loc[name]
    rows += [Row(name, mean, found["mean"], 3), Row(f"{name}: its se", sd, found["sd"], 3)]
show(rows)
print("\nThe chance of surviving five years, if no tumour or every tumour were ulcerated:")
print(fit.survival(times=1826, by="ulcer"))

Path("output").mkdir(exist_ok=True)
fit.plot("ulcer").figure.savefig("output/melanoma.png")
