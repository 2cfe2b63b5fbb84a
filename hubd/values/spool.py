"""The folder where large tables lie as Arrow files, shared by a daemon and its workers."""

import hashlib
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# Comes before each digest in encoded bytes. UTF-8 never holds 0xc1, so no text can pass for a reference.
REFERENCE_MARK = b"\xc1spool:"

_DIGEST = re.compile("[0-9a-f]{64}")
_REFERENCE = re.compile(REFERENCE_MARK + b"([0-9a-f]{64})")
_folder: Path | None = None


def use(folder: Path) -> None:
    global _folder
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    _folder = folder.absolute()


def folder() -> Path:
    if _folder is None:
        raise RuntimeError("a large table needs a spool folder, and spool.use() has not been called")
    return _folder


def path_of(digest: str) -> Path:
    if not _DIGEST.fullmatch(digest):
        raise ValueError(f"{digest!r} is not a table's digest")
    return folder() / f"{digest}.arrow"


def scratch() -> Path:
    """A name in the spool folder that nothing else uses."""
    return folder() / f"{uuid.uuid4().hex}.tmp"


@contextmanager
def scratch_file() -> Iterator[Path]:
    """A `scratch` name whose file is deleted afterwards, unless it has been moved."""
    path = scratch()
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)


def keep(file: Path) -> str:
    """Move a finished scratch file to the name that its content gives it, and return that digest."""
    with file.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256").hexdigest()
    file.replace(path_of(digest))
    return digest


def references(encoded: bytes) -> list[str]:
    """The digests of the tables that encoded bytes name, in encoded values nested as bytes too."""
    if encoded.find(REFERENCE_MARK) < 0:
        return []
    return [digest.decode() for digest in dict.fromkeys(_REFERENCE.findall(encoded))]
