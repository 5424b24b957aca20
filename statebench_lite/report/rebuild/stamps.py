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

    def _stored(self, entry: Entry) -> dict[str, str]:
        path = self._path(entry)
        return json.loads(path.read_bytes()) if path.is_file() else {}

    def _present(self, entry: Entry, with_page: bool) -> dict[str, str]:
        inputs, names = self.inputs[entry.name], entry.expected(self.target.formats)
        stamps = {name: digest(inputs, _hash(self.target.folder / name)) for name in names}
        if not entry.only:  # it may write files that the manifest does not list
            stamps["whole run"] = inputs
        if with_page:  # which is made from the executed notebook
            stamps["page"] = digest(inputs, entry.only, _hash(self.target.executed(entry)))
        return stamps

    def is_current(self, entry: Entry) -> bool:
        """Whether all that is asked of the entry is there, as today's inputs made it."""
        present = self._present(entry, with_page="html" in self.target.formats)
        return present.items() <= self._stored(entry).items()

    def record(self, entry: Entry) -> None:
        """Notes that the entry has just been built."""
        stamps = self._stored(entry) | self._present(entry, with_page=True)
        with files.replacing(self._path(entry)) as temporary:
            temporary.write_text(json.dumps(stamps))
