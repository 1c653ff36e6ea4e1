"""A progress bar that appears only once the work has proved long, and only if someone watches."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tqdm import tqdm

PATIENCE_SECONDS = 2.0
_ALLOWED = ContextVar("progress_allowed", default=True)


@contextmanager
def allowed(enabled: bool) -> Iterator[None]:
    """Allow or silence every bar within, however deep."""
    token = _ALLOWED.set(enabled)
    try:
        yield
    finally:
        _ALLOWED.reset(token)


def _is_watched() -> bool:
    """Say whether bars would go to a terminal or a notebook, which redraw them, and not a log."""
    in_notebook = "ipykernel" in sys.modules and "ipykernel" in type(sys.stderr).__module__
    return in_notebook or (hasattr(sys.stderr, "isatty") and sys.stderr.isatty())


@contextmanager
def progress(
    description: str, total: float | None = None, enabled: bool = True
) -> Iterator[Callable[..., object]]:
    """Yield ``advance(steps=1)``, to be called as the work goes on."""
    if not (enabled and _ALLOWED.get() and _is_watched()):
        yield lambda steps=1: None
        return
    timing = {"delay": PATIENCE_SECONDS, "mininterval": 0.5}
    with tqdm(desc=description, total=total, leave=False, **timing) as bar:
        yield bar.update
