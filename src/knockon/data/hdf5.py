"""Keep a damaged HDF5 file's text from crashing or hanging the HDF5 library."""

import io
import os
import struct
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

_HEAP = b"GCOL\x01"
_HEADER = struct.Struct("<H6xQ")
_SAFE_TYPES = (h5py.h5t.INTEGER, h5py.h5t.FLOAT, h5py.h5t.STRING, h5py.h5t.ENUM)


class _HeapCheckingFile(io.FileIO):
    """Walks each heap of strings before HDF5 does, which loops for ever on an entry of no size."""

    def readinto(self, buffer: Any) -> int:
        start, length = self.tell(), super().readinto(buffer) or 0
        head = bytes(memoryview(buffer)[: _HEADER.size])
        if head.startswith(_HEAP) and len(head) == _HEADER.size:
            size = _HEADER.unpack(head)[1]
            self.seek(start)
            if start + size > os.fstat(self.fileno()).st_size or not _is_whole(self.read(size)):
                raise OSError("a heap of strings is broken")
        return length


def _is_whole(heap: bytes) -> bool:
    at, last = _HEADER.size, len(heap) - _HEADER.size
    while at <= last:
        number, size = _HEADER.unpack_from(heap, at)
        if not number:
            return at + size == len(heap)
        at += _HEADER.size + (size + 7) // 8 * 8
    return at <= len(heap)


@contextmanager
def on_python_file(raw: Any, mode: str) -> Iterator[h5py.File]:
    """HDF5 on an open file, which it lets go of before that is closed, also if Ctrl-C strikes as it opens."""
    try:
        with h5py.File(raw, mode) as root:
            yield root
    except KeyboardInterrupt as interrupt:
        traceback.clear_frames(interrupt.__traceback__)
        raise
    except SystemError as error:
        # After a write fails, h5py goes on calling the file as it closes, which buries the first error.
        cause: BaseException = error
        while not isinstance(cause, OSError) and (earlier := cause.__cause__ or cause.__context__):
            cause = earlier
        raise cause from None


@contextmanager
def open_checked(path: Path) -> Iterator[h5py.File]:
    """A handle for a file's annotations. It follows no link into another file."""
    with _HeapCheckingFile(path) as raw, on_python_file(raw, "r") as root:
        yield root


def refuse_odd_type(stored: Any) -> None:
    """Refuse the identifier of a data set or attribute that holds neither numbers nor text."""
    if stored.get_type().get_class() not in _SAFE_TYPES:
        raise ValueError("an annotation holds neither numbers nor text")
