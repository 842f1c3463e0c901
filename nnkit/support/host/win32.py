"""The calls of the Windows API that Python does not offer. Each raises OSError when it fails."""

import ctypes
import msvcrt
import os
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

assert sys.platform == "win32"

GENERIC_READ, GENERIC_WRITE, DELETE = 0x80000000, 0x40000000, 0x10000
DELETE_ON_CLOSE = 0x04000000
ESCAPE_SEQUENCES = 0x4  # of a console's mode: ENABLE_VIRTUAL_TERMINAL_PROCESSING
CREATE_SUSPENDED = 0x4

_SHARE_ALL, _OPEN_EXISTING = 0x7, 3
_INVALID_HANDLE = c_void_p(-1).value
_THIS_PROCESS = c_void_p(-1)
_SUSPEND_RESUME = 0x800
_JOB_PROCESS_IDS, _JOB_LIMITS, _KILL_ON_JOB_CLOSE = 3, 9, 0x2000
_NO_ERROR_DIALOGS = 0x8003
_TICKS_BEFORE_1970 = 116_444_736 * 10**9  # a tick is 100 ns, and they count from 1601
_MAX_JOB_PROCESSES = 256

_kernel32, _ntdll = ctypes.WinDLL("kernel32", use_last_error=True), ctypes.WinDLL("ntdll")
for _name in ("CreateFileW", "CreateJobObjectW", "OpenProcess"):
    getattr(_kernel32, _name).restype = c_void_p


def _call(name: str, *arguments: object) -> Any:
    result = getattr(_kernel32, name)(*arguments)
    if not result or result == _INVALID_HANDLE:
        raise ctypes.WinError(ctypes.get_last_error())
    return result


def _handle(descriptor: int) -> c_void_p:
    return c_void_p(msvcrt.get_osfhandle(descriptor))


def _structure(layout: str, *fields: int) -> ctypes.Array[ctypes.c_char]:
    """A C structure with these fields, laid out as `struct` has it."""
    data = struct.pack(layout, *fields)
    return ctypes.create_string_buffer(data, len(data))


def open_shared(path: str, access: int, flags: int = 0) -> int:
    """Open a file that others may still write, rename and delete. Returns a descriptor."""
    how = c_uint32(access), _SHARE_ALL, None, _OPEN_EXISTING, flags, None
    try:
        handle = _call("CreateFileW", path, *how)
    except OSError as error:
        error.filename = path
        raise
    return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)


def change_time(descriptor: int) -> int:
    """In nanoseconds since 1970. FAT keeps no such time, and gives that of the last write."""
    times = (c_uint64 * 5)()  # FILE_BASIC_INFO
    _call("GetFileInformationByHandleEx", _handle(descriptor), 0, times, ctypes.sizeof(times))
    _, _, written, changed, _ = times
    return int((changed or written) - _TICKS_BEFORE_1970) * 100


def console_mode(descriptor: int) -> int:
    _call("GetConsoleMode", _handle(descriptor), byref(mode := c_uint32()))
    return mode.value


def set_console_mode(descriptor: int, mode: int) -> None:
    _call("SetConsoleMode", _handle(descriptor), mode)


def core_masks() -> list[int]:
    """For each physical core, the bits of its logical processors within their group of 64."""
    size, processor_cores = c_uint32(), 0
    _kernel32.GetLogicalProcessorInformationEx(processor_cores, None, byref(size))
    records = ctypes.create_string_buffer(size.value)
    _call("GetLogicalProcessorInformationEx", processor_cores, records, byref(size))
    masks, start = [], 0
    while start < size.value:
        length, mask = struct.unpack_from("4xI24xQ", records, start)
        masks.append(mask)
        start += length
    return masks


def affinity_mask() -> int:
    """The logical processors that this process may use. It is 0 if they are in several groups."""
    _call("GetProcessAffinityMask", _THIS_PROCESS, byref(own := c_size_t()), byref(c_size_t()))
    return own.value


def installed_memory() -> int:
    status = (c_uint64 * 8)(64)  # MEMORYSTATUSEX, which starts with its size
    _call("GlobalMemoryStatusEx", status)
    return int(status[1])


def process_memory() -> tuple[int, int]:
    """The most bytes that were resident, and the private bytes that are committed now."""
    counters = (c_size_t * 9)()  # PROCESS_MEMORY_COUNTERS
    _call("K32GetProcessMemoryInfo", _THIS_PROCESS, counters, ctypes.sizeof(counters))
    return counters[1], counters[7]


def hide_error_dialogs() -> None:
    _kernel32.SetErrorMode(_NO_ERROR_DIALOGS)


class Job:
    """A process and all that it starts. They end when this object does, or this process."""

    def __init__(self) -> None:
        self._handle = c_void_p(_call("CreateJobObjectW", None, None))
        limits = _structure("16xI124x", _KILL_ON_JOB_CLOSE)  # JOBOBJECT_EXTENDED_LIMIT_INFORMATION
        _call("SetInformationJobObject", self._handle, _JOB_LIMITS, limits, len(limits))

    def close(self) -> None:
        _call("CloseHandle", self._handle)

    def adopt(self, process: int) -> None:
        """Take in a process that was started suspended, by its handle, and let it run."""
        _call("AssignProcessToJobObject", self._handle, c_void_p(process))
        _ntdll.NtResumeProcess(c_void_p(process))

    def kill(self) -> None:
        _call("TerminateJobObject", self._handle, 1)

    def process_ids(self) -> list[int]:
        ids = (c_size_t * (1 + _MAX_JOB_PROCESSES))()  # JOBOBJECT_BASIC_PROCESS_ID_LIST
        size = ctypes.sizeof(ids)
        _call("QueryInformationJobObject", self._handle, _JOB_PROCESS_IDS, ids, size, None)
        return ids[1 : 1 + (ids[0] >> 32)]


@contextmanager
def suspended(process_id: int) -> Iterator[None]:
    process = c_void_p(_call("OpenProcess", _SUSPEND_RESUME, False, process_id))
    _ntdll.NtSuspendProcess(process)
    try:
        yield
    finally:
        _ntdll.NtResumeProcess(process)
        _call("CloseHandle", process)
