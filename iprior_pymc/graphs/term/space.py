"""From a formula's right-hand side and a table to a basis, with no response to guide it."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from formulaic.parser.algos import tokenize

from iprior_pymc.common.errors import ConvergenceWarning, InputError, warn
from iprior_pymc.common.options import require_count
from iprior_pymc.data import missing, table
from iprior_pymc.design.approximation import Approximation
from iprior_pymc.design.features import FeatureSet
from iprior_pymc.design.formulas.parsing import Formula, parse
from iprior_pymc.design.nystrom import NystromSet
from iprior_pymc.design.terms import Design
from iprior_pymc.design.truncation import Truncated
from iprior_pymc.engines.latent.space import Space
from iprior_pymc.graphs.function import blocks
from iprior_pymc.inference.groups import MAX_VALUES
from iprior_pymc.parameters.definitions import Group, Parameters
from iprior_pymc.solvers.basis import basis_size
from iprior_pymc.solvers.columns import Plan

# Every gradient multiplies by a matrix of the basis's size and, if a shape moves, factorises one.
EXACT_SIZE = 700
EXACT_SHAPED_SIZE = 200
MAX_GROWN_SIZE = 1700
_STRONG = 1000.0  # a leading eigenvalue of A, at which the data resolve 30 waves of a Brownian term
_MOST_RANK = 400


def read_formula(text: str, frame: pd.DataFrame) -> Formula:
    """Parse a formula that needs no response."""
    if not isinstance(text, str) or text.partition("~")[0].strip() not in ("", text.strip()):
        return parse(text, frame)
    terms, response = text.strip().removeprefix("~").strip(), "f"
    while response in frame.columns:
        response += "_"
    formula = parse(f"{response} ~ {terms}", frame.assign(**{response: 0.0}))
    if any(token.token == "." for token in tokenize(terms)):
        raise InputError(
            "'.' would take in every column, the response too. Name the response, as in 'y ~ .'."
        )
    return formula


def build_space(
    formula: Formula,
    frame: pd.DataFrame,
    interactions: str,
    nystrom: bool | int | None,
    fixed: Mapping[str, float],
    named: Sequence[str],
    groups: Mapping[str, Group],
    unit: float,
) -> Space:
    """Build the space, whose units are the distinct inputs."""
    if len(frame) < 2:
        raise InputError(f"The data have {len(frame)} row(s); a term needs at least 2.")
    formula.refuse_offsets("Add it to the term's f yourself.")
    if not formula.terms:
        raise InputError("The formula needs terms, each made of columns: f has no intercept.")
    if any(factor.kernel == "auto" for factor in formula.factors):
        raise InputError("auto() learns from a response, which a term lacks. Write fbm(a, b, ...).")
    refuse_incomplete(frame, formula)
    if not isinstance(nystrom, bool | None):
        require_count("nystrom", nystrom, least=2)
    design = Design(formula, frame, interactions, fixed, named=named)
    parameters, features = Parameters(design, fixed, groups=groups, unit=unit), FeatureSet(design)
    largest = EXACT_SHAPED_SIZE if design.shaped else EXACT_SIZE
    if not isinstance(nystrom, bool | None):
        first = NystromSet(design, int(nystrom))
        features = first.with_ranks(first.ranks, first.shortest_anchor())
    elif basis_size(features) > largest if nystrom is None else nystrom:
        features = _for_strong_signal(design)
    if design.cells * (size := basis_size(features)) > MAX_VALUES:
        raise InputError(
            f"{design.cells:,} distinct inputs in a basis of {size:,} are past the limit of "
            f"{MAX_VALUES:,} values. Round the inputs, or use fewer levels or landmarks (nystrom=)."
        )
    return _space(features, parameters)


def _space(features: FeatureSet, parameters: Parameters) -> Space:
    """Leave all the I-prior's weights shared, since `centring` mixes them."""
    design = features.design
    used = {k for block in design.blocks if block.kind == "iprior" for k in block.members}
    plan = Plan.of(features, {bar.factor for bar in design.bars} - used)
    return Space(features, parameters, np.arange(design.cells), plan)


def refuse_incomplete(frame: pd.DataFrame, formula: Formula) -> None:
    """Refuse missing inputs: dropping their rows would put the term out of step with a response."""
    for name, absent in missing.gaps_in(frame, formula.predictors).items():
        table.refuse_rows(
            frame[name],
            absent,
            "missing values",
            "A term has one value for each row, so drop those rows from the table and from the "
            "response alike (dropna), or fill them in.",
        )


def warn_if_coarse(space: Space, logs: np.ndarray, strength: float) -> None:
    """Warn if the data inform half of the directions that an approximation keeps."""
    if not isinstance(features := space.features, Approximation):
        return
    design, parameters = space.design, space.parameters
    sizes = strength * parameters.coefficients(logs, parameters.signs)
    matrices = blocks(space, parameters.shape(logs))
    for at, matrix in zip(np.flatnonzero(design.is_iprior), matrices, strict=True):
        if features[(block := design.blocks[at]).members].approximate:
            ratios = (sizes[at] * np.linalg.eigvalsh(matrix)) ** 2
            if (ratios / (1 + ratios)).sum() > features.width(block.members) / 2:
                warn(
                    f"The data hold more detail about "
                    f"{design.label(design.terms[design.term_of_block[at]])} than "
                    f"{features.limit()} resolve. Give more, with nystrom=.",
                    ConvergenceWarning,
                )


def _for_strong_signal(design: Design) -> Approximation:
    """Take the ranks that a strong signal would call for, as far as they can be afforded."""

    def can_afford(features: FeatureSet) -> bool:
        return basis_size(features) <= MAX_GROWN_SIZE

    features = Truncated.first(design)
    if not (features and can_afford(features)):
        first = NystromSet.first(design, can_afford)
        return NystromSet(design, 2 * first.rank, first.anchor)
    while True:
        wanted = features.ranks_for(_STRONG / features.leading_eigenvalues(), features.anchor)
        ranks = {
            key: min(max(wanted[key], r), 2 * r, _MOST_RANK) for key, r in features.ranks.items()
        }
        larger = features.with_ranks(
            ranks, features.with_ranks(ranks, features.anchor).shortest_anchor()
        )
        if larger.ranks == features.ranks or not can_afford(larger):
            return features
        features = larger
