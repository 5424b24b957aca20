"""A trace, and drawing one source in its four families."""

import numpy as np

from statebench_lite.errors import MAX_LENGTH, MAX_VALUES, MAX_VARIABLES, InputError, check_range
from statebench_lite.readable import html_table
from statebench_lite.records import FAMILIES, FAMILY_LABELS, derive_seed
from statebench_lite.suites.traces.making import generator, twister
from statebench_lite.suites.traces.making.program import Program
from statebench_lite.suites.traces.rendering.formatting import DEFAULT_FORMAT, Format, load_format
from statebench_lite.suites.traces.rendering.render import Rendering

RESETS = (1, 64)
_SHOWN_STATEMENTS = 24


class Trace(Program):
    """A program that can write itself in any format. A notebook shows it as a table of steps.

    trace = sb.traces(seed=13)["periodic"]
    trace.prompt("status-lights"), trace.final_state
    """

    def depends_on(self, register: int | str | None = None) -> np.ndarray:
        """Marks the statements behind one variable's final value, or else behind the answer."""
        return super().depends_on(
            self.render().vocabulary.register(register) if isinstance(register, str) else register
        )

    def render(
        self,
        format: str | Format = DEFAULT_FORMAT,
        filler_proportion: float = 0.0,
        filler_distraction: str | None = None,
    ) -> Rendering:
        """The trace in a format, from which come its prompt, statements and answer."""
        loaded = load_format(format)
        seed_parts = (self.seed, "preview", f"{loaded.name}--{self.family}", "surface")
        return Rendering(self, loaded, seed_parts, filler_proportion, filler_distraction)

    def prompt(
        self,
        format: str | Format = DEFAULT_FORMAT,
        filler_proportion: float = 0.0,
        filler_distraction: str | None = None,
    ) -> str:
        """The text that a model sees. `format` is a built-in name or the path of a YAML file."""
        return self.render(format, filler_proportion, filler_distraction).prompt()

    def __repr__(self) -> str:
        size = f"{self.num_variables} variables, {len(self):,} statements"
        return f"<Trace {self.family}: {size}, {self.instance_id}>"

    def _repr_html_(self) -> str:
        rendering, half = self.render(), _SHOWN_STATEMENTS // 2
        words = rendering.vocabulary

        def steps(start: int, stop: int) -> list[list[str]]:
            lines, states = rendering.statements(start, stop), self.states(start, stop)[1:]
            numbered = enumerate(zip(lines, states, strict=True), start + 1)
            return [[f"{at:,}", line, *map(words.value, state)] for at, (line, state) in numbered]

        if len(self) <= _SHOWN_STATEMENTS:
            rows, targets = steps(0, len(self)), self.program[:, 1].tolist()
        else:
            gap = ["", f"… {len(self) - 2 * half:,} more"]
            rows = [*steps(0, half), gap, *steps(len(self) - half, len(self))]
            targets = [*self.program[:half, 1], None, *self.program[-half:, 1]]
        header = ["step", "statement", *words.names[: self.num_registers]]
        table = html_table(header, rows, lambda row, at: at - 2 == targets[row], "text-align:left")
        return (
            f"<p><b>{FAMILY_LABELS[self.family]}</b> trace {self.instance_id}: {len(self):,} "
            f"statements, sensitivity coverage {self.sensitivity_coverage:.2f}, "
            f"longest dependency {self.max_dependency_length:,}</p>{table}"
        )


def check_size(num_variables: int, num_values: int, length: int, resets: tuple[int, int]) -> None:
    """Refuses a size that no trace can have, naming the number at fault."""
    for name, value, low, high in (
        ("the number of variables", num_variables, 2, MAX_VARIABLES),
        ("the number of values", num_values, 2, MAX_VALUES),
        ("the number of extra assignments (a swap takes 3)", length, 3, MAX_LENGTH),
        ("the number of resets", resets[1], 0, MAX_LENGTH),
    ):
        if not isinstance(value, int | np.integer):
            raise InputError(f"{name} must be a whole number, not {value!r}")
        check_range(name, value, low, high)
    if resets[0] != resets[1]:
        check_range(
            "the low end of a range of resets, which is drawn on a log scale,",
            resets[0],
            1,
            resets[1],
        )


def matched_traces(
    source_seed: int,
    num_variables: int,
    num_values: int,
    length: int,
    resets: tuple[int, int] = RESETS,
    *,
    ask_temporary: bool = True,
    seed: int = 0,
) -> dict[str, Trace]:
    """The four families of the source that upstream draws from `random.Random(source_seed)`."""
    check_size(num_variables, num_values, length, resets)
    rng = twister.seeded(source_seed)
    source = generator.draw_source(rng, num_variables, num_values, length, *resets)
    programs = (*generator.derive_families(source, num_variables + 1, num_values), source)
    query = np.arange(num_variables + ask_temporary)
    return {
        family: Trace(family, program, num_variables, num_values, query, seed=seed)
        for family, program in zip(FAMILIES, programs, strict=True)
    }


def traces(
    seed: int = 13,
    num_variables: int = 8,
    extra_assignments: int = 8,
    *,
    num_values: int = 100,
    resets: int | tuple[int, int] = RESETS,
) -> dict[str, Trace]:
    """One source in its four families, as upstream's `sample` command draws it.

    `resets` is a count, or a range to draw it from. At most `extra_assignments` - 3 of them fit.

        sb.traces(seed=13, num_variables=4, extra_assignments=64)["periodic"]
    """
    source_seed = derive_seed(
        seed, "preview", "semantic", num_variables, num_values, *[extra_assignments] * 2
    )
    bounds = (resets[0], resets[1]) if isinstance(resets, tuple | list) else (resets, resets)
    return matched_traces(
        source_seed, num_variables, num_values, extra_assignments, bounds, seed=seed
    )
