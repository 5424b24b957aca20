"""The automaton explorer and the leaderboard."""

import json

import altair as alt
import ipywidgets as w
import numpy as np
import polars as pl

from statebench_lite import charts
from statebench_lite.charts.neighbours import METRICS, SORTS
from statebench_lite.charts.theme import spec_of
from statebench_lite.database import Database
from statebench_lite.errors import InputError
from statebench_lite.records import Item, Reply
from statebench_lite.suites import generate
from statebench_lite.suites.automata.rules import Rule
from statebench_lite.suites.automata.suite import MANIFEST, SUITE, mistakes, start_of
from statebench_lite.suites.grading import grade
from statebench_lite.widgets import base

_MOST_CELLS, _RING_HISTORY = 4_096, 36


class AutomatonExplorer(base.Explorer):
    """Steps through a board, and crosses the cells where `reply` differs from the step shown.

    `item` may be an item, or the id of a frozen or stored one. The default seed is not the frozen
    one, so that a saved notebook holds none of the frozen set's answers.
    """

    def __init__(self, item: Item | str | None = None, reply: str = "", *, seed: int = 7) -> None:
        self._item, self.seed = None if isinstance(item, str) else item, seed
        self.task = base.menu("Task", 150, MANIFEST["tasks"])
        self.index = base.labelled(w.IntSlider(max=MANIFEST["items_a_task"] - 1), "Board", 220)
        fresh = [] if seed == MANIFEST["seed"] else [(f"fresh (seed {seed})", seed)]
        self.boards = base.menu("Set", 160, [*fresh, ("frozen", MANIFEST["seed"])])
        key = item if isinstance(item, str) else ""
        self.item_id = base.labelled(w.Text(key, continuous_update=False), "Or an id", 270)
        self.reply = w.Textarea(reply, description="Reply", placeholder="Paste a model's reply")
        self.reply.rows, self.reply.layout.width = 3, "620px"
        self.step, stepping = base.stepper("Step")
        self.about, self.prompt, self.verdict = w.HTML(), w.HTML(), w.HTML()
        chart = base.LiveChart()
        self._spec = spec_of(charts.board(alt.NamedData("cells")))
        controls = [] if self._item else [self.task, self.index, self.boards, self.item_id]
        board = w.VBox([self.about, w.HBox([chart, self.verdict]), self.reply])
        pages = base.tabs({"Board": board.add_class("statebench-shared"), "Prompt": self.prompt})
        rows = [base.row_of(*controls), stepping, pages]
        super().__init__(rows, [*controls, self.step, self.reply], chart)

    def _board(self, seed: int) -> Item:
        return generate.items(
            "automata", seed=seed, family=self.task.value, samples=self.index.value + 1
        )[-1]

    def _chosen(self) -> Item:
        key = self.item_id.value.strip()
        self.task.disabled = self.index.disabled = self.boards.disabled = bool(key)
        item = self._item or (key and (SUITE.find(key, None) or Database().item(key)))
        item = item or self._board(self.boards.value)
        if item.suite != "automata" or not item.recipe:
            raise InputError(f"the item {item.item_id} is not an automaton")
        return SUITE.build(json.loads(item.recipe), True)

    def draw(self) -> None:
        """Shows the board at the chosen step, and the verdict on the reply."""
        item = self._chosen()
        is_frozen = item.measures["item_set"] == "frozen"
        kind = "a board" if is_frozen else "not a board"
        self.about.value = base.text(f"Item {item.item_id}: {kind} of the frozen set.")
        self.prompt.value = base.block("The prompt", item.prompt, 26)
        recipe = json.loads(item.recipe or "{}")
        rule, start = Rule.named(recipe["rule"]), start_of(recipe)
        if start.size > _MOST_CELLS:
            raise InputError(
                f"this board has {start.size:,} cells, and the explorer draws up to {_MOST_CELLS:,}"
            )
        at_end = self.step.value == self.step.max
        self.step.max = item.length
        self.step.value = self.step.max if at_end else self.step.value
        boards = list(rule.evolution(start, self.step.value))
        # A ring's past stands above it.
        shown = np.vstack(boards[-_RING_HISTORY:]) if rule.on_ring else boards[-1]
        first_row = len(boards) - len(shown) if rule.on_ring else 1
        reply = Reply(response=self.reply.value)
        graded = grade(item, reply)
        stated = dict(enumerate(graded.prediction or [], len(shown) - len(start)))
        cells = [
            {
                "row": first_row + row,
                "column": column + 1,
                "live": int(live),
                "wrong": row in stated and (stated[row] or "")[column : column + 1] != str(live),
            }
            for (row, column), live in np.ndenumerate(shown)
        ]
        self.chart.draw(self._spec, cells=cells)
        rows = f"{graded.parts_correct} of {graded.parts_total} final rows are right"
        lines = [f"{base.verdict(graded.correct, graded.status)}: {rows}"]
        if graded.prediction and not graded.correct:
            found = [f"{kind}: {details}" for kind, details in mistakes(item, graded.prediction)]
            lines += found[:12] or ["unexplained"]
            is_holdout = not (is_frozen or self._item)
            if is_holdout and grade(self._board(MANIFEST["seed"]), reply).correct:
                lines = [
                    "This is right for the frozen board of this number. Choose the frozen set."
                ]
        heading = "Verdict (crosses mark where the reply differs from the step shown)"
        self.verdict.value = base.block(heading, "\n".join(lines)) if self.reply.value else ""


class Leaderboard(base.Explorer):
    """Sorts and flips a table from `stats.leaderboard`."""

    def __init__(self, table: pl.DataFrame) -> None:
        self._table, chart = table, base.LiveChart()
        self.metric = w.ToggleButtons(options=[(label, key) for key, label in METRICS.items()])
        orders = [(name.replace("_", " "), name) for name in SORTS]
        self.sort = w.Dropdown(options=orders, description="Sort by")
        self.reverse = w.Checkbox(description="Reverse", indent=False, layout={"width": "100px"})
        controls = [self.metric, self.sort, self.reverse]
        super().__init__([base.row_of(*controls), chart], controls, chart)

    def draw(self) -> None:
        """Draws the table in the chosen order."""
        order = self.metric.value, self.sort.value, self.reverse.value
        self.chart.draw(spec_of(charts.leaderboard(self._table, *order)))
