"""A program, with its answer, ids and measures computed on first use."""

import hashlib
import struct
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from statebench_lite.errors import MAX_VALUES, MAX_VARIABLES, InputError, check_range
from statebench_lite.records import Row
from statebench_lite.suites.traces.making import generator
from statebench_lite.suites.traces.measuring import measures
from statebench_lite.suites.traces.rendering.formatting import Format, Vocabulary

# Upstream's names, by kind.
OPERATIONS = (("constant", "value"), ("variable", "source"), ("increment", "delta"))


@dataclass(eq=False, repr=False)
class Program:
    """Registers 0 to `num_variables` - 1 are the variables. TMP, where there is one, comes next."""

    family: str
    program: np.ndarray
    num_variables: int
    num_values: int
    query: np.ndarray  # the registers that the question asks for
    has_temporary: bool = True
    seed: int = 0  # decides filler, drawn names and the order of the choices
    vocabulary: Vocabulary | None = None  # a pasted program keeps its own names and values
    # Where a step of a pasted program became several statements: the count done after each step.
    step_ends: tuple[int, ...] = ()
    parsed_from: tuple[str | Format, ...] = ()  # the arguments with which it was pasted

    @classmethod
    def checked(
        cls,
        family: str,
        program: Any,
        num_variables: int,
        num_values: int,
        query: Any,
        has_temporary: bool,
    ) -> Self:
        """A trace from outside, checked here because the compiled loops trust their input."""
        check_range("the number of variables", num_variables, 1, MAX_VARIABLES)
        check_range("the number of values", num_values, 1, MAX_VALUES)
        registers, query = num_variables + has_temporary, np.array(query, np.int64)
        program = np.array(program, np.int64).reshape(-1, 3)
        kinds, targets, arguments = program.T
        limits = np.where(kinds == generator.COPY, registers, num_values)
        is_malformed = (program < 0).any(axis=1) | (kinds > generator.INCREMENT)
        wrong = is_malformed | (targets >= registers) | (arguments >= limits)
        if wrong.any():
            raise InputError(
                f"statement {wrong.argmax() + 1} names a register or value that does not exist"
            )
        first_write = np.full(registers, len(program))
        np.minimum.at(first_write, targets, np.arange(len(program)))
        read = np.where(kinds == generator.COPY, arguments, targets)
        early = (kinds != generator.CONSTANT) & (first_write[read] >= np.arange(len(program)))
        if early.any():
            raise InputError(
                f"statement {early.argmax() + 1} reads a variable that has no value yet"
            )
        if (first_write == len(program)).any():
            raise InputError(f"register {first_write.argmax()} is never given a value")
        if not len(query) or query.min() < 0 or query.max() >= registers:
            raise InputError("the query names a register that does not exist")
        return cls(
            family, program.astype(np.int32), num_variables, num_values, query, has_temporary
        )

    def __len__(self) -> int:
        return len(self.program)

    @property
    def num_registers(self) -> int:
        return self.num_variables + self.has_temporary

    @property
    def num_assignments(self) -> int:
        return len(self.program)

    @property
    def literals(self) -> np.ndarray:
        """The statements that write a constant."""
        return self.program[self.program[:, 0] == generator.CONSTANT]

    @property
    def extra_assignments(self) -> int:
        """The statements beyond one for each register: what the project calls length."""
        return len(self.program) - self.num_registers

    @property
    def num_resets(self) -> int:
        """The constants after the opening."""
        return int(np.count_nonzero(self.program[:, 0] == generator.CONSTANT)) - self.num_registers

    @cached_property
    def _outcome(self) -> tuple[list[int], list[int]]:
        state, depth = measures.run(self.program, self.num_registers, self.num_values)
        return state.tolist(), depth.tolist()[: self.num_variables]

    @property
    def final_state(self) -> list[int]:
        """Every register's value at the end, TMP last."""
        return list(self._outcome[0])

    @property
    def final_dependency_lengths(self) -> list[int]:
        """For each variable, the length of the chain of statements behind its final value."""
        return list(self._outcome[1])

    @property
    def max_dependency_length(self) -> int:
        return max(self._outcome[1])

    @cached_property
    def instance_id(self) -> str:
        """Upstream's id: a hash of the family, the sizes, the answer and the program."""
        state, query = self._outcome[0], self.query.tolist()
        temporary = self.num_variables if self.has_temporary else -1
        sizes = self.num_variables, self.num_values, temporary
        header = (*sizes, len(query), *query, len(state), *state, len(self))
        hashed = hashlib.sha256(self.family.encode() + struct.pack(f"<{len(header)}i", *header))
        hashed.update(self.program.data)
        return hashed.hexdigest()[:20]

    @cached_property
    def sensitivity(self) -> Row:
        """Upstream's five sensitivity columns."""
        n = self.num_variables
        points, outputs, live, affected = measures.liveness(
            self.program, n, self.num_registers, self.query
        )
        return {
            "sensitivity_state_count": points,
            "sensitivity_output_count": outputs,
            "sensitivity_density": affected / (points * n * outputs) if outputs else 0.0,
            "sensitivity_coverage": live / (points * n),
            "mean_live_fanout": affected / live if live else 0.0,
        }

    @property
    def sensitivity_coverage(self) -> float:
        """The mean share of variables whose value still matters to the answer."""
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
        """The registers after `start`, `start` + 1, ... `stop` statements. Unset is -1."""
        before, _ = measures.run(self.program[:start], self.num_registers, self.num_values)
        return measures.replay(self.program[start:stop], before, self.num_values)

    def starting_state(self) -> list[int]:
        """The first value of every register."""
        return measures.first_values(self.program, self.num_registers, self.num_values).tolist()

    def last_literals(self) -> np.ndarray:
        """The last constant that is written to each register."""
        state, literals = np.zeros(self.num_registers, np.int64), self.literals
        state[literals[:, 1]] = literals[:, 2]
        return state

    def settled(self) -> np.ndarray:
        """Marks upstream's sample points: the end of the opening, and then of each step."""
        return measures.sample_points(self.program, self.num_variables, self.num_registers)

    def depends_on(self, register: int | None = None) -> np.ndarray:
        """Marks the statements behind one register's final value, or else behind the answer."""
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
