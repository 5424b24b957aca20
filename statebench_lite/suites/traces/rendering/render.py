"""Writes a trace in a format: its statements, filler, prompt and answer."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import cycle, islice, repeat
from string import Template
from typing import Generic, TypeVar

import numpy as np
from numba import njit

from statebench_lite.errors import MAX_FILLER_LINES, InputError
from statebench_lite.records import Row, derive_seed
from statebench_lite.suites.traces.making import twister
from statebench_lite.suites.traces.making.generator import CONSTANT, COPY
from statebench_lite.suites.traces.making.program import Program
from statebench_lite.suites.traces.rendering.filler import Filler, check_filler, draw_filler
from statebench_lite.suites.traces.rendering.formatting import (
    STATEMENT_TEMPLATES,
    Format,
    Vocabulary,
)

_MAX_TABLE = 30_000  # statements worth writing out in advance


def _pattern(marked: str) -> str:
    """A `str.format` pattern from text whose slots stand between the characters 0 and 1."""
    return marked.replace("{", "{{").replace("}", "}}").replace("\0", "{").replace("\1", "}")


@lru_cache(1024)
def _compiled(text: str) -> tuple[str, frozenset[str]]:
    """A `string.Template` as a `str.format` pattern, which is much faster, and its placeholders."""
    names = frozenset(Template(text).get_identifiers())
    return _pattern(Template(text).substitute({name: f"\0{name}\1" for name in names})), names


@njit(cache=True)
def _join(program: np.ndarray, words: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Joins each statement's bytes from a table of padded 8-byte words, overwriting the padding."""
    width = words.shape[3]
    text = np.empty(8 * width * (len(program) + 1), np.uint8)
    end = 0
    for at in range(len(program)):
        kind, target, argument = program[at, 0], program[at, 1], program[at, 2]
        for i in range(width):
            word = words[kind, target, argument, i]
            for byte in range(8):  # compiles to one unaligned store
                text[np.uint64(end + 8 * i + byte)] = (word >> (8 * byte)) & 255
        end += sizes[kind, target, argument]
    return text[:end]


def listed(names: Sequence[str]) -> str:
    """`a, b, and c`."""
    return " and ".join(names) if len(names) < 3 else f"{', '.join(names[:-1])}, and {names[-1]}"


P = TypeVar("P", bound=Program)


