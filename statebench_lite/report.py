"""What notebooks share: showing a figure with its caption, saving it for a rebuild, and cited numbers."""

import os
import textwrap
from pathlib import Path
from typing import Any

import polars as pl
from IPython.display import HTML, display

from statebench_lite import files, store
from statebench_lite.errors import InputError

_CAPTION_WIDTH = 150
_NAMED_MODELS = 4


def published(name: str) -> pl.DataFrame:
    """A table of cited numbers, from the store's `published` folder or else from the package's."""
    for folder in (store.data_folder(), files.starter_folder() / "data"):
        if (path := folder / "published" / f"{name}.csv").is_file():
            return pl.read_csv(path, infer_schema_length=None)
    raise InputError(f"there is no published table {name!r}")


def _size(parameters: int) -> str:
    scale, unit = next(
        (scale, unit) for scale, unit in ((1e9, "B"), (1e6, "M"), (1e3, "k"), (1, "")) if parameters >= scale
    )
    return f"{parameters / scale:.3g}{unit}"


def provenance(db: store.Store, rows: pl.DataFrame, estimates: pl.DataFrame | None = None) -> str:
    """Where a figure's numbers come from: each origin with its models and their sizes, and the replies a point."""
    from statebench_lite.charts import short_name

    sizes = dict(db.sql("select model, max(parameters) from runs where parameters > 0 group by all").rows())
    sentences = []
    for origin, models in sorted(rows.group_by("origin").agg(pl.col("model").unique().sort()).rows(), reverse=True):
        known = sorted({sizes[model] for model in models if model in sizes})
        named = [short_name(m) + (f" ({_size(sizes[m])} parameters)" if m in sizes else "") for m in models]
        if len(models) > _NAMED_MODELS and origin != "baseline":
            span = " to ".join(dict.fromkeys(map(_size, known[:1] + known[-1:])))
            named = [f"{len(models)} models" + f" of {span} parameters" * bool(known)]
        heading = "Baseline rules, not models" if origin == "baseline" else origin.capitalize()
        unknown_size = " (size not recorded)" * (origin != "baseline" and not known)
        sentences.append(f"{heading}: {', '.join(named)}{unknown_size}.")
    if estimates is not None and estimates.height:
        counts, unit = (estimates["n"], "") if "n" in estimates.columns else (estimates["sources"], " paired sources")
        span = " to ".join(
            dict.fromkeys(f"{count:,}" for count in (min(counts.drop_nulls()), max(counts.drop_nulls())))
        )
        sentences.append(f"n = {span}{unit} a point." + " Intervals are 95%." * ("low" in estimates.columns))
    return " ".join(sentences)


def _save_numbers(name: str, numbers: pl.DataFrame) -> Path | None:
    """Rounded and in a fixed order, so that a rebuild on another machine writes the same bytes."""
    if not (folder := os.environ.get(files.OUTPUT_VARIABLE)):
        return None
    rounded = numbers.with_columns(pl.col(pl.Float64).round(9).round_sig_figs(4) + 0.0)
    (Path(folder) / f"{name}.csv").write_text(files.csv_text(rounded), "utf-8", newline="")
    return Path(folder)


def figure(name: str, chart: Any, numbers: pl.DataFrame, title: str, caption: str = "") -> None:
    """Shows a chart under its title and caption. In a rebuild, it is saved as `name`, with the plotted `numbers`."""
    from statebench_lite.charts import theme

    spec = theme.spec_of(chart if numbers.height else theme.message("Nothing to draw: no results match."))
    lines = textwrap.wrap(caption if numbers.height else "", _CAPTION_WIDTH, break_on_hyphens=False)
    spec["title"] = {"text": title, "subtitle": lines}
    svg = theme.picture(spec)
    if folder := _save_numbers(name, numbers):
        (folder / f"{name}.svg").write_text(svg, "utf-8")
    display(theme.bundle(spec, svg), raw=True)


def table(name: str, numbers: pl.DataFrame) -> None:
    """Shows a table whole. In a rebuild, it is saved as `name` and printed in the gallery."""
    _save_numbers(name, numbers)
    with pl.Config(tbl_rows=-1, tbl_cols=-1, fmt_str_lengths=400, float_precision=3, tbl_hide_column_data_types=True):
        display(HTML(numbers._repr_html_()))
