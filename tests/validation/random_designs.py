"""Small random designs with several terms, on which the likelihood has many modes."""

from itertools import combinations

import numpy as np
import pandas as pd

KINDS = {"linear": 6, "pearson": 5, "fbm": 4, "se": 2, "poly2": 1.5, "poly3": 0.5, "hurst": 1}
_SPELLING = {
    "linear": "{}",
    "pearson": "{}",
    "fbm": "fbm({})",
    "se": "se({})",
    "poly2": "poly({}, degree=2)",
    "poly3": "poly({}, degree=3)",
    "hurst": "fbm({}, hurst='estimate')",
}


def random_design(seed):
    """Give terms, each a tuple of (kind, column), and a table with the response y.

    There are two to four correlated variables in units of their own. Each term's true effect is
    absent, weak or strong, and of either sign.
    """
    rng = np.random.default_rng(seed)
    rows, shares = rng.integers(24, 49), np.array(list(KINDS.values())) / sum(KINDS.values())
    kinds = rng.choice(list(KINDS), rng.integers(2, 5), p=shares).tolist()
    variables = list(zip(kinds, "abcd", strict=False))
    common, data, effects = rng.normal(size=rows) * rng.uniform(0, 1), pd.DataFrame(), {}
    for kind, name in variables:
        x = rng.normal(size=rows) + rng.choice([-1, 1]) * common
        if kind == "pearson":
            levels = rng.integers(2, 7)
            codes = np.digitize(x, np.quantile(x, np.cumsum(rng.dirichlet([5] * levels))[:-1]))
            data[name], effect = [f"level {code}" for code in codes], rng.normal(size=levels)[codes]
        else:
            data[name] = x * 10 ** rng.uniform(-2, 2)
            bend = x**2 if "poly" in kind else 2 * np.sin(rng.uniform(1, 3) * x + rng.uniform(0, 6))
            effect = x if kind == "linear" else rng.normal() * x + bend
        effects[kind, name] = (effect - effect.mean()) / effect.std()

    terms = [(variable,) for variable in variables]
    if rng.uniform() < 0.75:
        pairs = list(combinations(variables, 2))
        chosen = rng.choice(len(pairs), rng.integers(1, min(len(pairs), 3) + 1), replace=False)
        terms += [pairs[at] for at in sorted(chosen)]
        if len(variables) == len(chosen) == 3 and rng.uniform() < 0.5:
            terms.append(tuple(variables))
    y = rng.normal(size=rows)
    for term in terms:
        size = rng.choice([0, 0.3, 1, 3]) * rng.choice([-1, 1])
        y += size * np.prod([effects[variable] for variable in term], axis=0)
    return terms, data.assign(y=(y + 5) * 10 ** rng.uniform(-2, 2))


def formula(terms):
    spelt = (":".join(_SPELLING[kind].format(name) for kind, name in term) for term in terms)
    return f"y ~ {' + '.join(spelt)}"


def textbook_terms(terms):
    spelt = (" * ".join(f"{kind} {name}" for kind, name in term) for term in terms)
    return " + ".join(spelt).replace("hurst", "fbm")
