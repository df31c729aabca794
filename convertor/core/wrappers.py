"""Recognizes a file that holds or stands for the one that the user meant: an archive, or a Git LFS pointer."""

from __future__ import annotations

import re

LFS_HINT = "run `git lfs pull`, or download the file itself"

_ARCHIVES = {
    rb"PK(\x03\x04|\x05\x06)": "a zip archive",
    rb"\x1f\x8b": "a gzip archive",
    rb"BZh\d1AY|\xfd7zXZ|7z\xbc\xaf|Rar!\x1a|\x28\xb5\x2f\xfd": "a compressed archive",
    rb".{257}ustar": "a tar archive",
}


def kind_of_archive(head: bytes) -> str | None:
    return next((kind for pattern, kind in _ARCHIVES.items() if re.match(pattern, head, re.DOTALL)), None)


def is_lfs_pointer(head: bytes) -> bool:
    return re.match(rb"\W*version https://(git-lfs|hawser)", head.replace(b"\0", b"")) is not None
