"""Remembers what each file was made from, so that an entry runs only when that has changed."""

import json
from pathlib import Path

from statebench_lite import files
from statebench_lite.records import digest
from statebench_lite.report.rebuild.manifest import Entry
from statebench_lite.report.rebuild.runner import Target
from statebench_lite.report.written import checksum


def _hash(path: Path) -> str:
    return checksum(path.read_bytes()) if path.is_file() else ""


def _shared_inputs(target: Target) -> str:
    """The package's source, the style, and the store's listing. A part's name is its checksum."""
    package, data = Path(__file__).parents[2], target.data
    code = [path for kind in ("py", "yaml", "toml", "txt") for path in package.rglob(f"*.{kind}")]
    tables = [*data.glob("published/*"), *data.glob("computed/*")]
    stored = sorted(str(path.relative_to(data)) for path in data.glob("runs/*/[!.]*"))
    return digest([_hash(path) for path in (*sorted(code), *sorted(tables))], stored, target.style)


class Stamps:
    """Inputs are read once, before anything runs, so that an edit meanwhile counts as a change."""

    def __init__(self, target: Target, entries: list[Entry]) -> None:
        self.target, shared = target, _shared_inputs(target)
        self.inputs = {x.name: digest(shared, _hash(x.notebook), x.parameters) for x in entries}

    def _path(self, entry: Entry) -> Path:
        return self.target.executed(entry).with_suffix(".stamps")

    def _present(self, entry: Entry) -> dict[str, str]:
        """The inputs, each file that is asked for, and the notebook that a page is made of."""
        paths = [self.target.folder / name for name in entry.expected(self.target.formats)]
        stamps = {path.name: _hash(path) for path in (*paths, self.target.executed(entry))}
        return stamps | {"inputs": self.inputs[entry.name]} | ({} if entry.only else {"whole": ""})

    def is_current(self, entry: Entry) -> bool:
        """Whether the entry's last run made all that is asked of it, from today's inputs."""
        path = self._path(entry)
        return (
            path.is_file() and self._present(entry).items() <= json.loads(path.read_bytes()).items()
        )

    def record(self, entry: Entry) -> None:
        """Notes that the entry has just been built."""
        files.write(self._path(entry), json.dumps(self._present(entry)))
