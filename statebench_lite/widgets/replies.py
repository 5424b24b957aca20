"""A list of replies: those behind a point, those with a text, or where two models disagree."""

from collections.abc import Sequence

import ipywidgets as w
import polars as pl

from statebench_lite.database import Database
from statebench_lite.database.estimates import Estimates
from statebench_lite.widgets import base
from statebench_lite.widgets.reply import ReplyView

_PAGE = 200
_REPLY = ["run_id", "model", "item_id", "mode", "attempt"]
_NOTHING_SHARED = (
    "These two have no item in common, so they cannot be compared. "
    "Widen Family, Length or Filters, or run both on one file of items."
)


class ReplyList(w.VBox):
    """The controls, the list, and the `view` of the reply that is chosen in it."""

    def __init__(self, db: Database) -> None:
        self.db, self.view = db, ReplyView()
        self._drawn, self._where, self._rows = Estimates(pl.DataFrame()), "false", pl.DataFrame()
        self.point, self.page = base.menu("Point", 400), base.menu("Listed", 250)
        self.first, self.second = base.menu("Disagreements of", 350), base.menu("with", 350)
        search = w.Text(placeholder="text in a reply, or an id", continuous_update=False)
        self.search, self.count = base.labelled(search, "Search", 300), w.HTML()
        self.reply = w.Select(layout={"width": "250px", "height": "270px"})
        for control in (self.point, self.search, self.first, self.second):
            control.observe(lambda _: self._find(), "value")
        self.page.observe(lambda _: self._list(), "value")
        self.reply.observe(lambda _: self._show(), "value")
        chooser = w.VBox([self.page, self.reply], layout={"flex": "0 0 auto"})
        controls = base.row_of(self.point, self.search), base.row_of(self.first, self.second)
        super().__init__([*controls, self.count, w.HBox([chooser, self.view.detail])])

    def offer(self, drawn: Estimates, models: Sequence[tuple[str, str]], where: str) -> None:
        """The points that are `drawn`, and the `models` to compare on the items of `where`."""
        self.point.value, self._drawn, self._where = None, drawn, where
        names = [
            drawn.name_of(row) + (f", length {row['x']:,.0f}" if drawn.axis == "length" else "")
            for row in drawn.table.to_dicts()
        ]
        base.offer(self.point, [("all that are drawn", None), *base.numbered(names)])
        for control in (self.first, self.second):
            base.offer(control, [("no model", None), *models], control.value)
        self._find()

    def _disagreements(self, pair: list[str]) -> tuple[pl.DataFrame, str]:
        item = ["item_id", "mode"]
        first, second = (pl.col("correct").filter(model=name).mean().over(item) for name in pair)
        rows = self.db.select(pair, where=self._where, replies_only=True).rows.drop_nulls("item_id")
        shared = rows.filter(first.is_not_null(), second.is_not_null())
        differing = shared.filter(first != second).sort(*item, "who", "attempt")
        counts = f"{differing.n_unique(item):,} of the {shared.n_unique(item):,}"
        said = f"They disagree on {counts} items that both answered."
        return differing, said if shared.height else _NOTHING_SHARED

    def _matches(self) -> pl.DataFrame:
        texts = "lower(concat_ws(' ', response, reasoning, error, item_id))"
        query = f"select {', '.join(_REPLY)} from results where contains({texts}, lower(?))"
        return self.db.sql(query, [self.search.value])

    def _wanted(self) -> tuple[pl.DataFrame, str]:
        """The rows that the controls ask for, and a sentence on what they are."""
        pair, at = [self.first.value, self.second.value], self.point.value
        self.point.disabled = all(pair) and pair[0] != pair[1]
        if self.point.disabled:
            rows, said = self._disagreements(pair)
        elif self._drawn and (at is not None or self.search.value):
            chosen = self._drawn if at is None else self._drawn.at(self._drawn.table[at])
            rows, said = chosen.rows.sort("correct", "item_id", "who", "attempt"), ""
        else:
            return pl.DataFrame(), "Choose or search the points that are drawn, or name two models."
        if self.search.value and rows.height:
            found = rows.join(
                self._matches(), _REPLY, "semi", nulls_equal=True, maintain_order="left"
            )
            return found, f"{said} The search finds {found.height:,} of {rows['n'].sum():,}."
        return rows, said

    def _find(self) -> None:
        rows, said = self._wanted()
        if rows.height:
            total, right = rows.select(pl.sum("n", "correct")).row(0)
            said += f" {total:,} replies: {right:,} right and {total - right:,} wrong."
            rows = rows.filter(stored_as="results")
            if total > rows.height:
                said += f" {total - rows.height:,} are known only from a table of counts."
        self.page.options, self.count.value, self._rows = [], base.text(said.strip()), rows
        pages = [
            f"{at * _PAGE + 1:,} to {at * _PAGE + own.height:,} ({own['correct'].sum()} right)"
            for at, own in enumerate(rows.iter_slices(_PAGE))
        ]
        base.offer(self.page, base.numbered(pages))

    def _list(self) -> None:
        self.reply.options = []
        self.view.clear()
        if self.page.value is not None:
            start = self.page.value * _PAGE
            labels = [
                f"{base.verdict(row['correct'], row['status'])}  {row['item_id'][:8]}  {row['who']}"
                for row in self._rows.slice(start, _PAGE).to_dicts()
            ]
            base.offer(self.reply, base.numbered(labels, start))

    def _show(self) -> None:
        if self.reply.value is not None:
            same = " and ".join(f"{name} is not distinct from ?" for name in _REPLY)
            key = self._rows[_REPLY].row(self.reply.value)
            for row in self.db.sql(f"from results where {same} limit 1", list(key)).to_dicts():
                self.view.show(row)
