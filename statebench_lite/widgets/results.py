"""The results explorer: accuracy against length, and the replies behind each point."""

from pathlib import Path
from typing import Any

import ipywidgets as w
import polars as pl

from statebench_lite import charts, report
from statebench_lite.charts.theme import spec_of
from statebench_lite.database import Database
from statebench_lite.database.choosing import find_models
from statebench_lite.database.estimates import Estimates
from statebench_lite.database.variant_keys import stated_keys
from statebench_lite.errors import InputError
from statebench_lite.readable import MARKED, listing, natural
from statebench_lite.records import FAMILY_LABELS, LEFT_OUT, Row, short_name
from statebench_lite.store import among
from statebench_lite.store.variants import without_addresses
from statebench_lite.suites import declaration_of
from statebench_lite.widgets import base
from statebench_lite.widgets.replies import ReplyList

_METRICS = [("Whole answer", "correct"), ("Per variable or row", "variable_accuracy")]
_NONE, _ALL = "(none)", ("All", "")
_FIRST_MODELS, _REPLIES_TAB = 4, 1
_EVERYTHING = "(from results union all by name from counts)"
# Each argument of `estimates` that a variant's key can fill: its label, and its usual value.
_ROLES = {"axis": ("Axis", "length"), "series": ("Lines", "model"), "by": ("Panels", "family")}


def _in_order(values: pl.Series) -> list[str]:
    """Families in the report's order, numbers by size, and baselines and networks last."""
    known = list(FAMILY_LABELS)

    def rank(text: str) -> tuple:
        place = known.index(text) if text in known else len(known)
        return place, text.endswith("]"), text.startswith("baseline/"), natural(text)

    return sorted(values.cast(pl.String).unique(), key=rank)


def _label(value: str) -> str:
    return FAMILY_LABELS.get(value, without_addresses(value))


def _replies_of(rows: pl.DataFrame) -> str:
    return f"{rows['n'].sum():,} replies of {listing(map(short_name, _in_order(rows['model'])), 4)}"


