"""We overwrite only what we wrote. A folder lists those files, each with its checksum."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

from statebench_lite import files
from statebench_lite.errors import InputError

LIST = ".written"


def checksum(content: bytes) -> str:
    """Whatever the line ends are, since git changes them on Windows."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:16]


def _listed(folder: Path) -> set[str]:
    path = folder / LIST
    return set(path.read_text("utf-8", "replace").splitlines()) - {""} if path.is_file() else set()


def _line(folder: Path, name: str) -> str:
    path = folder / name
    is_plain = path.is_file() and not path.is_symlink()
    return f"{name} {checksum(path.read_bytes())}" if is_plain else ""


def is_ours(path: Path) -> bool:
    """Whether this file is there, just as we wrote it."""
    return _line(path.parent, path.name) in _listed(path.parent)


def write(folder: Path, contents: Mapping[str, bytes], overwrite: bool = False) -> None:
    """Writes all of these files or, if one would destroy somebody's work, none."""
    lines = {name: f"{name} {checksum(content)}" for name, content in contents.items()}
    known = _listed(folder) | set(lines.values())
    present = [name for name in contents if os.path.lexists(folder / name)]
    if not overwrite and (theirs := [x for x in present if _line(folder, x) not in known]):
        raise InputError(
            f"{folder} holds {', '.join(theirs)}, which statebench-lite did not write, or which "
            "changed since. Move that away, choose another folder, or rebuild with --overwrite"
        )
    # Old and new are both listed meanwhile, so that an interruption leaves each file ours.
    files.write(folder / LIST, "".join(f"{line}\n" for line in sorted(known)))
    for name, content in contents.items():
        files.write(folder / name, content)
    names = {line: line.rpartition(" ")[0] for line in sorted(known)}
    kept = (x for x, name in names.items() if lines.get(name, x) == x and (folder / name).exists())
    files.write(folder / LIST, "".join(f"{line}\n" for line in kept))
