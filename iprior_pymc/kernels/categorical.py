"""Kernels of labels."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import override

import numpy as np

from iprior_pymc.kernels.base import Array, Kernel, centre, namespace


class Categorical(Kernel):
    """A kernel of labels: ``[g == g'] * d_g``, centred, with a variance ``d_g`` for each level."""

    @staticmethod
    @abstractmethod
    def variances(shares: Array) -> Array:
        """Give each level's variance from its share of the rows."""

    @override
    def cross(self, new: Array, train: Array) -> Array:
        xp = namespace(new, train)
        if xp is np:
            new, train = np.asarray(new), np.asarray(train)
        new, train = (x[:, None] if x.ndim == 1 else x for x in (new, train))
        same, among = (xp.equal(x[:, None], train[None]).all(axis=2) for x in (new, train))
        variances, size = self.variances(among.mean(axis=0)), train.shape[0]
        return centre(same * variances, among * variances, xp.ones(size) / size)


@dataclass(frozen=True)
class Pearson(Categorical):
    """``[g == g'] / p_g - 1`` for labels, with ``p_g`` the level's share of the rows.

    Its I-prior shrinks every level's mean by the same share.
    """

    @staticmethod
    @override
    def variances(shares: Array) -> Array:
        return 1 / shares


@dataclass(frozen=True)
class Exchangeable(Categorical):
    """``[g == g'] / sqrt(p_g)``, centred: the kernel of ``random(g)``.

    Its I-prior gives every level's effect the same variance, so small groups shrink the most.
    """

    @staticmethod
    @override
    def variances(shares: Array) -> Array:
        return shares**-0.5
