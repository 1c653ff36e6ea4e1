"""Changes to what a model's formula and data mean, which a saved fit must not undergo.

A model keeps the revisions that were in force when it was built, and its file lists them. A file
that lacks one was fitted before it, and is rebuilt under the earlier meaning. To change a meaning,
name it in `LATEST`, and ask `in_force` while the model is being built.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

LATEST = frozenset(
    {
        "calendar",  # cycles and AR1 follow the local clock, and months are regular steps
        "column_far_values",  # the scales of Ridge's and Selection's columns leave them out
        "column_margins",  # a product of columns supplies the terms that its formula leaves out
        "column_nesting",  # reports separate a factor from the columns that are constant within it
        "dominant_weights",  # a few rows of huge weight do not make the response's spread vanish
        "empty_classes",  # an ordinal response keeps a declared class that has no rows
        "bars",  # they are lme4's random effects, and not products with random(g)
        "constant_prior",  # the errors' weights and correlation stay out of the I-prior
        "far_values",  # standardisation and default priors leave them out
        "few_columns",  # such a term's default prior keeps away from 0
        "grouped_basis",  # in format 3, a latent function of many groups had weights for each
        "long_sums",  # a long sum in a transform is grouped, and so named, in brackets
        "intercept_prior",  # its sd counts every row, however small its weight
        "probit_prior",  # a probit model's amplitudes have the priors of any other link
        "rare_sds",  # the prior of a rare level's error sd is bounded
        "margins",  # an interaction brings in its margins, and nested factors are combined
        "noise_floor",  # the default prior on sigma makes room for a very small one
    }
)
_IN_FORCE = ContextVar("revisions", default=LATEST)


def current() -> frozenset[str]:
    """Give the revisions under which a model is built now."""
    return _IN_FORCE.get()


def in_force(revision: str) -> bool:
    """Say whether the model being built takes one of `LATEST`."""
    assert revision in LATEST, revision
    return revision in current()


@contextmanager
def only(revisions: Iterable[str]) -> Iterator[None]:
    """Build models under these revisions alone."""
    token = _IN_FORCE.set(frozenset(revisions))
    try:
        yield
    finally:
        _IN_FORCE.reset(token)
