"""A kernel model with only some of its terms, on the same rows and with the same options."""

import ast
import keyword
from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from itertools import combinations
from typing import Any

from iprior_pymc.common import revisions
from iprior_pymc.design.formulas.expressions import Expression
from iprior_pymc.design.formulas.parsing import Factor
from iprior_pymc.design.terms import Design
from iprior_pymc.parameters.definitions import group_of, label_of
from iprior_pymc.specs.kernel import KernelModel

type Term = tuple[int, ...]  # positions in the design's variables

_OF_KERNELS = ("offset", "hurst", "lengthscale")


def write_formula(design: Design, terms: Sequence[Term], shrunk: Collection[Term] = ()) -> str:
    """Write the formula of these terms, each of its own kind but for flat ones to be `shrunk`."""
    kinds = dict(zip(design.terms, design.kinds, strict=True)) | dict.fromkeys(shrunk, "iprior")
    flat, plain = (_sum(design, [t for t in terms if kinds[t] == k]) for k in ("flat", "iprior"))
    parts, present = [flat and f"flat({flat})", plain], set(map(frozenset, terms))
    for bar in design.bars:
        effects = [each for each in bar.effects if frozenset([*each, bar.factor]) in present]
        written = [_product(design, each, ":") for each in effects if each]
        group = design.variables[bar.factor].factor
        name = ":".join(_write(each.inputs[0]) for each in group.parts or [group])
        left, bars = " + ".join([str(int(() in effects)), *written]), "|" * (2 - bar.is_correlated)
        parts += [f"({left} {bars} {name})"] * bool(effects)
    right = " + ".join(filter(None, parts)) or "1"
    right += "".join(f" + offset({_write(each)})" for each in design.formula.offsets)
    response, trials = _write(design.formula.response), design.formula.trials
    if trials and isinstance(trials.tree, ast.BinOp):
        response = f"cbind({response}, {_write(Expression.from_tree(trials.tree.right))})"
    return f"{response} ~ {right}"


def _product(design: Design, term: Term, operator: str) -> str:
    return operator.join(_write_factor(design.variables[k].factor) for k in term)


def _sum(design: Design, terms: Sequence[Term]) -> str:
    """Join terms, with ``*`` for a product that has all its margins."""
    present, crossed, pieces = set(map(frozenset, terms)), set[frozenset[int]](), []
    for term in sorted(terms, key=len, reverse=True):
        if frozenset(term) in crossed:
            continue
        # A margin that is absent is found within len(terms) steps, however long the product.
        margins = (frozenset(c) for size in range(len(term)) for c in combinations(term, size + 1))
        whole = all(margin in present for margin in margins)
        crossed |= {each for each in present if whole and each.issubset(term)}
        pieces.append((term, _product(design, term, " * " if whole else ":")))
    return " + ".join(text for _, text in sorted(pieces))


def with_terms[M: KernelModel](
    model: M, terms: Sequence[Term], shrunk: Collection[Term] = (), zero: Collection[str] = ()
) -> M:
    """Build the model of these terms, with the priors and fixed values that still apply.

    Any scales named in `zero` are held there.
    """
    recipe, design = model._recipe(), model.design

    def build(formula: str, fixed: Mapping[str, float], priors: Mapping[str, Any]) -> M:
        options = recipe.options | {"formula": formula, "fixed": fixed, "priors": priors}
        with revisions.only(model.revisions):
            built = model._from_recipe(replace(recipe, options=options))
        built._kept = model._kept
        return built

    given = recipe.options["fixed"] | dict.fromkeys(zero, 0.0), recipe.options["priors"]
    formula = write_formula(design, terms, shrunk)
    bare = build(formula, {}, {})
    if not any(given):
        return bare
    # Where two kernels share a column, dropping one shortens the other's name.
    names = {variable.factor: variable.name for variable in bare.design.variables}
    renamed = {v.name: names[v.factor] for v in design.variables if v.factor in names}
    fixed, priors = (_still_applying(each, renamed, bare.parameters.keys) for each in given)
    return build(formula, fixed, priors)


def _still_applying(
    given: Mapping[str, Any], renamed: Mapping[str, str], keys: Sequence[str]
) -> dict[str, Any]:
    kept = {}
    for key, value in given.items():
        group, label = group_of(key), label_of(key)
        if group in ("lambda", *_OF_KERNELS):
            parts = [label] if label in renamed else label.split(":")
            key = f"{group}[{':'.join(renamed.get(part, part) for part in parts)}]"
        if group in _OF_KERNELS:
            applies = label in renamed
        else:
            applies = key in keys or group not in ("lambda", "tau", "sd", "cor")
        if applies:
            kept[key] = value
    return kept


def _quote(name: str) -> str:
    plain = name.isidentifier() and name.isascii() and not keyword.iskeyword(name)
    return name if plain else f"`{name}`"


def _write(expression: Expression) -> str:
    tree = deepcopy(expression.tree) or ast.Name(expression.name)
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = _quote(node.id)
    return ast.unparse(tree)


def _write_factor(factor: Factor) -> str:
    """Give the factor's label, with the backticks that labels leave out."""
    if factor.kernel == "random":
        return f"random({', '.join(_write(f.inputs[0]) for f in factor.parts or [factor])})"
    if factor.kernel == "auto":  # a dot would take in the columns of any term that is left out
        labels = dict(factor.options).get("labels", ())
        own = (f"C({_write(e)})" if e.name in labels else _write(e) for e in factor.inputs)
        return f"auto({', '.join(own)})"
    if factor.parts:
        return ":".join(map(_write_factor, factor.parts))
    columns = (name for each in factor.inputs for name in each.columns)
    if factor.curve or not any(_quote(name) != name and name in factor.label for name in columns):
        return factor.label
    if factor.label == factor.inputs[0].name:
        return _write(factor.inputs[0])
    options = [f"{option}={value!r}" for option, value in factor.options]
    return f"{factor.kernel}({', '.join([*map(_write, factor.inputs), *options])})"
