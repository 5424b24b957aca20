"""A trace: one program, with its answer, ids and measures computed on first use."""

import hashlib
import html
import struct
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from statebench_lite.errors import MAX_LENGTH, MAX_VALUES, MAX_VARIABLES, InputError, check_range
from statebench_lite.records import FAMILIES, FAMILY_LABELS, Row, derive_seed
from statebench_lite.suites.traces import generator, measures, twister
from statebench_lite.suites.traces.formatting import DEFAULT_FORMAT, Format, Vocabulary, load_format
from statebench_lite.suites.traces.render import Rendering

RESETS = (1, 64)
OPERATIONS = (("constant", "value"), ("variable", "source"), ("increment", "delta"))  # upstream's names, by kind
_SHOWN_STATEMENTS = 24


@dataclass(eq=False, repr=False)
class Trace:
    """Registers 0 to `num_variables` - 1 are the variables. TMP, where there is one, comes next."""

    family: str
    program: np.ndarray
    num_variables: int
    num_values: int
    query: np.ndarray  # the registers that the question asks for
    has_temporary: bool = True
    seed: int = 0  # decides filler, drawn names and the order of the choices
    vocabulary: Vocabulary | None = None  # a pasted program keeps its own names and values

    @classmethod
    def checked(
        cls, family: str, program: Any, num_variables: int, num_values: int, query: Any, has_temporary: bool
    ) -> "Trace":
        """A trace from outside. The compiled loops trust their input, so this is where it is checked."""
        check_range("the number of variables", num_variables, 1, MAX_VARIABLES)
        check_range("the number of values", num_values, 1, MAX_VALUES)
        registers, query = num_variables + has_temporary, np.array(query, np.int64)
        program = np.array(program, np.int64).reshape(-1, 3)
        kinds, targets, arguments = program.T
        limits = np.where(kinds == generator.COPY, registers, num_values)
        wrong = (
            (program < 0).any(axis=1) | (kinds > generator.INCREMENT) | (targets >= registers) | (arguments >= limits)
        )
        if wrong.any():
            raise InputError(f"statement {wrong.argmax() + 1} names a register or value that does not exist")
        first_write = np.full(registers, len(program))
        np.minimum.at(first_write, targets, np.arange(len(program)))
        read = np.where(kinds == generator.COPY, arguments, targets)
        early = (kinds != generator.CONSTANT) & (first_write[read] >= np.arange(len(program)))
        if early.any():
            raise InputError(f"statement {early.argmax() + 1} reads a variable that has no value yet")
        if (first_write == len(program)).any():
            raise InputError(f"register {first_write.argmax()} is never given a value")
        if not len(query) or query.min() < 0 or query.max() >= registers:
            raise InputError("the query names a register that does not exist")
        return cls(family, program.astype(np.int32), num_variables, num_values, query, has_temporary)

    def __len__(self) -> int:
        return len(self.program)

    @property
    def num_registers(self) -> int:
        return self.num_variables + self.has_temporary

    @property
    def num_assignments(self) -> int:
        return len(self.program)

    @property
    def extra_assignments(self) -> int:
        return len(self.program) - self.num_registers

    @cached_property
    def _outcome(self) -> tuple[list[int], list[int]]:
        state, depth = measures.run(self.program, self.num_registers, self.num_values)
        return state.tolist(), depth.tolist()[: self.num_variables]

    @property
    def final_state(self) -> list[int]:
        return list(self._outcome[0])

    @property
    def final_dependency_lengths(self) -> list[int]:
        return list(self._outcome[1])

    @property
    def max_dependency_length(self) -> int:
        return max(self._outcome[1])

    @cached_property
    def instance_id(self) -> str:
        state, query = self._outcome[0], self.query.tolist()
        temporary = self.num_variables if self.has_temporary else -1
        header = (self.num_variables, self.num_values, temporary, len(query), *query, len(state), *state, len(self))
        hashed = hashlib.sha256(self.family.encode() + struct.pack(f"<{len(header)}i", *header))
        hashed.update(self.program.data)
        return hashed.hexdigest()[:20]

    @cached_property
    def sensitivity(self) -> Row:
        """Upstream's five sensitivity columns."""
        n = self.num_variables
        points, outputs, live, affected = measures.liveness(self.program, n, self.num_registers, self.query)
        return {
            "sensitivity_state_count": points,
            "sensitivity_output_count": outputs,
            "sensitivity_density": affected / (points * n * outputs) if outputs else 0.0,
            "sensitivity_coverage": live / (points * n),
            "mean_live_fanout": affected / live if live else 0.0,
        }

    @property
    def sensitivity_coverage(self) -> float:
        return self.sensitivity["sensitivity_coverage"]

    @property
    def dependency(self) -> Row:
        """Upstream's four dependency columns."""
        depths = self.final_dependency_lengths
        counts = Counter(depths)
        return {
            "final_dependency_lengths": depths,
            "max_dependency_length": max(depths),
            "mean_dependency_length": sum(depths) / len(depths),
            "modal_dependency_length": min(counts, key=lambda depth: (-counts[depth], depth)),
        }

    def states(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """The registers after `start`, `start` + 1, ... `stop` statements, one row each. Unset is -1."""
        before, _ = measures.run(self.program[:start], self.num_registers, self.num_values)
        return measures.replay(self.program[start:stop], before, self.num_values)

    def starting_state(self) -> list[int]:
        """The first value of every register."""
        return measures.first_values(self.program, self.num_registers, self.num_values).tolist()

    def settled(self) -> np.ndarray:
        """Marks upstream's sample points: the end of the opening, and then of each step."""
        return measures.sample_points(self.program, self.num_variables, self.num_registers)

    def depends_on(self, register: int | str | None = None) -> np.ndarray:
        """Marks the statements behind one register's final value or, by default, behind the whole answer."""
        if isinstance(register, str):
            register = self.render().vocabulary.register(register)
        if register is not None:
            check_range("register", register, 0, self.num_registers - 1)
        outputs = self.query if register is None else np.array([register])
        return measures.relevant(self.program, self.num_registers, outputs)

    def operations(self) -> list[Row]:
        """The statements in upstream's JSON shape."""
        return [
            {"op": OPERATIONS[kind][0], "target": target, OPERATIONS[kind][1]: argument}
            for kind, target, argument in self.program.tolist()
        ]

    def render(
        self,
        format: str | Format = DEFAULT_FORMAT,
        filler_proportion: float = 0.0,
        filler_distraction: str | None = None,
    ) -> Rendering:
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
        return f"<Trace {self.family}: {self.num_variables} variables, {len(self):,} statements, {self.instance_id}>"

    def _repr_html_(self) -> str:
        rendering = self.render()
        vocabulary = rendering.vocabulary
        half = _SHOWN_STATEMENTS // 2
        spans = [(0, len(self))] if len(self) <= _SHOWN_STATEMENTS else [(0, half), (len(self) - half, len(self))]

        def cells(values: Any, tag: str = "td") -> str:
            return "".join(f"<{tag}>{html.escape(str(value))}</{tag}>" for value in values)

        blocks = []
        for start, stop in spans:
            rows = []
            lines, states = rendering.statements(start, stop), self.states(start, stop)[1:]
            for at, (line, state) in enumerate(zip(lines, states, strict=True), start):
                values = [cells([vocabulary.value(value)]) for value in state]
                target = self.program[at, 1]
                values[target] = values[target].replace("<td>", '<td style="font-weight:bold;background:#8883">')
                code = f'<td style="text-align:left"><code>{html.escape(line)}</code></td>'
                rows.append(f"<tr><td>{at + 1:,}</td>{code}{''.join(values)}</tr>")
            blocks.append("".join(rows))
        gap = f'<tr><td></td><td style="text-align:left">… {len(self) - 2 * half:,} more</td></tr>'
        return (
            f"<p><b>{FAMILY_LABELS[self.family]}</b> trace {self.instance_id}: {len(self):,} statements, sensitivity "
            f"coverage {self.sensitivity_coverage:.2f}, longest dependency {self.max_dependency_length:,}</p>"
            f"<table><tr>{cells(['step', 'statement', *vocabulary.names], 'th')}</tr>{gap.join(blocks)}</table>"
        )


def check_size(num_variables: int, num_values: int, length: int, resets: tuple[int, int]) -> None:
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
        check_range("the low end of a range of resets, which is drawn on a log scale,", resets[0], 1, resets[1])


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
    source = generator.draw_source(twister.seeded(source_seed), num_variables, num_values, length, *resets)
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
    """
    source_seed = derive_seed(seed, "preview", "semantic", num_variables, num_values, *[extra_assignments] * 2)
    bounds = (resets[0], resets[1]) if isinstance(resets, tuple | list) else (resets, resets)
    return matched_traces(source_seed, num_variables, num_values, extra_assignments, bounds, seed=seed)
