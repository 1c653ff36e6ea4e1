"""An error sd that varies with a formula: ``log sd = log sigma + columns @ coefficients``.

The coefficients are standard normal. Each term's columns are its kernel's leading features, scaled
by their own size as in an I-prior, so finer detail has less room.
"""

import numpy as np
import pandas as pd

from iprior_pymc.common import revisions
from iprior_pymc.common.errors import InputError
from iprior_pymc.design.formulas.parsing import Formula
from iprior_pymc.design.spectra.knots import is_brownian
from iprior_pymc.design.terms import Design, Inputs
from iprior_pymc.design.truncation import Truncated
from iprior_pymc.design.variables import Smooth
from iprior_pymc.parameters.definitions import Group

GROUP = Group("noise_column", 0.0, 1.0, (-np.inf, np.inf))
MAX_COLUMNS = 40  # each costs a pass over the rows in every gradient
_AMPLITUDE = 1.5  # a term's prior root mean square: sds that differ twentyfold are no surprise
_RAREST = 2.0  # the widest prior sd of one level's log sd
_MOST_WAVES = 12


class LogSigma:
    """The columns of a `formula`, as learned from the training rows.

    Attributes
    ----------
    columns : ndarray of shape (rows, coefficients)
    keys : list of str
    """

    def __init__(self, formula: Formula, data: pd.DataFrame) -> None:
        self.design = design = Design(formula, data)
        smooth = [k for k, each in enumerate(design.variables) if isinstance(each, Smooth)]
        if formula.offsets or not all(is_brownian(design.variables[k]) for k in smooth):
            raise InputError(
                "log_sigma can hold factors, numbers, poly(), and fbm() of one column with its "
                "default Hurst index. For a known part of the sd, use weights=."
            )
        rank = min(round(2.5 * len(data) ** 0.2), _MOST_WAVES)
        self._features = Truncated(design, {(k,): rank for k in smooth})
        terms = zip(design.term_of_block, design.blocks, strict=True)
        self._members = {block.members: at for at, block in terms if block.members}
        if (count := sum(map(self._features.width, self._members))) > MAX_COLUMNS:
            raise InputError(
                f"log_sigma needs {count:,} coefficients, and the limit is {MAX_COLUMNS}. Use "
                "fewer terms or levels."
            )
        parts = [each[design.cell_of_row] for each in self._parts(design.inputs)]
        self._centre = np.hstack(parts).mean(axis=0)
        sizes = [each.std(axis=0) for each in parts]
        self._scale = np.hstack([_AMPLITUDE * s / (np.linalg.norm(s**2) or 1.0) for s in sizes])
        centred = np.hstack(parts) - self._centre
        if revisions.in_force("rare_sds"):
            # A level's column has two values, and the fewer its rows, the further out they lie.
            is_flag = ((centred == centred.min(axis=0)) | (centred == centred.max(axis=0))).all(
                axis=0
            )
            furthest = is_flag * self._scale * np.abs(centred).max(axis=0)
            self._scale /= np.maximum(furthest / _RAREST, 1)
        self.columns = centred * self._scale
        self.keys = [f"log_sigma[{at + 1}]" for at in range(self.columns.shape[1])]

    def _parts(self, inputs: Inputs) -> list[np.ndarray]:
        return [self._features[members].left(inputs, np.empty(0)) for members in self._members]

    def at(self, frame: pd.DataFrame) -> np.ndarray:
        """Give the columns of new rows. An unseen level is an error."""
        advice = "Its error sd is not known, since log_sigma names that column."
        return (
            np.hstack(self._parts(self.design.read(frame, advice))) - self._centre
        ) * self._scale
