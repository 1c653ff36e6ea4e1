"""A checksum after the end of an HDF5 file, where every other reader ignores it.

It is checked on the raw bytes, because the HDF5 library can hang or crash on a damaged file.
"""

from hashlib import sha256

_MARK = b"\niprior_pymc sha256 "
_LENGTH = len(_MARK) + 2 * sha256().digest_size
# By the version of the superblock, in its ninth byte: where it records the length of the file.
_END_ADDRESS = {b"\0": 40, b"\1": 44, b"\2": 28, b"\3": 28}


def trailer(content: bytes | memoryview) -> bytes:
    """Give what to write after this content."""
    return _MARK + sha256(content).hexdigest().encode()


def is_present(file: bytes) -> bool:
    """Say whether a file was written with a `trailer`, even if that has since been wiped."""
    at = _END_ADDRESS.get(file[8:9], 0)
    has_room = int.from_bytes(file[at : at + 8], "little") == len(file) - _LENGTH
    return has_room or file[-_LENGTH:].startswith(_MARK)


def matches(file: bytes) -> bool:
    """Say whether a file ends in the `trailer` of all that comes before."""
    return file[-_LENGTH:] == trailer(memoryview(file)[:-_LENGTH])
