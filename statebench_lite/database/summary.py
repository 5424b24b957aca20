"""A selection as one table: accuracy, x50 and a count of each status for every group."""

from collections.abc import Sequence

import polars as pl

from statebench_lite import stats
from statebench_lite.database import variant_keys
from statebench_lite.database.choosing import choose
from statebench_lite.errors import unknown, warn
from statebench_lite.readable import listing
from statebench_lite.records import STATUSES, short_name
from statebench_lite.stats.groups import APART, in_order
from statebench_lite.stats.horizon import COLUMNS as HORIZON
from statebench_lite.store import Store
from statebench_lite.suites import declarations

_ESTIMATES = ["n", "correct", "accuracy", "low", "high", *HORIZON, "chance", "sources"]
_ESTIMATES += STATUSES[1:]
_NEEDED = ("family", "format", "source_id", "length", "chance", "status")


def summary(
    db: Store,
    by: list[str],
    where: str | None,
    variant: variant_keys.Wanted,
    leave_out: Sequence[str],
    pool: list[str],
) -> pl.DataFrame:
    """`Database.summary`. Replies are added up in SQL, so that millions of them stay cheap."""
    apart = [name for name in APART if name not in (*by, *pool)]
    groups = {f"key{index}": group for index, group in enumerate([*by, *apart])}
    identities = [own.identity for own in declarations().values() if own.identity]
    keys, columns = list(groups), groups | {name: name for name in (*_NEEDED, *identities)}
    cells = choose(db, None, {}, where, variant, columns, leave_out, added_up=True).warned().rows
    pooled = {name: variant_keys.column_of(name) for name in pool if name not in APART}
    for name, column in pooled.items():
        if column not in cells:
            raise unknown("column to pool", name, [*APART, *variant_keys.stated_keys(cells)])
    cells = variant_keys.without_keys(cells, [*pooled.values()]).with_columns(
        pl.col("variant").alias(key) for key, group in groups.items() if group == "variant"
    )
    counted = cells.filter(pl.col("n") > 0)
    table = cells.group_by(keys).agg(
        pl.col("replies").filter(status=status).sum().alias(status) for status in STATUSES[1:]
    )
    for found in (stats.accuracy(counted, keys), stats.x50(counted, keys)):
        table = table.join(found, keys, "left", nulls_equal=True)
    _warn_of_x50(table, counted, keys)
    table = in_order(table, keys).with_columns(pl.col("n", "correct").fill_null(0))
    names = {key: f"by {group}" if group in _ESTIMATES else group for key, group in groups.items()}
    return table.select(*keys[: len(by)], *_ESTIMATES, *keys[len(by) :]).rename(names)


def _warn_of_x50(table: pl.DataFrame, counted: pl.DataFrame, keys: list[str]) -> None:
    fitted = counted.join(table.drop_nulls("x50"), keys, "semi", nulls_equal=True)
    lengths = pl.col("length").n_unique()
    uneven = lengths.over(*keys, "format") < lengths.over(keys)
    for rows, doubt in (
        (
            fitted.filter(pl.col("chance").is_null()),
            "takes chance as 0, since it is unknown. Load again with --set chance=P",
        ),
        (
            fitted.filter(uneven),
            "pools formats that exist at only some lengths. Add format to --by",
        ),
    ):
        if rows.height:
            warn(f"the x50 of {listing(map(short_name, rows['model'].unique().sort()))} {doubt}")
