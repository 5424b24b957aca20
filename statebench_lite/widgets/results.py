"""The results explorer: accuracy against length, and the replies behind each point."""

from itertools import count
from pathlib import Path

import ipywidgets as w
import polars as pl

from statebench_lite import charts, report
from statebench_lite.charts.theme import spec_of
from statebench_lite.database import Database
from statebench_lite.database.choosing import find_models
from statebench_lite.database.estimates import Estimates
from statebench_lite.database.variant_keys import stated_keys
from statebench_lite.errors import InputError
from statebench_lite.records import FAMILY_LABELS, Row, short_name
from statebench_lite.stats.groups import as_list
from statebench_lite.store import quoted
from statebench_lite.store.variants import without_addresses
from statebench_lite.suites import declaration_of
from statebench_lite.widgets.base import (
    Explorer,
    LiveChart,
    choice_slider,
    narrow,
    row_of,
    tabs,
    text,
)
from statebench_lite.widgets.reply import ReplyView

_METRICS = {"Whole answer": "correct", "Per variable or row": "variable_accuracy"}
_NONE, _ALL = "(none)", ("All", "")
_FIRST_MODELS, _LISTED_REPLIES = 4, 200
_REPLIES_TAB = 1
_REPLY = ["run_id", "model", "item_id", "mode", "attempt"]
# Each argument of `estimates` that a variant's key can fill: its label, and its usual value.
_ROLES = {"axis": ("Axis", "length"), "series": ("Lines", "model"), "by": ("Panels", "family")}


def _in_order(values: pl.Series) -> list[str]:
    """Families in the report's order, numbers by size, and baselines and networks last."""
    known = list(FAMILY_LABELS)

    def rank(text: str) -> tuple[int, bool, bool, str]:
        place = known.index(text) if text in known else len(known)
        padded = text.zfill(9) if text.isdigit() else text
        return place, text.endswith("]"), text.startswith("baseline/"), padded

    return sorted(values.unique(), key=rank)


