"""The report's bins, for each of its horizontal axes."""

from collections.abc import Sequence

import polars as pl

from statebench_lite.errors import check_choice

FEWEST_REPLIES = 3  # in a bin that the report draws
_FEW_CELLS, _MOST_LENGTHS = 8, 24
OBSERVED_AXES = ("dependency", "sensitivity")  # nobody sets these, so their bins fill unevenly
AXES = {
    "length": "length",
    "assignments": "num_assignments",
    "tokens": "tokens",
    "dependency": "max_dependency_length",
    "variables": "num_variables",
    "resets": "num_resets",
    "padding": "filler_proportion",
    "sensitivity": "sensitivity_coverage",
}


def _bin(axis: str, largest: float) -> pl.Expr:
    value = pl.col(AXES[axis])
    if axis == "assignments":
        return value.log(2).add(1e-9).floor()
    if axis == "tokens":  # the report's first bin ends at 2,048, and would hold all of a small run
        return value.log(2).add(1e-9).floor().clip(10 if largest >= 65_536 else 0)
    if axis == "resets":  # 0, 1-4, 5-16, 17-64
        return pl.when(value == 0).then(-1).otherwise(value.clip(2).log(4).sub(1e-9).ceil())
    if axis == "dependency":  # 0, 1, 2, 3-4, 5-8, ...
        return pl.when(value == 0).then(-1).otherwise(value.clip(1).log(2).sub(1e-9).ceil())
    return (value * 10 - 1e-9).ceil().clip(1) if axis == "sensitivity" else value


def positioned(frame: pl.DataFrame, axis: str, curve: Sequence[str]) -> pl.DataFrame:
    """The rows with their `bin`, and with its position `x`, which is a value that occurs in it.

    A small grid keeps each of its lengths as a point. Anything larger or more scattered goes into
    the report's bins.
    """
    value, cell = pl.col(AXES[axis]), pl.struct("length", "filler_proportion")
    middle = value.quantile(0.5, "lower").cast(pl.Float64)
    is_by_cell = axis == "tokens" and not frame["length"].has_nulls()
    if is_by_cell and frame.select(cell.n_unique()).item() <= _FEW_CELLS:
        order = pl.col("length") + pl.col("filler_proportion").fill_null(0)
        return frame.with_columns(bin=order).with_columns(x=middle.over(*curve, "bin"))
    scattered = frame.group_by(curve).agg(count=value.n_unique())["count"].max() > _MOST_LENGTHS  # type: ignore[operator]
    by_doubling = value.clip(0.5).log(2).add(1e-9).floor()
    is_scattered = axis == "length" and scattered
    bins = by_doubling if is_scattered else _bin(axis, frame.select(value.max()).item())
    x = middle.over(*curve, "bin") if axis == "assignments" else middle.over("bin")
    return frame.with_columns(bin=bins.cast(pl.Float64)).with_columns(x=x)


def _gathered(sources: dict[float, set[str]], fewest: int) -> dict[float, float]:
    """For each bin, the first of those that it is merged with. A remainder joins the last group."""
    groups: list[list[float]] = []
    seen: set[str] = set()
    for own in sorted(sources):
        if not groups or len(seen) >= fewest:
            groups.append([])
            seen = set()
        groups[-1].append(own)
        seen |= sources[own]
    if len(seen) < fewest and len(groups) > 1:
        groups[-2:] = [groups[-2] + groups[-1]]
    return {own: group[0] for group in groups for own in group}


def merged(frame: pl.DataFrame, axis: str, curve: Sequence[str], fewest: int) -> pl.DataFrame:
    """Positioned rows, with a curve's neighbouring bins merged until they hold `fewest` sources."""
    curves = []
    for rows in frame.partition_by(curve):
        sources = {own: set(ids) for own, ids in rows.group_by("bin").agg("source_id").rows()}
        curves.append(rows.with_columns(pl.col("bin").replace_strict(_gathered(sources, fewest))))
    middle = pl.col(AXES[axis]).quantile(0.5, "lower").cast(pl.Float64)
    return pl.concat(curves).with_columns(x=middle.over(*curve, "bin"))


def shared_axis(frame: pl.DataFrame, wanted: str) -> str:
    """`wanted` if every model has values on it, and otherwise assignments, or else length."""
    check_choice("axis", wanted, AXES)
    for axis in wanted, "assignments":
        if frame.group_by("model").agg(known=pl.col(AXES[axis]).is_not_null().any())["known"].all():
            return axis
    return "length"


def as_in_report(frame: pl.DataFrame, axis: str) -> pl.DataFrame:
    """The rows with the report's `bin`, and with its position `x`, which all curves share."""
    value = pl.col(AXES[axis])
    frame = frame.with_columns(bin=_bin(axis, frame.select(value.max()).item() or 0))
    middle = 2 ** (pl.col("bin") + 0.5) if axis == "assignments" else value.median().over("bin")
    return frame.with_columns(pl.col("bin").cast(pl.Float64), x=middle.cast(pl.Float64))
