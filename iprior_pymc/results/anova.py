"""Bayes factors for a model's terms."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from iprior_pymc.common.progress import allowed, progress
from iprior_pymc.specs.kernel import KernelModel
from iprior_pymc.specs.refits import quiet
from iprior_pymc.specs.submodels import Term, with_terms


def anova(model: KernelModel) -> pd.DataFrame:
    """Weigh each term against the model without it, leaving out the terms that contain it."""
    design, known, found = model.design, {}, {}
    groups = {
        k for k, variable in enumerate(design.variables) if variable.factor.kernel == "random"
    }

    def evidence(other: Any) -> float:
        if (key := (other.formula.text, *other.fixed)) not in known:
            with allowed(False):
                known[key] = other.fit("fast", progressbar=False)._integrated_evidence()
        return known[key]

    def contains(other: Term, term: Term) -> bool:
        """Keep the groups' own slopes in a test of the common one, since they are its error."""
        return set(other) > set(term) and groups.isdisjoint(set(other) - set(term))

    with progress("Weighing terms", len(design.terms)) as advance, quiet():
        for name, term, kind in zip(model.terms, design.terms, design.kinds, strict=True):
            kept = [other for other in design.terms if not contains(other, term)]
            rest = [other for other in kept if other != term]
            is_flat = kind == "flat"
            larger, smaller = with_terms(model, kept, [term] * is_flat), with_terms(model, rest)
            if name in smaller.terms and kind != "bar":
                smaller = with_terms(model, rest, zero=_own_scales(smaller, name))
            if smaller.formula.text != larger.formula.text or smaller.fixed != larger.fixed:
                found[name] = evidence(larger) - evidence(smaller)
            advance()
    logs = pd.Series(found, dtype=float).rename_axis("term")
    return pd.DataFrame({"log_bayes_factor": logs, "probability": expit(logs)})


def _own_scales(model: KernelModel, name: str) -> list[str]:
    """Name the scale of a term that came back as the margin of a curve for each group."""
    design, at = model.design, model.terms.index(name)
    own = np.flatnonzero(np.equal(design.term_of_block, at))
    return [key for key, blocks in design.blocks_of_scale.items() if set(blocks) <= set(own)]
