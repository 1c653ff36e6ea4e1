"""A progress bar that appears only once the work has proved long, and only if someone watches."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tqdm import tqdm

from iprior_pymc.common.errors import SlowFitWarning, warn

PATIENCE_SECONDS = 2.0
SLOW_SECONDS = 60.0  # a sampler often goes on for two or three times its forecast
_TIMED_SECONDS = 5.0  # of work, from which the rest is forecast
_OVERRUN = 3.0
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


def warn_if_slow(seconds: float, work: str, advice: str) -> bool:
    """Warn if some `work` is forecast to take minutes, and say whether it is."""
    if is_slow := seconds > SLOW_SECONDS:
        message = f"{work} may take another {seconds / 60:,.0f} min or more. {advice}"
        warn(message, SlowFitWarning)
    return is_slow


class Forecast:
    """Warns once if the stages of some `work` will take minutes in all."""

    def __init__(self, work: str, advice: str) -> None:
        self._work, self._advice, self._spent, self._has_warned = work, advice, 0.0, False

    def stage(self, advance: Callable[..., object], total: float) -> Callable[..., None]:
        """Wrap `advance` for a stage of `total` steps, to judge the rest by their pace."""
        start, done, before = None, 0.0, self._spent

        def wrapped(steps: float = 1) -> None:
            nonlocal start, done
            advance(steps)
            if start is None:  # the clock starts at the first step, after any compiling
                start = time.monotonic() if steps else None
                return
            done, elapsed = done + steps, time.monotonic() - start
            self._spent = before + elapsed
            left = elapsed * (total / max(done, 1) - 1) * (elapsed > _TIMED_SECONDS)
            if before or done > total:  # what has overrun or started again tends to do so again
                left = max(left + before, _OVERRUN * self._spent)
            self._has_warned = self._has_warned or warn_if_slow(left, self._work, self._advice)

        return wrapped
