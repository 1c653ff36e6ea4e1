"""The banded likelihood in one compiled pass, which holds nothing for each row.

Forward elimination of T gives pivots ``d`` and transformed right-hand sides ``z``, and then
``b' inv(T) c = sum(z_b * z_c / d)``. Every quantity carries its derivative in the coefficient.
"""

import numpy as np
from numba import njit


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
def sweep(
    coefficient: float, gaps: np.ndarray, rungs: np.ndarray, first: np.ndarray, second: np.ndarray
) -> tuple[float, complex, tuple[complex, ...], tuple[complex, ...]]:
    """Eliminate T against two right-hand sides; an empty `second` stands for zeros.

    Returns
    -------
    log_det : float
        ``2 log |det T|``.
    trace : complex
        ``trace(inv(T) diag(gaps))``.
    forms, slopes : tuple of complex
        The three distinct entries of ``[first, second]' inv(T) [first, second]``, and their
        derivatives.
    """
    log_det, product = 0.0, 1.0
    q = dq = u = du = v = dv = trace = 0j  # q = 1 / d, u = z_first / d and v = z_second / d
    uu = uv = vv = duu = duv = dvv = 0j
    for k in range(len(gaps)):
        # Real arithmetic where a factor is real, since each step waits on the one before.
        rung, squared = rungs[k], rungs[k] * rungs[k]
        real, imag = (
            coefficient * gaps[k] + squared * q.real,
            rung + rungs[k + 1] + squared * q.imag,
        )
        dd = complex(gaps[k] + squared * dq.real, squared * dq.imag)
        square = real * real + imag * imag
        q = complex(real / square, -imag / square)
        ratio = q * dd
        dq = -q * ratio
        trace += ratio
        product *= square
        if not 1e-100 < product < 1e100:  # one log serves many pivots
            log_det, product = log_det + np.log(product), 1.0

        y = complex(first[k] - rung * u.imag, rung * u.real)
        dy = complex(-rung * du.imag, rung * du.real)
        u, du = y * q, dy * q + y * dq
        uu, duu = uu + y * u, duu + dy * u + y * du
        if len(second):
            z = complex(second[k] - rung * v.imag, rung * v.real)
            dz = complex(-rung * dv.imag, rung * dv.real)
            v, dv = z * q, dz * q + z * dq
            uv, duv = uv + y * v, duv + dy * v + y * dv
            vv, dvv = vv + z * v, dvv + dz * v + z * dv
    return log_det + np.log(product), trace, (uu, uv, vv), (duu, duv, dvv)
