"""The system calls that some builds of Python lack, or do not offer in full."""

import ctypes
import fcntl
import mmap
import os

_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_F_ADD_SEALS, _F_SEAL_SHRINK = 1033, 2
_MAP_FIXED = 0x10

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64


def _checked(result: int) -> int:
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def create_memfd() -> int:
    return _checked(_libc.memfd_create(b"opmux", _MFD_CLOEXEC | _MFD_ALLOW_SEALING))


def forbid_shrinking(file: int) -> None:
    fcntl.fcntl(file, _F_ADD_SEALS, _F_SEAL_SHRINK)


def map_copy_on_write(address: int, size: int, file: int, offset: int) -> None:
    """Replaces whole pages of a shared mapping of that file, in one step."""
    access = mmap.PROT_READ | mmap.PROT_WRITE
    _checked(_libc.mmap(address, size, access, mmap.MAP_PRIVATE | _MAP_FIXED, file, offset))
