"""XIDs as the driver writes them to the kernel's log. Reading them there holds no GPU open."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from gpuop.node.files import local

_RECORD = re.compile(r"([0-9]{1,20}),([0-9]{1,20}),[^;]*;(.*)")
_XID = re.compile(r"NVRM: Xid \((?:PCI:)?([0-9a-fA-F]+:[0-9a-fA-F]+:[0-9a-fA-F]+)[^)]*\): ([0-9]{1,9})\b")
_ALL_CLEAR = re.compile(r": 154, .* to 0x0 \(None\)")
_FIRST_USER_PRIORITY = 8


@dataclass(frozen=True, slots=True)
class Record:
    position: int
    text: str

    @property
    def xid(self) -> tuple[str, int] | None:
        """The PCI address without its function, and the XID."""
        found = _XID.match(self.text)
        return (found[1].lower(), int(found[2])) if found and not _ALL_CLEAR.search(self.text) else None


def kernel_records(chunk: bytes) -> Iterator[Record]:
    """Not those that a process wrote to the log, which could forge an XID."""
    for line in chunk.decode(errors="replace").split("\n"):
        if (found := _RECORD.match(line)) and int(found[1]) < _FIRST_USER_PRIORITY:
            yield Record(int(found[2]), found[3])


class KernelLog:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.has_ended = False

    @classmethod
    def open(cls) -> Self | None:
        try:
            return cls(os.open(local("/dev/kmsg"), os.O_RDONLY | os.O_NONBLOCK))
        except OSError:
            return None

    def read(self) -> Iterator[Record]:
        """The kernel's own records since the last call; at first, all that it still has."""
        while not self.has_ended:
            try:
                chunk = os.read(self.descriptor, 2**16)
            except BlockingIOError:
                return
            except BrokenPipeError:
                # Records were overwritten before we read them. The next read goes on after the gap.
                continue
            except OSError:
                chunk = b""
            # Nested nodes link it to /dev/null.
            self.has_ended = not chunk
            yield from kernel_records(chunk)
