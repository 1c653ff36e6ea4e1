"""A progress bar that appears only once the work has proved long."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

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


@contextmanager
def progress(
    description: str, total: float | None = None, enabled: bool = True
) -> Iterator[Callable[..., None]]:
    """Yield ``advance(steps=1)``, to be called as the work goes on."""
    enabled = enabled and _ALLOWED.get()
    start, done, bar = time.monotonic(), 0.0, None

    def advance(steps: float = 1) -> None:
        nonlocal done, bar
        done += steps
        if bar is None and enabled and time.monotonic() - start > PATIENCE_SECONDS:
            from rich import progress as columns
            from rich.console import Console

            console = Console(stderr=True)
            bar = stack.enter_context(
                columns.Progress(
                    columns.TextColumn("{task.description}", markup=False),
                    columns.BarColumn(),
                    columns.MofNCompleteColumn(),
                    columns.TimeElapsedColumn(),
                    console=console,
                    transient=console.is_terminal or console.is_jupyter,
                )
            )
            bar.add_task(description, total=total)
        if bar is not None:
            bar.update(bar.task_ids[0], completed=done)

    with ExitStack() as stack:
        yield advance
