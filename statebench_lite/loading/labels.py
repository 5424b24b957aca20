"""Decides which of the columns that we do not read keep a file's rows apart.

A column that divides a cell's rows into groups may tell models apart, whatever it is called. So it
joins the variant, unless it is shown to describe a question, a sample or a single row.
"""

import re
from dataclasses import dataclass, field
from typing import Literal

import polars as pl

from statebench_lite.loading.batching import mapped, private
from statebench_lite.loading.readers.cells import plain
from statebench_lite.loading.readers.source import UNREAD, Source
from statebench_lite.records import digest
from statebench_lite.store.roles import OUTER, kept_apart, key_of, role_of
from statebench_lite.store.variants import variant_text

_LONGEST = 60  # characters of a label
_PROSE = r"^text-[0-9a-f]{8}$|^\[|\?$|(?:\S+\s+){5}"
_FEW, _MOST_LABELS = 12, 1000
_ROUND = 50
_VALUE = pl.col("value")
Verdict = Literal["model", "group", "unsure", "detail"]


@dataclass
class Labels:
    """What became of a file's unread columns."""

    variants: pl.Series | None = None  # of the rows, if any column has joined them
    pooled: list[str] = field(default_factory=list)
    constants: dict[str, dict[str, str | None]] = field(default_factory=dict)  # as in a `Run`
    implied: dict[str, dict[str, dict[str, str]]] = field(default_factory=dict)  # and so is this


def shortened(values: pl.Series) -> pl.Series:
    """Values that are short enough to keep for every row, and that differ where these do."""

    def short(text: str) -> str:
        if re.search(r"\s", text):
            return f"text-{digest(text, size=8)}"
        text = private(text)  # a path or an address, whose end says the most
        return text if len(text) <= _LONGEST else f"{digest(text, size=8)}…{text[-40:]}"

    is_long = values.str.len_chars() > _LONGEST
    if (long := values.filter(is_long)).n_unique() > _MOST_LABELS:  # so a quick hash will do
        hashed = pl.lit("text-") + pl.lit(values.hash() % 10**8).cast(pl.String).str.zfill(8)
        return pl.select(pl.when(is_long).then(hashed).otherwise(values)).to_series()
    return mapped(values, short, among=long)


def judge(seen: pl.DataFrame, source: Source, are_counts: bool) -> Labels:
    """The labels of the rows that `doubts.facts` has `seen`. The source's report names them."""
    unread = {x.name.removeprefix(UNREAD): x for x in seen if x.name.startswith(UNREAD)}
    roles = {name: role_of(name, x.drop_nulls().unique()) for name, x in unread.items()}
    rows = seen.select("model", "variant", "who", "cell", "family", "item", "sample")
    apart: list[str] = []
    unsure = set()
    # Of two columns that divide the rows alike, the plainer one comes first and explains the other.
    for name in sorted(unread, key=lambda x: (roles[x] != "model", unread[x].n_unique(), x)):
        rows = rows.with_columns(value=unread[name])
        if _is_listed(name, "pool", source):
            continue
        is_asked = _is_listed(name, "apart", source)
        describes_groups = are_counts or name.startswith(OUTER) or name == "sheet"
        verdict = "model" if is_asked else _verdict(rows, roles[name], describes_groups)
        if verdict in ("model", "group"):
            apart.append(name)
            rows = rows.with_columns(pl.struct(x, "value").hash() for x in ("who", "cell"))
            if not is_asked:
                (source.notes if verdict == "model" else source.warnings).append(kept_apart(name))
        elif verdict == "unsure":
            unsure.add(name)
    labels = Labels()
    if apart:
        labels.variants = _joined(rows["variant"], {key_of(name): unread[name] for name in apart})
        rows = rows.with_columns(variant=labels.variants)
    for name, values in unread.items():
        rows, key = rows.with_columns(value=values), key_of(name)
        if _varies(rows, "who", "family"):
            labels.pooled.append(key)
            if name in unsure:
                source.warnings.append(
                    f"results that differ in column {key!r} are pooled. Load with --set "
                    f"apart={key} if it tells models apart, or --set pool={key} if not"
                )
        is_settled = _is_listed(name, "pool", source) or "variant" in source.options.values
        if roles[name] in ("model", None) and not is_settled:
            _record_values(labels, rows, name, roles[name], name in apart)
    return labels


def _is_listed(name: str, option: str, source: Source) -> bool:
    listed = source.options.values.get(option, "").split(",")
    listed += [source.options.columns.get("sample", "")] if option == "pool" else []
    return key_of(name) in map(plain, listed)


def _varies(rows: pl.DataFrame, *within: str) -> bool:
    return rows.n_unique([*within, "value"]) > rows.n_unique(list(within))


