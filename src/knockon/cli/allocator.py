"""Tune the memory allocator of the command's own process. Where it is not glibc's, these do nothing."""

import ctypes
import sys

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD, _MOST_ARENAS = -1, -2, -3, -8


def _call(name: str, *arguments: int) -> None:
    if sys.platform == "linux" and (function := getattr(ctypes.CDLL(None), name, None)):
        function(*arguments)


def keep_freed_memory() -> None:
    """Reuse one block's memory for the next, in place of handing it back and faulting it in again."""
    _call("mallopt", _MMAP_THRESHOLD, 2**25)
    _call("mallopt", _TRIM_THRESHOLD, 2**28)
    _call("mallopt", _TOP_PAD, 2**26)


def share_between_threads() -> None:
    """Let each thread reuse what the others have freed."""
    _call("mallopt", _MOST_ARENAS, 1)


def release_freed_memory() -> None:
    _call("malloc_trim", 0)
