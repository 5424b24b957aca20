"""The story explorer: the true world beside what each person believes."""

import altair as alt
import ipywidgets as w

from statebench_lite import charts
from statebench_lite.charts.theme import spec_of
from statebench_lite.errors import MAX_SAMPLES, check_range
from statebench_lite.readable import html_table
from statebench_lite.records import Row
from statebench_lite.suites.stories import prose
from statebench_lite.suites.stories.plot import SHORTEST
from statebench_lite.suites.stories.suite import LADDER, MAX_EVENTS, story_with_end
from statebench_lite.suites.stories.world import history
from statebench_lite.widgets import base

_RECENT = 3


class StoryExplorer(base.Explorer):
    """Steps through a story, with what is true beside what each person believes."""

    def __init__(
        self, *, length: int = 24, index: int = 1, seed: int = 13, reveal_on_entry: bool = False
    ) -> None:
        check_range("the number of events", length, SHORTEST, MAX_EVENTS)
        check_range("the story's index", index, 0, MAX_SAMPLES)
        self.seed = seed
        self.length = base.NumberBox("Events", LADDER, length)
        self.index = base.NumberBox("Story", range(40), index)
        reveal = w.Checkbox(reveal_on_entry, indent=False)
        self.reveal = base.labelled(reveal, "Entering reveals containers", 230)
        self.step, stepping = base.stepper("Event", length)
        self.story, self.world, chart = w.HTML(), w.HTML(), base.LiveChart()
        controls = [self.length, self.index, self.reveal]
        beliefs = w.VBox([self.story, chart]).add_class("statebench-shared")
        pages = base.tabs({"Beliefs": beliefs, "The whole world": self.world})
        rows = [base.row_of(self.length.row, self.index.row, self.reveal), stepping, pages]
        super().__init__(rows, [*controls, self.step], chart)

    def draw(self) -> None:
        """Shows the world after the chosen event, and how beliefs came to be."""
        check_range("the story's index", self.index.value, 0, MAX_SAMPLES)
        check_range("the number of events", self.length.value, SHORTEST, MAX_EVENTS)
        story, _, _ = story_with_end(
            self.seed, self.length.value, self.index.value, self.reveal.value
        )
        self.step.max = len(story.events)
        step = self.step.value
        worlds, people = history(story.start, story.events[:step]), list(story.start.whereabouts)
        world, lines = worlds[-1], prose.sentences(story.start, story.events[:step])
        recent = [f"{number}. {line}" for number, line in enumerate(lines, 1)][-_RECENT:]
        questions = story.questions.values()
        asked = [f"{prose.asked(question)}  {question.answer(world)}" for question in questions]
        self.story.value = base.block(
            "The latest events", "\n".join(recent) or prose.setting(world)
        )

        rows = [
            [topic, value, *(world.belief(topic, person) for person in people)]
            for topic, value in world.facts.items()
        ]
        held = [
            [goods, "", *(world.stocks[person, goods] for person in people)]
            for goods in dict.fromkeys(kind for _, kind in world.stocks)
        ]
        header = [
            "",
            "In truth",
            *(f"{person} ({world.whereabouts[person] or 'between rooms'})" for person in people),
        ]
        self.world.value = html_table(
            header, rows + held, lambda r, c: r < len(rows) and c > 1 and rows[r][c] != rows[r][1]
        )
        self.world.value += base.block("If the story ended here", "\n".join(asked))

        thing = story.questions["location"].topic
        beliefs: list[Row] = []
        for event, then in enumerate(worlds):
            truth = then.facts[thing]
            views = {f"The {thing}": truth} | {name: then.belief(thing, name) for name in people}
            beliefs += [
                {"event": event, "row": row, "who": who, "value": value, "false": value != truth}
                for row, (who, value) in enumerate(views.items())
            ]
        true_places = {then.facts[thing] for then in history(story.start, story.events)}
        places = sorted(true_places | {x["value"] for x in beliefs if not x["event"]})
        self.chart.draw(spec_of(charts.timeline(alt.NamedData("beliefs"), places)), beliefs=beliefs)