def _verdict(rows: pl.DataFrame, role: str | None, describes_groups: bool) -> Verdict:
    """What the column `value` is. `describes_groups` says that it cannot describe one reply."""
    if not _varies(rows, "who"):
        return "detail"
    values = rows["value"].drop_nulls().unique()
    is_prose = values.str.contains(_PROSE).any()
    if role == "model" and not is_prose:
        return "model"
    mixed = rows.filter(_VALUE.n_unique().over("cell") > 1)  # the cells that it divides
    if mixed.is_empty() or role == "repeat" or _names_samples(mixed) or _describes_items(rows):
        return "detail"
    if _repeats_the_questions(mixed):
        return "group"
    if role == "detail":
        return "detail"
    if describes_groups:
        return "group"
    numbers = values.str.replace(r"(?i)^(true|false)$", "1").cast(pl.Float64, strict=False)
    are_names = numbers.has_nulls() and not rows["value"].has_nulls()
    if not numbers.has_nulls() and (numbers % _ROUND == 0).all():  # as no measurement is
        return "group"
    if not is_prose and _recurs(mixed, "cell") and (are_names or _is_laid_out(mixed)):
        return "group"
    return "unsure" if _recurs(rows, "who") and (not is_prose or len(values) <= _FEW) else "detail"


def _recurs(rows: pl.DataFrame, within: str) -> bool:
    return 2 * rows.n_unique([within, "value"]) <= rows.height


def _names_samples(rows: pl.DataFrame) -> bool:
    """Whether each sample of a cell has one value, which is its own."""
    pairs = rows.n_unique(["cell", "sample", "value"])
    return pairs == rows.n_unique(["cell", "sample"]) == rows.n_unique(["cell", "value"])


def _describes_items(rows: pl.DataFrame) -> bool:
    """Whether questions are asked more than once, and each always has the same value."""
    are_repeated = not rows["item"].has_nulls() and rows["item"].is_duplicated().all()
    return are_repeated and not _varies(rows, "item")


def _repeats_the_questions(rows: pl.DataFrame) -> bool:
    """Whether a cell's questions are all asked under each value."""
    is_crossed = _VALUE.n_unique().over("cell", "item") == _VALUE.n_unique().over("cell")
    are_several = pl.col("item").n_unique().over("cell") > 1
    return rows.select((is_crossed & are_several).all()).item()


def _is_laid_out(rows: pl.DataFrame) -> bool:
    """Whether a cell's groups come one after another or are of one size, as no measurement's do."""
    size = pl.col("size")
    in_blocks = (_VALUE.rle_id().max() < _VALUE.n_unique()).over("cell").all() & (size.min() > 1)
    are_even = (size.min() >= 0.8 * size.max()).over("cell").all()
    sized = rows.with_columns(size=pl.len().over("cell", "value"))
    return sized.select(in_blocks | are_even).item()


def _fact(value: str) -> str:
    """A value as a variant shows it. A frame writes true and 2.0 where a file has True and 2."""
    value = value.lower() if value.lower() in ("true", "false") else value
    text = variant_text(x=private(re.sub(r"^(\d+)\.0$", r"\1", value))) or ""
    return text.removeprefix("x=")


def _joined(variants: pl.Series, columns: dict[str, pl.Series]) -> pl.Series:
    facts = [pl.lit(f"{key}=") + pl.lit(mapped(columns[key], _fact)) for key in sorted(columns)]
    joined = pl.concat_str(pl.lit(variants), *facts, separator=", ", ignore_nulls=True)
    return pl.select(joined.replace("", None)).to_series()


def _record_values(
    labels: Labels, rows: pl.DataFrame, name: str, role: str | None, is_apart: bool
) -> None:
    """What the store needs to tell this load's rows from another's, in which the column varies."""
    if is_apart:
        for model in rows["model"].unique().sort():
            labels.constants.setdefault(model, {})[name] = None
        return
    rows = rows.select("model", pl.col("variant").fill_null(""), "value").unique()
    rows = rows.with_columns(is_constant=_VALUE.n_unique().over("model") == 1)
    implied = rows.filter(pl.len().over("model", "variant") == 1).drop_nulls("value")
    for model, variant, text, is_constant in sorted(implied.rows()):
        value = _fact(text)
        # Such a field is stored nowhere else, and a long value in it may be a credential.
        if name.startswith(OUTER) and not role and len(value) > 16:
            value = digest(value, size=8)
        if is_constant:
            labels.constants.setdefault(model, {})[name] = value
        else:
            labels.implied.setdefault(model, {}).setdefault(variant, {})[name] = value
