"""Measuring how much a row of someone's PyMC model says about the I-prior terms in it.

`centring` needs that information only to within a factor of a few. It is read off the curvature
of the model's log-density near a mode. In the centred coordinates the joint mode stands in for the
marginal one, so the search and the measurement take turns.
"""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import compile, join_nonshared_inputs, rewrite_pregrad
from pytensor.gradient import NullTypeGradError
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors
from scipy import optimize

from iprior_pymc.graphs.term.centring import Centring
from iprior_pymc.kernels import Array

_ROUNDS = 5
_ITERATIONS = 100
_SETTLED = 1.5
_STEP = 0.1


class MeasuredCentring(Centring):
    """A `Centring` that measures its strength on first use, and again if the model gains data.

    Attributes
    ----------
    watched : tuple of (pymc.Model, tensor, tensor), or None
        The model, the term's weights and its values at the rows, once they are declared.
    review : callable
        Is told the parameters' logs at the mode, and the strength.
    """

    watched: tuple[pm.Model, Array, Array] | None = None
    review: Callable[[np.ndarray, float], None]
    _data_seen = 0

    def current_strength(self) -> Array:
        """Give the strength, which stays at its first guess while no data depend on the term."""
        if self.watched:
            model = self.watched[0]
            data = [*model.observed_RVs, *model.potentials]
            if len(data) != self._data_seen:
                _measure(model, data)
                self._data_seen = len(data)
        return self.strength


def _measure(model: pm.Model, data: list[Array]) -> None:
    """Set together the strengths of the terms that were made in this model and reach its data."""
    upstream = set(ancestors(data))
    watched = {
        term: term.watched
        for term in model.rvs_to_transforms.values()
        if isinstance(term, MeasuredCentring) and term.watched and term.watched[1] in upstream
    }
    if not watched:
        return
    terms, guesses = list(watched), [term.strength for term in watched]
    try:
        for term in terms:  # the model's log-density then takes the plain weights
            term.strength, term.watched = 0.0, None
        pairs = [each[1:] for each in watched.values()]
        # A likelihood with no gradient cannot use NUTS, and keeps the guesses.
        with np.errstate(all="ignore"), suppress(NotImplementedError, NullTypeGradError):
            guesses, modes = _alternate(*_functions(model, pairs), np.array(guesses))
            for term, logs, strength in zip(terms, modes, guesses, strict=True):
                term.review(logs, strength)
        for term in terms:
            term._data_seen = len(data)
    finally:
        for term, strength in zip(terms, guesses, strict=True):
            term.strength, term.watched = strength, watched[term]


def _functions(
    model: pm.Model, pairs: list[tuple[Array, Array]]
) -> tuple[Callable, Callable, np.ndarray]:
    """Build functions of a position, which starts with each term's z, and of the strengths.

    One gives the loss and its gradient. The other gives the loss and then, for each term, w, f, the
    slope of z in the strength, and the parameters' logs. The third result is a start.
    """
    point, strengths = model.initial_point(random_seed=0), pt.dvector()
    swaps = {v: pt.as_tensor(point[v.name]) for v in model.discrete_value_vars}
    loss, jacobians, zs, shown = -rewrite_pregrad(model.logp()), [], [], []
    for at, (w, f) in enumerate(pairs):
        plain, centring = model.rvs_to_values[w], model.rvs_to_transforms[w].at(strengths[at])
        logs, f = model.replace_rvs_by_values([w.owner.inputs[1], f])
        zs.append(z := plain.type(plain.name))
        w = centring.backward(z, None, logs)
        swaps[plain] = w
        jacobians.append(centring.log_jac_det(z, None, logs))
        shown += [w, f, centring.slope(w, None, logs), logs]
    free = [*zs, *(each for each in model.continuous_value_vars if each not in swaps)]
    outputs = graph_replace([loss - sum(jacobians), *shown], swaps, strict=False)
    (loss, *shown), flat = join_nonshared_inputs(point, outputs, free)
    # A few hundred evaluations in Python take less time than compiling would.
    climb, look = (
        compile([flat, strengths], [loss, *each], mode="FAST_COMPILE", random_seed=0)
        for each in ([pt.grad(loss, flat)], shown)
    )
    return climb, look, np.concatenate([point[each.name].ravel() for each in free])


def _alternate(
    climb: Callable, look: Callable, position: np.ndarray, strengths: np.ndarray
) -> tuple[list[float], list[np.ndarray]]:
    """Give the strengths once they settle, and each term's logs at the last mode."""

    def objective(position: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = climb(position, strengths)
        finite = np.isfinite(value) and np.isfinite(gradient).all()
        return (value, gradient) if finite else (1e30, np.zeros_like(position))

    rng, options = np.random.default_rng(0), {"maxiter": _ITERATIONS}
    for _ in range(_ROUNDS):
        mode = optimize.minimize(
            objective, position, jac=True, method="L-BFGS-B", options=options
        ).x
        loss, *here = look(mode, strengths)
        position, old, start = mode.copy(), strengths.copy(), 0
        for at in range(len(old)):
            w, f, slope = here[4 * at : 4 * at + 3]
            own, step = slice(start, start := start + len(w)), np.zeros(len(mode))
            step[own] = rng.choice([-_STEP, _STEP], len(w))
            (above, *moved), below = look(mode + step, old), look(mode - step, old)[0]
            from_data = above + below - 2 * loss - ((moved[4 * at] - w) ** 2).sum()
            if 0 < (information := from_data / ((moved[4 * at + 1] - f) ** 2).sum()) < np.inf:
                strengths[at] = np.sqrt(information)
                position[own] += (strengths[at] - old[at]) * slope
        if np.abs(np.log(strengths / old)).max() < np.log(_SETTLED):
            break
    return strengths.tolist(), here[3::4]
