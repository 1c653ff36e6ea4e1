"""The spectral solver with a low-rank update: one large block, as in ``fbm(x) + z + g``.

Along the large block's eigenvectors, ``A = c diag(eigenvalues) + U C U'`` with few columns in U and
C diagonal. With ``E = inv(c diag(eigenvalues) + iI)``, Woodbury's identity gives

    R = E - (E U) N (E U)',    N = inv(I + C U'E U) C.
"""

from typing import override

import numpy as np

from iprior_pymc.common.factorisations import eigenvectors, low_rank_root
from iprior_pymc.solvers.base import Point, Terms
from iprior_pymc.solvers.basis import Basis
from iprior_pymc.solvers.in_basis import BasisResolvent, BasisSolver


class Updated(BasisSolver):
    """Each likelihood costs O(size * rank ** 2), where rank is that of all blocks but `large`."""

    def __init__(self, basis: Basis, large: int) -> None:
        matrices = basis.matrices(basis.design.reference_shape)
        self.eigenvalues, axes = eigenvectors(matrices[large])
        super().__init__(basis.rotated(axes))
        self.large = large
        roots = [
            axes[:, :0] if b == large else axes.T @ low_rank_root(m) for b, m in enumerate(matrices)
        ]
        self.u = np.hstack(roots)
        self.owners = np.repeat(np.eye(len(roots)), [root.shape[1] for root in roots], axis=1)
        self.name = f"spectral, with an update of rank {self.u.shape[1]:,}"
        self.operations = 3.0 * self.u.size * self.u.shape[1]

    @override
    def factorise(self, point: Point) -> "_Woodbury":
        return _Woodbury(self, point)

    @override
    def evaluate(self, point: Point) -> Terms:
        r = self.factorise(point)
        point, solved = self.solved(point, r.solve)
        traces = self.owners @ np.einsum("ij,ji->i", r.k, r.damping)
        forms = self.owners @ (solved @ self.u) ** 2
        traces[self.large] = self.eigenvalues @ r.diagonal()
        forms[self.large] = self.eigenvalues @ solved**2
        return self._terms(point, solved, r.log_det, traces, forms)


class _Woodbury(BasisResolvent):
    def __init__(self, solver: Updated, point: Point) -> None:
        super().__init__(solver.basis, point)
        self.solver, core = solver, point.coefficients @ solver.owners
        a = point.coefficients[solver.large] * solver.eigenvalues
        self.e = 1 / (a + 1j)
        self.eu = self.e[:, None] * solver.u
        self.k = solver.u.T @ self.eu
        capacitance = np.eye(len(core)) + core[:, None] * self.k
        self.damping = np.linalg.inv(capacitance)
        self.n = self.damping * core
        self.log_det = np.log1p(a * a).sum() + 2 * np.linalg.slogdet(capacitance)[1]

    def diagonal(self) -> np.ndarray:
        return self.e - np.einsum("ij,ij->i", self.eu @ self.n, self.eu)

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        return self.e[:, None] * vectors - self.eu @ (self.n @ (self.eu.T @ vectors))

    def _form(self, rows: np.ndarray) -> np.ndarray:
        """Give ``h' R h`` for each row h."""
        reach = rows @ self.eu.real + 1j * (rows @ self.eu.imag)
        own = ((rows * rows) @ self.e[:, None].view(float)).view(complex)[:, 0]
        return own - np.einsum("ij,ij->i", reach @ self.n, reach)

    def variance(self, rows: np.ndarray) -> np.ndarray:
        return -self._form(rows).imag

    def _real_form(self, rows: np.ndarray) -> np.ndarray:
        return self._form(rows).real

    def images(self, vector: np.ndarray) -> np.ndarray:
        solver = self.solver
        images = (solver.owners * (vector @ solver.u)) @ solver.u.T
        images[solver.large] = solver.eigenvalues * vector
        return images

    def traces(self) -> np.ndarray:
        u, owners, large = self.solver.u, self.solver.owners, self.solver.large
        solved = self.solve(u).imag
        traces = owners @ ((u.T @ u) * (u.T @ solved)) @ owners.T
        traces[large] = traces[:, large] = owners @ (self.solver.eigenvalues @ (u * solved))
        traces[large, large] = self.solver.eigenvalues**2 @ self.diagonal().imag
        return -traces
