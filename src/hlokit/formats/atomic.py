"""Writing a file so that a reader sees the old content or the new, never a part."""

from __future__ import annotations

import contextlib
import errno
import filecmp
import functools
import gzip
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

StrPath = str | os.PathLike[str]

_LONGEST_NAME = 255  # bytes


@contextlib.contextmanager
def replacing(path: StrPath, *, is_named: bool = True) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` if the block ends without an error.

    Where the user did not name it, it takes the place only of a file with the same content.
    """
    if os.path.exists(path) and not os.path.isfile(path):
        with open(path, "wb") as stream:  # a pipe or a device cannot be replaced
            yield stream
        return
    target = Path(os.path.realpath(path))
    temporary = str(target.with_name(f".hlokit-{os.urandom(6).hex()}.tmp"))
    try:
        require_writable(path)
        old = target.stat() if target.exists() else None
        opener = functools.partial(os.open, mode=0o600 if old else 0o666)
        with open(temporary, "xb", opener=opener) as stream:
            yield stream
        if not is_named and os.path.lexists(path) and not filecmp.cmp(path, temporary, False):
            raise FileExistsError(errno.EEXIST, "this is another file, and is left as it is")
        if old:
            _take_permissions(temporary, old)
        os.replace(temporary, target)
    except OSError as error:
        if error.filename in (None, temporary):
            error.filename = os.fspath(path)
        raise
    finally:
        with contextlib.suppress(OSError):
            os.remove(temporary)


def require_writable(path: StrPath) -> None:
    """A rename asks only the folder, and the superuser may write anything."""
    if os.path.isfile(path) and not (os.stat(path).st_mode & 0o222 and os.access(path, os.W_OK)):
        raise PermissionError(errno.EACCES, "this is read-only, and is left as it is", str(path))


def _take_permissions(path: str, old: os.stat_result) -> None:
    mode, new = old.st_mode, os.stat(path)
    if (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid):
        try:
            os.chown(path, -1, old.st_gid)
        except OSError:
            mode &= ~stat.S_IRWXG  # they were meant for another group
        with contextlib.suppress(OSError):
            os.chown(path, old.st_uid, -1)
    os.chmod(path, mode)


def write_atomically(
    path: StrPath, pieces: Iterable[bytes | memoryview], *, is_named: bool = True
) -> None:
    """Gzipped, if the name ends with `.gz`."""
    with replacing(path, is_named=is_named) as stream:
        if os.fspath(path).lower().endswith(".gz"):
            with gzip.GzipFile("", "wb", 6, stream, mtime=0) as compressed:
                compressed.writelines(pieces)
        else:
            stream.writelines(pieces)


def unused_name(stem: StrPath, suffix: str, content: bytes | None = None) -> Path:
    """For a file that the user did not name. One that holds this `content` already will do."""
    stem, number = Path(stem), 1
    while True:
        ending = suffix if number == 1 else f".{number}{suffix}"
        start = os.fsencode(stem.name)[: _LONGEST_NAME - len(ending)].decode(errors="ignore")
        path = stem.with_name(start + ending)
        if not os.path.lexists(path) or (content and _holds(path, content)):
            return path
        number += 1


def _holds(path: Path, content: bytes) -> bool:
    return path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content
