"""Inspect logs, as .eval or .json. Reading them does not need Inspect."""

import io
import json
import struct
import zipfile
from collections.abc import Iterator
from string import ascii_uppercase
from typing import IO

import zstandard

from statebench_lite.errors import MAX_DOCUMENT_BYTES, InputError
from statebench_lite.readers.items import stated_values
from statebench_lite.readers.source import Entry, Source
from statebench_lite.records import STOP_STATUSES, Reply, Row

NAME = "Inspect"
_ZSTANDARD = 93  # a ZIP method that zipfile cannot read before Python 3.14
_HEADERS = ("header.json", "_journal/start.json")
_VERDICTS = {"C": True, "I": False, "N": False, 1: True, 0: False}


def recognises(source: Source) -> bool:
    if source.kind != "zip":
        return isinstance(source.first.get("eval"), dict) and "model" in source.first["eval"]
    with source.open() as file:
        return any(name in _HEADERS for name in _archive(file).namelist())


def _archive(file: IO[bytes]) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(file)
    except zipfile.BadZipFile:
        raise InputError("the archive is damaged or cut off") from None


def _member(file: IO[bytes], archive: zipfile.ZipFile, name: str) -> Row:
    info = archive.getinfo(name)
    if info.file_size > MAX_DOCUMENT_BYTES:
        raise InputError(f"{name} is larger than {MAX_DOCUMENT_BYTES >> 30} GB")
    try:
        if info.compress_type != _ZSTANDARD:
            return json.loads(archive.read(name))
        file.seek(info.header_offset + 26)
        file.seek(sum(struct.unpack("<HH", file.read(4))), io.SEEK_CUR)
        frames = zstandard.ZstdDecompressor().stream_reader(file.read(info.compress_size), read_across_frames=True)
        return json.loads(io.BufferedReader(frames).read(info.file_size))  # type: ignore[type-var]
    except (zstandard.ZstdError, zipfile.BadZipFile, struct.error) as error:
        raise InputError(f"{name} is damaged ({error})") from None


def read(source: Source) -> Iterator[Entry]:
    if source.kind != "zip":
        samples = sorted(source.first.get("samples") or [], key=lambda s: f"{s['id']}_epoch_{s['epoch']}.json")
        yield from (_entry(source, source.first["eval"], sample) for sample in samples)
        return
    with source.open() as file:
        archive = _archive(file)
        names = sorted(set(archive.namelist()))
        header = _member(file, archive, next(name for name in _HEADERS if name in names))
        for name in names:
            if name.startswith("samples/") and name.endswith(".json"):
                yield _entry(source, header["eval"], _member(file, archive, name))


def _entry(source: Source, run: Row, sample: Row) -> Entry:
    source.place = f", sample {sample['id']}"
    output, metadata = sample.get("output") or {}, sample.get("metadata") or {}
    usage, target = output.get("usage") or {}, sample.get("target")
    reply = Reply.from_row({name: usage.get(name) for name in ("input_tokens", "output_tokens", "reasoning_tokens")})
    if sample.get("error") or not output.get("choices"):
        reply.reply_status, reply.error = "error", (sample.get("error") or {}).get("message", "no output")
    else:
        content = output.get("completion", output["choices"][0]["message"]["content"])
        text = content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)
        reply.response = (sample.get("attachments") or {}).get(text.removeprefix("attachment://"), text)
        reply.reply_status = STOP_STATUSES.get(output["choices"][0].get("stop_reason"), "ok")
    score = next((scored.get("value") for scored in (sample.get("scores") or {}).values()), None)
    reply.their_correct = _VERDICTS.get(score) if isinstance(score, str | int | float) else None

    entry = Entry(run["model"], str(metadata.get("item_id") or metadata.get("example_id") or sample["id"]), reply=reply)
    entry.described = {"format": metadata.get("formatter") or metadata.get("format")}
    entry.described["extra"] = json.dumps({"epoch": sample["epoch"]})
    entry.fallback = {
        "family": metadata.get("family") or metadata.get("complexity") or run.get("task"),
        "length": metadata.get("length") or metadata.get("num_extra_assignments"),
        "num_variables": metadata.get("num_variables"),
    }
    if sample.get("choices") and target in list(ascii_uppercase):
        reply.mode = "choice"
        entry.described |= {"choices": sample["choices"], "correct_choice_index": ascii_uppercase.index(str(target))}
    elif isinstance(target, str):
        entry.fallback |= stated_values(target)
    return entry