class ResultsExplorer(Explorer):
    """Draws the store's curves, and lists, searches and compares the replies behind them.

    explorer = sb.widgets.ResultsExplorer(models="SmolLM2-135M")
    explorer.selection()
    """

    def __init__(
        self, db: Database | str | Path | None = None, models: list[str] | str | None = None
    ) -> None:
        self.db = db if isinstance(db, Database) else Database(db)
        self._asked, self._listed = as_list(models), None
        self._seen: object = None  # the store's listing at the last redraw
        self.estimates, self._replies = Estimates(pl.DataFrame()), pl.DataFrame()
        self._view = ReplyView()
        self.detail, self.braid = self._view.detail, self._view.braid
        self.family = choice_slider("Family", [_ALL], _ALL[1], 255)
        slider = w.SelectionRangeSlider(options=[0], index=(0, 0), description="Length")
        self.lengths = narrow(slider, 270).add_class("statebench-fixed")
        self.suite = narrow(w.Dropdown(description="Suite"), 135)
        self.metric = narrow(w.Dropdown(options=_METRICS, description="Metric"), 165)
        self.roles = {
            role: narrow(w.Dropdown(description=label, options=[usual]), 190)
            for role, (label, usual) in _ROLES.items()
        }
        self.pickers = {"model": w.SelectMultiple(layout={"width": "190px", "height": "270px"})}
        beside = w.VBox([self.pickers["model"], *self.roles.values()], layout={"flex": "0 0 auto"})
        self.caption, self._filters, chart = w.HTML(), row_of(), LiveChart(self._clicked)
        chart.watches = True
        curves = w.VBox([chart, self.caption], layout={"flex": "1 1 0", "min_width": "0"})
        pages = {"Curves": w.HBox([beside, curves]), "Replies": self._replies_page()}
        pages |= {"Braid": self._view.braid_page, "Filters": self._filters}
        self.tabs = tabs(pages | {"Save": self._save_page()})
        controls = [self.family, self.lengths, self.suite, self.metric]
        watched = [*controls, *self.roles.values(), self.pickers["model"]]
        super().__init__([row_of(*controls), self.tabs], watched, chart)

    def _replies_page(self) -> w.Widget:
        self.point = narrow(w.Dropdown(description="Point"), 400)
        hint = "text in a reply, or an id"
        search = w.Text(description="Search", placeholder=hint, continuous_update=False)
        self.search = narrow(search, 300)
        self.first = narrow(w.Dropdown(description="Disagreements of"), 350)
        self.second = narrow(w.Dropdown(description="with"), 350)
        self.reply = w.Select(layout={"width": "250px", "height": "300px", "flex": "0 0 auto"})
        self.count = w.HTML()
        for control in (self.point, self.search, self.first, self.second):
            control.observe(lambda _: self._list_replies(), "value")
        self.reply.observe(lambda _: self._show_reply(), "value")
        self.detail.layout = {
            "flex": "1 1 0",
            "min_width": "0",
            "height": "300px",
            "overflow": "auto",
        }
        controls = row_of(self.point, self.search), row_of(self.first, self.second)
        return w.VBox([*controls, self.count, w.HBox([self.reply, self.detail])])

    def _save_page(self) -> w.Widget:
        self.path = w.Text("results.svg", description="File")
        button, outcome = w.Button(description="Save"), w.HTML()

        def save(_: object) -> None:
            try:
                outcome.value = text(f"Saved {self.save(self.path.value).absolute()}")
            except (InputError, OSError) as error:
                outcome.value = text(error)

        button.on_click(save)
        hint = "Save the chart as .svg, .png or .pdf, or its numbers as .csv or .tex. "
        hint += "In a cell, .selection() gives the rows."
        return w.VBox([w.HTML(text(hint)), row_of(self.path, button), outcome])

    @property
    def table(self) -> pl.DataFrame:
        """The points that are drawn."""
        return self.estimates.table

    def selection(self) -> pl.DataFrame:
        """The rows of `results` and `counts` behind the points that are drawn."""
        return self.db.whole_rows(self.estimates) if self.estimates else self.db.graded("false")

    def save(self, path: str | Path, style: str | None = None) -> Path:
        """Writes the chart with its caption, or its numbers, as `report.figure(...).save` does."""
        spec = spec_of(charts.curves(self.estimates, y_title=self._y_title()))
        title = f"Accuracy against {self.roles['axis'].value}"
        figure = report.Figure("results", title, self.estimates.caption, self.table, spec)
        return figure.save(path, style)

    def _asked_models(self) -> list[str]:
        return [model for found in find_models(self.db, self._asked).values() for model in found]

    def _y_title(self) -> str:
        return f"Accuracy: {self.metric.label.lower()}"

    def _list_suites(self) -> None:
        asked = self._asked_models() or self.db.own_models()
        among = f"model in ({', '.join(map(quoted, ['', *asked]))})"
        present = self.db.sql(
            f"select suite, max({among}), count(*) "
            "from (select suite, model from results union all select suite, model from counts) "
            "group by all order by 2 desc, 3 desc, 1"
        )
        chosen, self.suite.options = self.suite.value, present["suite"].to_list()
        self.suite.value = (
            chosen if chosen in self.suite.options else next(iter(self.suite.options), None)
        )

    def _list_options(self) -> None:
        """Fills the controls. After a load, what was picked stays picked, and the new joins it."""
        declared, is_update = declaration_of(self.suite.value), self._listed == self.suite.value
        conditions = declared.conditions if declared else ()
        names = ["model", "family", "format", "mode", "variant", *(conditions)]
        columns = ", ".join(f"coalesce({name}::varchar, '{_NONE}') as {name}" for name in names)
        present = self.db.graded(
            f"suite = {quoted(self.suite.value)}", f"distinct {columns}, length, origin, trained_on"
        )
        self.pickers = {name: self.pickers.get(name) or self._picker(name) for name in names}
        self._filters.children = [
            picker for name, picker in self.pickers.items() if name != "model"
        ]
        for name, picker in self.pickers.items():
            values, old = _in_order(present[name]), [value for _, value in picker.options]
            picked = (
                [x for x in values if x in picker.value or x not in old]
                if is_update
                else self._first_picks(name, values, present)
            )
            is_unique = len(set(map(short_name, values))) == len(values)
            label = short_name if name == "model" and is_unique else without_addresses
            picker.options = [(FAMILY_LABELS.get(x, label(x)), x) for x in values]
            picker.value = picked
        keys = stated_keys(
            pl.DataFrame({"variant": [*map(without_addresses, present["variant"].unique())]})
        )
        for role, control in self.roles.items():
            chosen, control.options = control.value, [_ROLES[role][1], *keys]
            control.value = chosen if chosen in keys else control.options[0]
        family, lengths = self.family.value, sorted(present["length"].drop_nulls().unique()) or [0]
        self.family.options = [_ALL, *self.pickers["family"].options]
        self.family.value = family if family in present["family"] else _ALL[1]
        if tuple(lengths) != self.lengths.options:
            self.lengths.options = lengths
            self.lengths.value = (lengths[0], lengths[-1])
        self._listed = self.suite.value

    def _picker(self, name: str) -> w.Widget:
        label = name.replace("_", " ").capitalize()
        style = {"description_width": "120px"}
        picker = w.SelectMultiple(description=label, rows=6, layout={"width": "390px"}, style=style)
        picker.observe(lambda _: self.refresh(), "value")
        return picker

    def _first_picks(self, name: str, values: list[str], present: pl.DataFrame) -> list[str]:
        if name != "model":  # filler is often tried at one length only, where it would bend a curve
            return [x for x in values if x in ("0.0", _NONE)] if "0.0" in values else values
        asked = [model for model in self._asked_models() if model in values]
        origin, trained = pl.col("origin"), pl.col("trained_on").is_not_null()
        by_rank = present.sort(origin != "imported", trained, origin == "baseline", "model")
        ranked = by_rank["model"].unique(maintain_order=True)
        loaded = present.filter(origin="imported")["model"].unique().to_list()
        return asked or loaded or ranked.head(_FIRST_MODELS).to_list()

    def _where(self, every_model: bool = False, every_length: bool = False) -> str:
        picked = {name: picker.value for name, picker in self.pickers.items()}
        picked["suite"] = [self.suite.value or ""]
        if self.family.value:
            picked["family"] = [self.family.value]
        conditions = [
            f"coalesce({name}::varchar, '{_NONE}') in ({', '.join(map(quoted, values)) or 'null'})"
            for name, values in picked.items()
            if name != "model" or not every_model
        ]
        if not every_length:
            in_range = "coalesce(length between {} and {}, true)".format(*self.lengths.value)
            conditions.append(in_range)
        return " and ".join(conditions)

    def _estimated(self) -> Estimates:
        """On an axis of lengths the slider only hides points, so that it never changes one."""
        roles = {role: control.value for role, control in self.roles.items()}
        by_length = roles["axis"] == "length"
        where = self._where(every_length=by_length)
        found = self.db.estimates(where=where, value=self.metric.value, formats="pooled", **roles)
        if found and by_length:
            return found.at(found.table.filter(pl.col("x").is_between(*self.lengths.value)))
        return found

    def draw(self) -> None:
        """Follows the controls, and the store if more has been loaded."""
        self.db.refresh()
        is_new, self._seen = self._seen is not self.db.listing, self.db.listing
        if is_new:
            self._list_suites()
        if self.suite.value is None:
            self.chart.say("The store has no results yet. Add some with `run` or `load`.")
            return
        if is_new or self.suite.value != self._listed:
            self._list_options()
        self.estimates = found = self._estimated()
        if found:
            chart = charts.curves(found, y_title=self._y_title(), width=520)
            self.chart.draw({key: value for key, value in spec_of(chart).items() if key != "title"})
        else:
            lack = "" if self.metric.value == "correct" else " This metric needs written answers."
            self.chart.say(f"No results match this selection.{lack}")
        typos = self.db.select(self._asked, where="false").mistyped.values() if self._asked else ()
        about = f"Click a point to read its replies. {found.caption}" if found else ""
        self.caption.value = text(" ".join([*typos, about]), "small")
        names = [
            found.name_of(row) + (f", length {row['x']:,.0f}" if found.axis == "length" else "")
            for row in found.table.to_dicts()
        ]
        self.point.options = [("all that are drawn", None), *zip(names, count(), strict=False)]
        self.point.value = None
        for control in (self.first, self.second):
            chosen = control.value
            control.options = [("no model", None), *self.pickers["model"].options]
            control.value = chosen if chosen in [value for _, value in control.options] else None
        self._list_replies()

    def _clicked(self, datum: Row) -> None:
        if not datum:  # the chart asks every few seconds whether something has been loaded
            self.db.refresh()
            if self._seen is not self.db.listing:
                self.refresh()
            return
        keys = [*self.estimates.keys, "x"]
        for at, point in enumerate(charts.labelled(self.table).select(keys).rows()):
            if point == tuple(map(datum.get, keys)):
                self.point.value, self.tabs.selected_index = at, _REPLIES_TAB

    def _wanted_replies(self) -> pl.DataFrame:
        """The chosen point's rows, or those on which two models differ, that the search finds."""
        pair = [self.first.value, self.second.value]
        if all(pair) and pair[0] != pair[1]:
            rows = self.db.select(pair, where=self._where(every_model=True), replies_only=True).rows
            first, second = (
                pl.col("correct").filter(model=name).mean().over("item_id", "mode") for name in pair
            )
            rows = rows.filter(first != second).sort("item_id", "mode", "who", "attempt")
        else:
            at = self.point.value
            rows = (self.estimates if at is None else self.estimates.at(self.table[at])).rows
            rows = rows.sort("correct", "item_id", "who", "attempt")
        if self.search.value:
            query = f"""select {", ".join(_REPLY)} from results
                where contains(lower(concat_ws(' ', response, reasoning, error, item_id)),
                    lower(?))"""
            matches = self.db.sql(query, [self.search.value])
            rows = rows.join(matches, _REPLY, "semi", nulls_equal=True, maintain_order="left")
        return rows

    def _list_replies(self) -> None:
        self.reply.options = []
        self.count.value = text("Choose a point, search, or name two models.")
        self._view.clear()
        has_pair = self.first.value and self.second.value
        if self.point.value is None and not self.search.value and not has_pair:
            return
        rows = self._wanted_replies()
        replies, counts = (rows.filter(stored_as=kind) for kind in ("results", "counts"))
        said = f"{rows['n'].sum():,} replies"
        if counts.height:
            said += f", of which {counts['n'].sum():,} are known only from a table of counts"
        elif replies.height > _LISTED_REPLIES:
            said += f", of which the first {_LISTED_REPLIES} are listed"
        self.count.value, self._replies = text(f"{said}."), replies.head(_LISTED_REPLIES)
        labels = [
            f"{'right' if right else 'wrong' if status == 'ok' else status}  {item_id[:8]}  {who}"
            for right, status, item_id, who in self._replies[
                "correct", "status", "item_id", "who"
            ].rows()
        ]
        self.reply.options = list(zip(labels, count(), strict=False))
        self.reply.value = 0 if labels else None

    def _show_reply(self) -> None:
        if self.reply.value is not None:
            same = " and ".join(f"{name} is not distinct from ?" for name in _REPLY)
            key = self._replies[_REPLY].row(self.reply.value)
            for row in self.db.sql(f"from results where {same} limit 1", list(key)).to_dicts():
                self._view.show(row)
