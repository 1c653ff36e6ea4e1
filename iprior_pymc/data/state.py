"""What is kept of a model when it is saved."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class State:
    """All that rebuilds a model: JSON-ready `options`, the columns it uses, and other arrays."""

    options: dict[str, Any]
    data: pd.DataFrame
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
