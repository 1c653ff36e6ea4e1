"""ArviZ's leave-one-out result, for scores that may have no Pareto k. Importing it is slow."""

from dataclasses import replace

from arviz_stats.utils import ELPDDataLOO


class LeaveOneOut(ELPDDataLOO):
    """Scores that print without the table of Pareto k if every k is NaN."""

    def __str__(self) -> str:
        unfitted = bool(self.pareto_k.isnull().all())
        return ELPDDataLOO.__str__(replace(self, pareto_k=None) if unfitted else self)
