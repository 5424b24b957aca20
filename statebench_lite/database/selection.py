"""The rows behind a number: which were chosen, which stay apart, and what was left out and why."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

import polars as pl

from statebench_lite.database import variant_keys
from statebench_lite.errors import check_choice, warn
from statebench_lite.readable import listing
from statebench_lite.records import (
    cut_prompts_warning,
    facts_of,
    known_family,
    short_name,
    unshared,
)
from statebench_lite.stats.bins import AXES
from statebench_lite.stats.groups import APART
from statebench_lite.store.variants import without_addresses


@dataclass
class Selection:
    """`rows` have `n` replies of which `correct` were right, and a column for each variant's key.

    `db.estimates` and the functions of `stats` take a selection, and keep its kinds apart.
    The column `who` names each kind.
    """

    rows: pl.DataFrame
    left_out: list[str] = field(default_factory=list)  # whole sentences
    warnings: list[str] = field(default_factory=list)  # of the runs behind the rows
    reason: str = ""  # why there are no rows, and what to do about it
    mistyped: dict[str, str] = field(default_factory=dict)  # what is said of each unknown model
    apart: list[str] = field(default_factory=lambda: ["model", *APART], kw_only=True)
    pooled_columns: list[str] = field(default_factory=list, kw_only=True)
    cautions: list[str] = field(default_factory=list, kw_only=True)  # clauses for the caption
    run_pooled: dict[str, list[str]] = field(default_factory=dict, kw_only=True)
    run_warnings: dict[str, list[str]] = field(default_factory=dict, kw_only=True)

    def __bool__(self) -> bool:
        return self.rows.height > 0

    @property
    def sizes(self) -> dict[str, int]:
        """Each model's number of parameters, where its rows agree on it."""
        known = self.rows.select("model", pl.col("parameters").cast(pl.Int64, strict=False))
        known = known.filter(pl.col("parameters") > 0).unique().unique("model", keep="none")
        return dict(known.rows())

    @property
    def pooled_over(self) -> list[str]:
        """Every column that was added up, when the rows were loaded or since."""
        runs = self.rows["run_id"].unique().to_list() if self else []
        loaded = (name for run_id in runs for name in self.run_pooled.get(run_id, ()))
        # A file's other models may have had several seeds, where these rows have one.
        varying = (x for x in loaded if x != "sample" or self.rows[x].n_unique() > 1)
        return sorted({*self.pooled_columns, *varying})

    @property
    def notes(self) -> list[str]:
        """What a caption has no room for: what was pooled or left out, and what is unsettled."""
        pooled = [f"Pooled over {listing(self.pooled_over, 100)}."] if self.pooled_over else []
        cautions = [f"{text[0].upper()}{text[1:]}." for text in self.cautions]
        return [*pooled, *cautions, *self.left_out, *(f"Warning: {x}." for x in self.warnings)]

    def warned(self) -> Self:
        """The same, once its warnings have been printed."""
        for warning in self.warnings:
            warn(warning)
        return self

    def warnings_of(self, rows: pl.DataFrame) -> list[str]:
        """What is unsettled about the runs behind these rows."""
        runs = rows["run_id"].unique().sort()
        found = [warning for run_id in runs for warning in self.run_warnings.get(run_id, ())]
        if stale := rows["n"].filter(rows["stale"]).sum():
            found.append(
                f"{stale:,} replies were graded by an older version. Run `statebench-lite regrade`"
            )
        if cut := rows["n"].filter(rows["cut"]).sum():
            found.append(cut_prompts_warning(int(cut)))
        return list(dict.fromkeys(map(without_addresses, found)))

    def with_rows(self, rows: pl.DataFrame, why: str = "") -> "Selection":
        """With other rows, and only their warnings. `why` says what the rest were left out for."""
        found = Selection(**{x.name: getattr(self, x.name) for x in fields(Selection)})
        found.rows, found.left_out, found.cautions = rows, list(self.left_out), list(self.cautions)
        before = self.warnings_of(self.rows)
        # A run whose requests all failed has no rows, and its warning says why.
        found.warnings = self.warnings_of(rows) + [x for x in self.warnings if x not in before]
        lack = "None of the results are of the kind that this needs."
        if why and (dropped := int(self.rows["n"].sum()) - int(rows["n"].sum())):
            lack = f"Left out: {dropped:,} replies, {why}."
            found.left_out.append(lack)
        found.reason = "" if found else self.reason or f"{lack} Run or load other items."
        return found

    def column(self, name: str) -> str:
        """The column that a name stands for: its own, or else that of a variant's key."""
        key = variant_keys.column_of(name)
        if key in self.rows and (name not in self.rows or not self.rows[name].count()):
            return key
        check_choice("column or key of a variant", name, self.rows.columns)
        return name

    def filter(self, *conditions: pl.Expr, **equal: Any) -> "Selection":
        """The rows that also meet these conditions, as polars takes them. A list means "one of"."""
        for name, wanted in equal.items() if self else ():
            values = list(wanted) if isinstance(wanted, list | tuple | set) else [wanted]
            if name == "family":
                values = [known_family(x) or x if isinstance(x, str) else x for x in values]
            own = pl.col(self.column(name))
            conditions += (pl.any_horizontal(False, *map(own.eq_missing, values)),)
        rows = self._renamed(self.rows.filter(*conditions)) if conditions else self.rows
        return self.with_rows(rows)

    def _renamed(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Fewer kinds of result need less to tell them apart."""
        return with_who(rows, self.apart) if "who" in rows else rows

    def of_variant(self, wanted: variant_keys.Wanted) -> "Selection":
        """Only the variants with these facts. `default` stands for a key that is not stated.

        chosen.of_variant("objective=next-token, width=96")
        chosen.of_variant({"checkpoint": [1000, 2000]})
        """
        kept = self.rows.filter(variant_keys.matching(self.rows, wanted))
        others = self.rows.join(kept, "variant", "anti", nulls_equal=True)["variant"]
        named = listing((f"({x})" for x in others.fill_null("none stated").unique().sort()), 4)
        found = self.with_rows(self._renamed(kept), f"of other variants: {named}")
        if self and not found:
            asked = without_addresses(str(wanted))
            found.reason = f"No results have the variant {asked}. Their variants are {named}."
        return found

    def without(self, condition: pl.Expr, why: str) -> "Selection":
        """Less the rows that meet `condition`. Captions say how many, and go on with `why`."""
        return self.with_rows(self.rows.filter(~condition.fill_null(False)), why)

    def without_added_filler(self) -> "Selection":
        """Less the filler of one's own grid, which would bend a curve. Released items stay."""
        added = (pl.col("filler_proportion") > 0) & (pl.col("item_set") == "traces")
        return self.without(added, "to items with filler")

    def with_columns(self, *columns: pl.Expr, **named: pl.Expr) -> "Selection":
        """With more columns, as polars takes them. They can then serve as series or panels."""
        return self.with_rows(self.rows.with_columns(*columns, **named))

    def pooled(self, *names: str) -> "Selection":
        """Lets estimates add up what these columns, or keys of a variant, would keep apart."""
        columns = [self.column(name) for name in names] if self else []
        keys = [*columns, *map(variant_keys.column_of, names)]
        found = self.with_rows(variant_keys.without_keys(self.rows, keys))
        found.apart = [name for name in self.apart if name not in columns]
        found.rows = with_who(found.rows, found.apart)
        mixed = [name for name in columns if self.rows[name].n_unique() > 1]
        found.pooled_columns = [*self.pooled_columns, *mixed]
        return found

    def evened(self, axis: str = "length") -> "Selection":
        """With each model's doublings of `axis` thinned to their median size, as for Figure 7.

        Ids, which are hashes, serve as the shuffle.
        """
        check_choice("axis", axis, AXES)
        cell = ["who", pl.col(AXES[axis]).log(2).add(1e-9).floor()]
        size, rank = pl.len().over(cell), pl.int_range(pl.len()).over(cell)
        rows = self.rows.sort("item_id", "run_id").with_columns(_size=size, _rank=rank)
        median = pl.col("_size").filter(pl.col("_rank") == 0).median().over("who")
        kept = rows.filter(pl.col("_rank") < median).drop("_size", "_rank")
        return self.with_rows(kept, "to even out the lengths")

    def commonest(self, column: str, per: str | None = None) -> "Selection":
        """Only the value of `column` with the most replies, in all or for each `per`."""
        keys = [column] if per is None else [per, column]
        sizes = self.rows.group_by(keys).agg(pl.col("n").sum()).sort("n", *keys, descending=True)
        best = sizes.head(1) if per is None else sizes.unique(per, keep="first")
        passed_over = self.rows.join(best, keys, "anti", nulls_equal=True)
        others = passed_over[column].unique().sort().cast(pl.String)
        kept = self.rows.join(best, keys, "semi", nulls_equal=True, maintain_order="left")
        return self.with_rows(
            kept, f"which have another {column} ({listing(others.fill_null('not stated'), 4)})"
        )

    def beside(self, baselines: "Selection") -> "Selection":
        """With the baselines' rows for the same kinds of item, if possible from the same set."""
        cell = ["suite", "mode", "family", "format", "length", "num_variables"]
        rules = baselines.rows.join(self.rows, cell, "semi", maintain_order="left")
        rules = rules.join(self.rows, "model", "anti", maintain_order="left")
        own_sets = self.rows["item_set"].drop_nulls().unique()
        is_same_set = pl.col("item_set").is_in(own_sets.to_list())
        rules = rules.filter(is_same_set | ~is_same_set.any().over("model", *cell))
        both = self.with_rows(pl.concat([self.rows, rules], how="diagonal_relaxed"))
        both.mistyped = self.mistyped | baselines.mistyped
        if unmatched := sorted({*baselines.rows["model"]} - {*both.rows["model"]}):
            lack = f"{listing(unmatched)} had other formats, modes, lengths or sizes"
            both.left_out.append(f"Left out: {lack}. Run a baseline on the same items.")
        for text in baselines.mistyped.values():
            warn(text.removesuffix("."))
        return both

    def __repr__(self) -> str:
        found = ""
        if self:
            models = listing(self.rows["model"].unique().sort())
            found = f"{self.rows['n'].sum():,} replies from {models}."
        return " ".join(filter(None, [found, self.reason, *self.left_out]))


def _details(kinds: pl.DataFrame) -> list[str]:
    """For each row, the values and the facts of its variant that tell it from the others."""
    varying = [name for name in kinds.columns if kinds[name].n_unique() > 1]
    parts = [
        [
            fact
            for name in varying
            if row[name] is not None
            for fact in (facts_of(row[name]) if name == "variant" else [str(row[name])])
        ]
        for row in kinds.to_dicts()
    ]
    short = list(map(", ".join, unshared(parts)))
    return short if len(set(short)) == len(short) else list(map(", ".join, parts))


def with_who(rows: pl.DataFrame, apart: Sequence[str]) -> pl.DataFrame:
    """Adds `who`: the model's short name, and whatever tells its kinds of result apart."""
    rows, keys = rows.drop("who", strict=False).with_columns(_all=0), ["_all", *apart]
    models = rows["model"].unique().to_list()
    is_unique = len(set(map(short_name, models))) == len(models)
    kinds = rows.group_by(keys).agg(models=pl.col("model").unique())
    labelled = [kinds.clear().select(keys).with_columns(who=pl.lit(None, pl.String))]
    for own in kinds.partition_by("model" if "model" in apart else "_all"):
        names = []
        details = _details(own[keys])
        for (first, *others), detail in zip(own["models"].to_list(), details, strict=True):
            name = short_name(first) if is_unique else first
            name = f"{len(others) + 1} models" if others else name
            names.append(f"{name} ({detail})" if detail else name)
        labelled.append(own[keys].with_columns(who=pl.Series(names)))
    rows = rows.join(pl.concat(labelled), keys, "left", nulls_equal=True, maintain_order="left")
    return rows.drop("_all")
