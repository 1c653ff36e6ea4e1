"""Somewhere for Numba, PyTensor and matplotlib to keep their caches, when home is read-only.

Numba and PyTensor raise if they have nowhere to write, as in many containers and on clusters. Each
reads its setting on import, so this runs when the package is imported, and imports none of them.
"""

import atexit
import os
import shutil
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path


def redirect_unwritable() -> None:
    """Point each library whose usual folder cannot be written, and that has no other, elsewhere."""
    home = Path(os.path.expanduser("~"))
    cache_home = Path(os.environ.get("XDG_CACHE_HOME") or home / ".cache")
    flags = os.environ.get("PYTENSOR_FLAGS", "")
    with suppress(OSError):  # with no temporary folder either, each library says what it needs
        if not (os.environ.get("NUMBA_CACHE_DIR") or _is_writable(cache_home / "numba")):
            os.environ["NUMBA_CACHE_DIR"] = str(_spare_folder() / "numba")
            if numba := sys.modules.get("numba"):
                numba.config.reload_config()
        if not (os.environ.get("MPLCONFIGDIR") or _is_writable(cache_home / "matplotlib")):
            os.environ["MPLCONFIGDIR"] = str(_spare_folder() / "matplotlib")
        is_set = "compiledir" in flags or "PYTENSORRC" in os.environ
        if not (is_set or os.path.exists(home / ".pytensorrc") or _is_writable(home / ".pytensor")):
            setting = f"base_compiledir={_spare_folder() / 'pytensor'}"
            os.environ["PYTENSOR_FLAGS"] = f"{flags},{setting}".lstrip(",")


def _is_writable(folder: Path) -> bool:
    """Say whether a folder can be written, or made, without making it."""
    nearest = next((each for each in (folder, *folder.parents) if os.path.exists(each)), folder)
    return folder.is_absolute() and os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK)


@cache
def _spare_folder() -> Path:
    """Give a temporary folder that only this user can write, since caches hold code."""
    if hasattr(os, "getuid"):
        folder = Path(tempfile.gettempdir(), f"iprior_pymc-{os.getuid()}")  # later runs share it
        with suppress(OSError):
            folder.mkdir(mode=0o700, exist_ok=True)
            found = folder.lstat()
            if found.st_uid == os.getuid() and not (found.st_mode & 0o077 or folder.is_symlink()):
                return folder
    folder = Path(tempfile.mkdtemp(prefix="iprior_pymc-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
