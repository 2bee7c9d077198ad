"""Tune the memory allocator of the command's own process. Where it is not glibc's, these do nothing."""

import ctypes
import sys

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD, _MOST_ARENAS = -1, -2, -3, -8


def _call(name: str, *arguments: int) -> None:
    if sys.platform == "linux" and (function := getattr(ctypes.CDLL(None), name, None)):
        function(*arguments)


def keep_freed_memory(*, lean: bool) -> None:
    """Reuse one block's memory for the next, in place of handing it back and faulting it in again.

    Unless `lean`, that may hold some 50 MB more.
    """
    _call("mallopt", _MMAP_THRESHOLD, 2**25)
    _call("mallopt", _TRIM_THRESHOLD, 2**25 if lean else 2**28)
    _call("mallopt", _TOP_PAD, 2**17 if lean else 2**26)


def share_between_threads() -> None:
    """Let each thread reuse what the others have freed."""
    _call("mallopt", _MOST_ARENAS, 1)


def release_freed_memory() -> None:
    _call("malloc_trim", 0)