class ResultsExplorer(base.Explorer):
    """Draws the store's curves, and lists, searches and compares the replies behind them.

    explorer = sb.widgets.ResultsExplorer(models="SmolLM2-135M")
    explorer.selection()
    """

    def __init__(
        self, db: Database | str | Path | None = None, models: list[str] | str | None = None
    ) -> None:
        self.db = db if isinstance(db, Database) else Database(db)
        self._asked, self._listed_suite = models, None
        self._seen: object = None  # the store's listing at the last redraw
        self.estimates, self.replies = Estimates(pl.DataFrame()), ReplyList(self.db)
        self.family = base.choice_slider("Family", [_ALL], _ALL[1], 255)
        slider = w.SelectionRangeSlider(options=[0], index=(0, 0))
        self.lengths = base.labelled(slider, "Length", 270).add_class("statebench-fixed")
        self.suite, self.metric = base.menu("Suite", 135), base.menu("Metric", 165, _METRICS)
        self.roles = {role: base.menu(label, 190) for role, (label, _) in _ROLES.items()}
        self.pickers = {"model": w.SelectMultiple(layout={"width": "190px", "height": "270px"})}
        beside = w.VBox([self.pickers["model"], *self.roles.values()], layout={"flex": "0 0 auto"})
        self.unseen, self.caption, self._filters = w.HTML(), w.HTML(), base.row_of()
        chart = base.LiveChart(self._clicked)
        chart.watches = True
        curves = base.filling(self.unseen, chart, self.caption).add_class("statebench-shared")
        pages = {"Curves": w.HBox([beside, curves]), "Replies": self.replies}
        pages |= {"Braid": self.replies.view.braid_page, "Filters": self._filters}
        self.tabs = base.tabs(pages | {"Save": self._save_page()})
        controls = [self.family, self.lengths, self.suite, self.metric]
        watched = [*controls, *self.roles.values(), self.pickers["model"]]
        super().__init__([base.row_of(*controls), self.tabs], watched, chart)

    def _save_page(self) -> w.Widget:
        self.path = w.Text("results.svg", description="File")
        self.button, self.outcome, written = w.Button(description="Save"), w.HTML(), set()

        def save(_: object) -> None:
            try:
                path = Path(self.path.value).expanduser().absolute()
                if path.exists() and path not in written:
                    raise InputError(f"{path} exists. Choose another name, or delete it first")
                written.add(self.save(path))
                self.outcome.value = base.text(f"Saved {path}")
            except (InputError, OSError) as error:
                self.outcome.value = base.text(f"Not saved: {error}.")

        self.button.on_click(save)
        hint = "Save the chart as .svg, .png or .pdf, or its numbers as .csv or .tex. "
        hint += "In a cell, .selection() gives the rows."
        return w.VBox([w.HTML(base.text(hint)), base.row_of(self.path, self.button), self.outcome])

    @property
    def table(self) -> pl.DataFrame:
        """The points that are drawn."""
        return self.estimates.table

    def selection(self) -> pl.DataFrame:
        """The rows of `results` and `counts` behind the points that are drawn."""
        return self.db.whole_rows(self.estimates) if self.estimates else pl.DataFrame()

    def save(self, path: str | Path, style: str | None = None) -> Path:
        """Writes the chart with its caption, or its numbers, as `report.figure(...).save` does."""
        if not self.estimates:
            raise InputError("nothing is drawn, and the tab Curves says why")
        title = f"Accuracy against {self.roles['axis'].value}"
        figure = report.Figure("results", title, self.estimates.caption, self.table, self._spec())
        return figure.save(path, style)

    def _spec(self, **size: Any) -> Row:
        title = f"Accuracy: {self.metric.label.lower()}"
        return spec_of(charts.curves(self.estimates, y_title=title, **size))

    def _list_suites(self) -> None:
        """Those come first that have the models to start with."""
        asked = [model for found in find_models(self.db, self._asked).values() for model in found]
        self._first_models = asked or self.db.own_models()
        present = self.db.sql(
            f"select suite, max(list_contains(?::varchar[], model)), count(*) from {_EVERYTHING} "
            "group by all order by 2 desc, 3 desc, 1",
            [self._first_models],
        )
        base.offer(self.suite, [(name, name) for name in present["suite"]], self.suite.value)

    def _list_options(self) -> None:
        """Fills the controls. After a load, what was picked stays picked, and the new joins it."""
        declared = declaration_of(self.suite.value)
        names = ["model", "family", "format", "mode", "variant"]
        names += declared.conditions if declared else ()
        columns = ", ".join(f"coalesce({name}::varchar, '{_NONE}') as {name}" for name in names)
        self._stock = stock = self.db.sql(
            f"""select {columns}, length, sum(coalesce(n, 1))::bigint as n,
                coalesce(list_contains(?, status), false) as failed
            from {_EVERYTHING} where suite = ? group by all""",
            [list(LEFT_OUT), self.suite.value],
        )
        self.pickers = {name: self.pickers.get(name) or self._picker(name) for name in names}
        self._filters.children = [self.pickers[name] for name in names if name != "model"]
        for name, picker in self.pickers.items():
            values, old = _in_order(stock[name]), [value for _, value in picker.options]
            picked = [x for x in values if x in picker.value or x not in old]
            is_unique = len(set(map(short_name, values))) == len(values)
            label = short_name if name == "model" and is_unique else _label
            picker.options = [(label(x), x) for x in values]
            is_update = self._listed_suite == self.suite.value
            picker.value = picked if is_update else self._first_picks(name, values)
        keys = stated_keys(pl.DataFrame({"variant": [*map(_label, stock["variant"].unique())]}))
        for role, control in self.roles.items():
            base.offer(control, [(x, x) for x in (_ROLES[role][1], *keys)], control.value)
        # In two messages, since a browser's slider cuts a new value to its old range.
        family, self.family.options = self.family.value, [_ALL, *self.pickers["family"].options]
        self.family.value = family if family in stock["family"] else _ALL[1]
        lengths = sorted(stock["length"].drop_nulls().unique()) or [0]
        if tuple(lengths) != self.lengths.options:
            self.lengths.options = lengths
            self.lengths.value = (lengths[0], lengths[-1])
        self._listed_suite = self.suite.value

    def _picker(self, name: str) -> w.Widget:
        label = name.replace("_", " ").capitalize()
        style = {"description_width": "120px"}
        picker = w.SelectMultiple(description=label, rows=6, layout={"width": "390px"}, style=style)
        picker.observe(lambda _: self.refresh(), "value")
        return picker

    def _first_picks(self, name: str, values: list[str]) -> list[str]:
        if name == "model":
            return [x for x in values if x in self._first_models] or values[:_FIRST_MODELS]
        # Filler is often tried at one length only, where it would bend a curve.
        return [x for x in values if x in ("0.0", _NONE)] if "0.0" in values else values

    def _where(self, *but: str) -> str:
        """What the controls select, as SQL, less the controls of these columns."""
        picked = {name: picker.value for name, picker in self.pickers.items()}
        if self.family.value:
            picked["family"] = {self.family.value}.intersection(picked["family"])
        picked["suite"], (shortest, longest) = [self.suite.value], self.lengths.value
        conditions = {x: among(f"coalesce({x}::varchar, '{_NONE}')", picked[x]) for x in picked}
        conditions["length"] = f"coalesce(length between {shortest} and {longest}, true)"
        return " and ".join(own for name, own in conditions.items() if name not in but)

    def _in_range(self) -> pl.Expr:
        return pl.col("length").is_between(*self.lengths.value).fill_null(True)

    def _estimated(self) -> Estimates:
        """On an axis of lengths the slider only hides points, so that it never changes one."""
        axis, series, panel = (control.value for control in self.roles.values())
        where = self._where("length") if axis == "length" else self._where()
        by = list(dict.fromkeys([panel, "family"]))
        found = self.db.estimates(
            where=where, value=self.metric.value, axis=axis, series=series, by=by
        )
        if not found:
            return found
        wanted, point = found.rows.filter(self._in_range()), [*found.keys, "bin"]
        return found.at(
            found.table.join(wanted, point, "semi", nulls_equal=True, maintain_order="left")
        )

    def _not_drawn(self) -> list[str]:
        """What the picked models have and the chart does not show, and the way to see it."""
        rest = self._stock.filter(pl.col("model").is_in(self.pickers["model"].value))
        said = [] if rest.height else ["Pick a model on the left."]
        in_family = (pl.col("family") == self.family.value) | (not self.family.value)
        # A slider is in plain sight, so it is named only where it hides a whole model.
        for name, keeps in ("family", in_family), ("length", self._in_range()):
            hidden, rest = rest.join(rest.filter(keeps), "model", "anti"), rest.filter(keeps)
            if hidden.height:
                places = listing(map(_label, _in_order(hidden[name])), 4)
                said.append(f"Move {name.title()} to {places} for {_replies_of(hidden)}.")
        for name, picker in self.pickers.items():
            keeps = pl.col(name).is_in(picker.value)
            hidden, rest = rest.filter(~keeps), rest.filter(keeps)
            if hidden.height:
                what = f"{picker.description} {listing(map(_label, _in_order(hidden[name])), 4)}"
                said.append(f"Under Filters, pick {what} for {_replies_of(hidden)}.")
        if (failed := rest.filter("failed")).height:
            said.append(f"{_replies_of(failed)} failed or were too long: see db.summary().")
        counts = [rest.filter(failed=False).select("model", "n")]
        if self.estimates:
            counts.append(
                self.estimates.rows.filter(self._in_range()).select("model", -pl.col("n"))
            )
        if (lacking := pl.concat(counts).group_by("model").sum().filter(pl.col("n") > 0)).height:
            way = "choose others, or see db.summary()"
            said.append(f"{_replies_of(lacking)} have no value for this Metric or Axis: {way}.")
        return said

    def draw(self) -> None:
        """Follows the controls, and the store if more has been loaded."""
        self.db.refresh()
        self.estimates, self.outcome.value = Estimates(pl.DataFrame()), ""
        is_new, self._seen = self._seen is not self.db.listing, self.db.listing
        if is_new:
            self._list_suites()
        if self.suite.value is None:
            self.chart.say("The store has no results yet. Add some with `run` or `load`.")
            return
        if is_new or self.suite.value != self._listed_suite:
            self._list_options()
        self.estimates = found = self._estimated()
        typos = self.db.select(self._asked, where="false").mistyped.values() if self._asked else ()
        self.unseen.value = base.text(" ".join([*typos, *self._not_drawn()]), "small", MARKED)
        caption = found.caption
        notes = [note for note in found.notes if note.lower()[:-1] not in caption.lower()]
        about = " ".join(["Click a point to read its replies.", caption, *notes])
        self.caption.value = base.text(about if found else "", "small")
        if found:
            self.chart.draw({key: x for key, x in self._spec(width=520).items() if key != "title"})
        else:
            self.chart.say("Nothing is drawn, for the reason above.")
        self.replies.offer(found, self.pickers["model"].options, self._where("model"))

    def _clicked(self, datum: Row) -> None:
        if not datum:  # the chart asks every few seconds whether something has been loaded
            self.db.refresh()
            if self._seen is not self.db.listing:
                self.refresh()
            return
        keys = [*self.estimates.keys, "x"]
        for at, point in enumerate(charts.labelled(self.table).select(keys).rows()):
            if point == tuple(map(datum.get, keys)):
                self.replies.second.value = None
                self.replies.point.value, self.tabs.selected_index = at, _REPLIES_TAB
