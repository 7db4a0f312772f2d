"""The disk cache of compiled code and tuning results, shared by all of a user's processes.

An entry is one file: a digest of its name and contents, then the contents. It is written under a
temporary name and renamed, and one whose digest is wrong counts as missing, so no crash can
leave the cache unusable. Any failure of the disk only costs the time to build again.
"""

from __future__ import annotations

import hashlib
import os
import stat
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cubelet.runtime import settings

KeyParts = Sequence[str | bytes]

_DIGEST_BYTES = hashlib.sha256().digest_size
_DISK_BLOCK = 4096
# Entries are spread over shards, each held to its share of the size, so that a write has only
# one of them to look through.
_SHARDS = "0123456789abcdef"


class Usage(NamedTuple):
    folder: Path
    entries: int
    nbytes: int


def cached(key_parts: KeyParts, build: Callable[[], bytes]) -> bytes:
    """What `build()` gave for these parts, in this process or an earlier one."""
    data = load(key_parts)
    if data is None:
        data = build()
        store(key_parts, data)
    return data


def load(key_parts: KeyParts) -> bytes | None:
    with suppress(OSError):
        if path := _path_of(key_parts):
            content = path.read_bytes()
            data = content[_DIGEST_BYTES:]
            if content[:_DIGEST_BYTES] == _digest([path.name, data]):
                with suppress(OSError):
                    os.utime(path)  # The least recently used go first.
                return data
    return None


def store(key_parts: KeyParts, data: bytes) -> None:
    with suppress(OSError):
        if path := _path_of(key_parts):
            path.parent.mkdir(mode=0o700, exist_ok=True)
            temporary = path.with_suffix(f".{os.urandom(8).hex()}")
            try:
                temporary.write_bytes(_digest([path.name, data]) + data)
                temporary.replace(path)
            finally:
                temporary.unlink(missing_ok=True)
            _evict(path.parent, settings.cache_bytes() // len(_SHARDS))


def usage() -> Usage:
    files = [file for shard in _SHARDS for file in _files_in(_root() / shard)]
    return Usage(settings.cache_folder(), len(files), sum(size for _, size, _ in files))


def clear() -> None:
    """Removes every entry, and nothing else that the cache folder holds."""
    for shard in _SHARDS:
        _evict(_root() / shard, 0)


def _root() -> Path:
    return settings.cache_folder() / "cubelet-entries"


def _digest(parts: KeyParts) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        digest.update(len(data).to_bytes(8, "little"))
        digest.update(data)
    return digest.digest()


def _path_of(key_parts: KeyParts) -> Path | None:
    """Where the entry belongs, or `None` if the cache is not to be used."""
    if not settings.cache_bytes():
        return None
    root = _root()
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not _is_private(root):
        warnings.warn(
            f"Cubelet's disk cache is off: other users can write to {root}, and it holds code",
            RuntimeWarning,
            stacklevel=1,
        )
        return None
    name = _digest(key_parts).hex()
    return root / name[0] / name


def _is_private(folder: Path) -> bool:
    if os.name != "posix":
        return True  # A user's profile is private, and modes mean nothing there.
    status = folder.stat()
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _files_in(shard: Path) -> list[tuple[int, int, str]]:
    """The time of last use, size on disk and path of each file, oldest first."""
    files = []
    with suppress(OSError), os.scandir(shard) as entries:
        for entry in entries:
            with suppress(OSError):  # Another process may have removed it.
                status = entry.stat()
                size = -(-status.st_size // _DISK_BLOCK) * _DISK_BLOCK
                files.append((status.st_mtime_ns, max(size, _DISK_BLOCK), entry.path))
    return sorted(files)


def _evict(shard: Path, limit: int) -> None:
    files = _files_in(shard)
    excess = sum(size for _, size, _ in files) - limit
    for _, size, path in files:
        if excess <= 0:
            break
        with suppress(OSError):
            os.unlink(path)
        excess -= size