class Rendering(Generic[P]):
    """One trace in one format.

    Random draws happen on first use, in upstream's order: words, filler, choices.
    """

    def __init__(
        self,
        trace: P,
        format: Format,
        seed_parts: tuple[object, ...],
        filler_proportion: float = 0.0,
        filler_distraction: str | None = None,
    ) -> None:
        if trace.vocabulary is None or trace.family == "solvable":
            format.require(trace.family, trace.num_variables, trace.num_values)
        # A pasted program may mix them.
        for kind in np.unique(trace.program[:, 0]) if trace.vocabulary else ():
            if not format.variants(STATEMENT_TEMPLATES[kind]):
                lacking = ("constant", "copy", "increment")[kind]
                raise InputError(
                    f"the format {format.name!r} cannot express this program: it has no "
                    f"{lacking} statement"
                )
        self.trace, self.format, self._seed_parts = trace, format, seed_parts
        self.filler_distraction = check_filler(format, filler_proportion, filler_distraction)
        self.filler_proportion = filler_proportion
        self.num_filler_lines = 0
        if filler_proportion:
            wanted = self._real_lines * filler_proportion / (1 - filler_proportion)
            self.num_filler_lines = max(1, round(wanted))
            if self.num_filler_lines > MAX_FILLER_LINES:
                raise InputError(
                    f"that is {self.num_filler_lines:,} filler lines; the limit is "
                    f"{MAX_FILLER_LINES:,}"
                )
        self.vocabulary = trace.vocabulary or self._choose_vocabulary()

    @property
    def _real_lines(self) -> int:
        blocks = self.format.spec["layout"]["prompt_blocks"]
        return len(self.trace) + sum(
            bool(self.format.variants(block)) for block in blocks if block != "program"
        )

    @property
    def actual_filler_proportion(self) -> float:
        """The share of the prompt's lines that are filler, once their count is rounded."""
        return self.num_filler_lines / (self.num_filler_lines + self._real_lines)

    @cached_property
    def _rng(self) -> np.ndarray:
        return twister.seeded(derive_seed(*self._seed_parts))

    def _choose_vocabulary(self) -> Vocabulary:
        n, num_values, memo = self.trace.num_variables, self.trace.num_values, self.format.memo
        if (n, num_values) in memo:
            return memo[n, num_values]
        words = self.format.spec["vocabulary"]
        names, values = self.format.names(n), self.format.values(num_values)
        if words["variable_selection"] != "prefix":
            names = [names[i] for i in twister.sample(self._rng, len(names), n)]
        if words["value_selection"] != "prefix":
            drawn = twister.sample(self._rng, 9_000_000, num_values)
            values = [str(1_000_000 + value) for value in drawn.tolist()]
        vocabulary = Vocabulary((*names[:n], words["temporary_variable"]), tuple(values))
        if not self.format.draws_vocabulary:
            memo[n, num_values] = vocabulary
        return vocabulary

    @cached_property
    def _filler(self) -> Filler:
        trace, count = self.trace, self.num_filler_lines
        mentions = (
            None if self.filler_distraction == "easy" else (trace.num_registers, trace.num_values)
        )
        return draw_filler(
            self._rng.tobytes(), count, len(trace), count and len(self.format.corpus), mentions
        )

    def stale_lines(self) -> np.ndarray:
        """Filler that pairs a register with a value.

        A row has the count of statements before it, and those two.
        """
        filler_template = f"filler_{self.filler_distraction}"
        variants = self.format.variants(filler_template) if self.num_filler_lines else []
        shown = any({"variable", "value"} <= _compiled(variant["text"])[1] for variant in variants)
        return self._filler.lines if shown else self._filler.lines[:0]

    def choice_order(self, count: int) -> list[int]:
        """The order in which the choices are shown, drawn after the filler as upstream does."""
        return twister.shuffled(self._filler.rng_after.copy(), count).tolist()

    @cached_property
    def _context(self) -> Row:
        trace = self.trace
        return {
            "num_variables": trace.num_variables,
            "num_values": trace.num_values,
            "modulus": trace.num_values,
            "num_assignments": len(trace),
            "complexity": trace.family,
            "query_count": len(trace.query),
            "query_variables": listed(self.answer_names),
        }

    def _fill(self, template: str, position: int = 0, **fields: object) -> str:
        variants = self.format.variants(template)
        if not variants:
            return ""
        variant = variants[0]
        # Seeded by position, so a window shows the same words as the whole prompt.
        if len(variants) > 1:
            uniform = derive_seed(*self._seed_parts, template, position)
            draw = uniform / 2**64 * sum(v["weight"] for v in variants)
            for variant in variants:
                if (draw := draw - variant["weight"]) < 0:
                    break
        pattern, names = _compiled(variant["text"])
        return pattern.format_map(fields if names <= fields.keys() else self._context | fields)

    def _fill_many(
        self, template: str, positions: range, columns: Mapping[str, Iterable[object]]
    ) -> list[str]:
        """`_fill` at each position, with its fields from the columns."""
        if len(self.format.variants(template)) > 1:
            rows = zip(positions, *columns.values(), strict=False)
            return [
                self._fill(template, at, **dict(zip(columns, row, strict=True)))
                for at, *row in rows
            ]
        slots = {name: f"\0{index}\1" for index, name in enumerate(columns)}
        pattern = _pattern(self._fill(template, 0, **slots))
        return list(islice(map(pattern.format, *columns.values()), len(positions)))

    def _statement(self, kind: int, target: int, argument: int, position: int = 0) -> str:
        names, template = self.vocabulary.names, STATEMENT_TEMPLATES[kind]
        if kind == CONSTANT:
            value = self.vocabulary.values[argument]
            return self._fill(template, position, target=names[target], value=value)
        if kind == COPY:
            return self._fill(template, position, target=names[target], source=names[argument])
        return self._fill(
            template, position, target=names[target], delta=argument, modulus=self.trace.num_values
        )

    def statements(self, start: int = 0, stop: int | None = None) -> list[str]:
        """The text of the statements from `start` to `stop`, without filler."""
        program = self.trace.program[start:stop]
        if self.format.has_variants or len(program) < 256:
            return [self._statement(*row, at) for at, row in enumerate(program.tolist(), start)]  # type: ignore[call-arg]
        codes = program.astype(np.int64) @ np.array([1 << 60, 1 << 32, 1])
        _, first, inverse = np.unique(codes, return_index=True, return_inverse=True)
        distinct = [self._statement(*row) for row in program[first].tolist()]
        return np.array(distinct, object)[inverse].tolist()

    def _table(self, separator: str) -> tuple[np.ndarray, np.ndarray] | None:
        """Every possible statement as bytes, if they are few and alike for all such traces."""
        registers, num_values, format = self.trace.num_registers, self.trace.num_values, self.format
        if self.trace.vocabulary:
            return None
        key = ("table", registers, num_values)
        if key not in format.memo:
            texts = [
                variant["text"] for name in STATEMENT_TEMPLATES for variant in format.variants(name)
            ]
            used = frozenset().union(*(_compiled(text)[1] for text in texts))
            varies = used - {"target", "value", "source", "delta", "modulus"}
            shape = (3, registers, max(registers, num_values))
            format.memo[key] = None
            if not (
                varies
                or format.has_variants
                or format.draws_vocabulary
                or np.prod(shape) > _MAX_TABLE
            ):
                lines = [
                    (self._statement(kind, target, argument) + separator).encode()
                    if argument < (registers if kind == COPY else num_values)
                    else b""
                    for kind, target, argument in np.ndindex(shape)
                ]
                width = -(-max(map(len, lines)) // 8) * 8
                padded = b"".join(line.ljust(width) for line in lines)
                words = np.frombuffer(padded, "<i8").reshape(*shape, -1)
                sizes = np.array([len(line) for line in lines], np.int32).reshape(shape)
                format.memo[key] = words, sizes
        return format.memo[key]

    def _lines(self, start: int, stop: int) -> list[str]:
        """A stretch of the program's lines, filler included."""
        positions = self._filler.lines[:, 0] + np.arange(self.num_filler_lines)
        first, last = np.searchsorted(positions, [start, stop]).tolist()
        lines, is_filler = np.empty(stop - start, object), np.zeros(stop - start, bool)
        is_filler[positions[first:last] - start] = True
        lines[~is_filler] = self.statements(start - first, stop - last)
        if first < last:
            lines[is_filler] = self._filler_lines(first, last)
        return lines.tolist()

    def _filler_lines(self, first: int, last: int) -> list[str]:
        (rows, corpus_start, _), corpus = self._filler, self.format.corpus or [""]
        columns: dict[str, Iterable[object]] = {
            "filler_index": range(first + 1, last + 1),
            "filler_dots": repeat(self._dots),
            "filler_text": islice(cycle(corpus), (corpus_start + first) % len(corpus), None),
            "variable": map(self.vocabulary.names.__getitem__, rows[first:last, 1].tolist()),
            "value": map(self.vocabulary.values.__getitem__, rows[first:last, 2].tolist()),
        }
        return self._fill_many(f"filler_{self.filler_distraction}", range(first, last), columns)

    @cached_property
    def _dots(self) -> str:
        variants = self.format.variants(f"filler_{self.filler_distraction}")
        if not any("filler_dots" in _compiled(variant["text"])[1] for variant in variants):
            return ""
        return "." * round(sum(map(len, self.statements())) / len(self.trace))

    def _program(self, most_lines: int | None) -> str:
        separator = (
            "\n" if self.num_filler_lines else self.format.spec["layout"]["instruction_separator"]
        )
        total = len(self.trace) + self.num_filler_lines
        if most_lines and total > most_lines:
            half = most_lines // 2
            gap = f"[… {total - 2 * half:,} lines are not shown here …]"
            return separator.join([*self._lines(0, half), gap, *self._lines(total - half, total)])
        if not self.num_filler_lines and (table := self._table(separator)):
            joined = _join(self.trace.program, *table)
            return str(joined[: -len(separator.encode()) or None].data, "utf-8")
        return separator.join(self._lines(0, total))

    def prompt(self, most_lines: int | None = None) -> str:
        """With `most_lines`, an excerpt for people to read: a longer program loses its middle."""
        layout = self.format.spec["layout"]
        blocks = [
            self._program(most_lines) if name == "program" else self._fill(name)
            for name in layout["prompt_blocks"]
        ]
        ending = "\n" if layout["trailing_newline"] else ""
        return layout["block_separator"].join(filter(None, blocks)) + ending

    @property
    def answer_names(self) -> list[str]:
        """The names that the question asks for, in its order."""
        return [self.vocabulary.names[register] for register in self.trace.query.tolist()]

    def answer(self, state: Sequence[int] | None = None) -> list[str]:
        """The words for the queried registers in `state`, by default the final one."""
        state = self.trace.final_state if state is None else state
        return [self.vocabulary.values[state[register]] for register in self.trace.query.tolist()]

    def completion(self, state: Sequence[int] | None = None) -> str:
        """The format's own sentences for `state`, by default the final one."""
        names = self.answer_names
        columns = {"variable": names, "value": self.answer(state)}
        clauses = self._fill_many("state_assertion", range(len(names)), columns)
        return self.format.spec["layout"]["completion_separator"].join(clauses)
