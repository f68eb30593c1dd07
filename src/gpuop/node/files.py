"""Finding, reading and writing the node's files."""

import os
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

NVML_LIBRARY = "libnvidia-ml.so.1"
PROGRAM_DIRECTORIES = ("usr/bin", "usr/sbin", "bin", "sbin")
LIBRARY_DIRECTORIES = (
    "usr/lib64",
    "usr/lib/x86_64-linux-gnu",
    "usr/lib/aarch64-linux-gnu",
    "lib64",
    "lib/x86_64-linux-gnu",
    "lib/aarch64-linux-gnu",
)
_MAX_LINKS = 40


def local(path: str) -> Path:
    """Where this process finds a path. GPUOP_ROOT moves every absolute one, for running outside a pod."""
    root = os.environ.get("GPUOP_ROOT")
    return Path(root, path.lstrip("/")) if root and path.startswith("/") else Path(path)


def inside(root: Path, path: str) -> Path:
    """A path of another root's, with its links followed as they would be there."""
    reached, ahead, links = root, list(PurePosixPath(path).parts), 0
    while ahead and links <= _MAX_LINKS:
        part = ahead.pop(0)
        if part.startswith("/"):
            reached = root
        elif part == "..":
            reached = reached if reached == root else reached.parent
        elif (reached / part).is_symlink():
            ahead[:0], links = (reached / part).readlink().parts, links + 1
        else:
            reached /= part
    return reached


def find_inside(root: Path, directories: Iterable[str], name: str) -> Path | None:
    candidates = (inside(root, f"{directory}/{name}") for directory in directories)
    return next((each for each in candidates if each.is_file() and each.stat().st_size), None)


def find_nvml(driver_root: Path) -> Path | None:
    return find_inside(driver_root, ("", *LIBRARY_DIRECTORIES), NVML_LIBRARY)


def read_text(path: Path) -> str:
    """Empty if it cannot be read."""
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def identity(path: Path) -> tuple[int, int] | None:
    """Differs once the file has been made anew, even where the inode number is used again."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


def replace_file(path: Path, content: bytes) -> bool:
    """No reader sees half of it, and none is woken if it is unchanged. True if it was written."""
    if path.is_file() and not path.is_symlink() and path.read_bytes() == content:
        return False
    path.parent.mkdir(parents=True, exist_ok=True)
    # NFD and the container runtimes pass over such a name.
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        draft.write_bytes(content)
        draft.chmod(0o644)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    return True


def loaded_modules() -> set[str]:
    return {line.partition(" ")[0] for line in read_text(local("/proc/modules")).splitlines()}
