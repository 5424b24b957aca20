"""Reads a prompt, or a program that someone wrote, back into a trace."""

import re
from functools import lru_cache
from string import Template

from statebench_lite.errors import MAX_LENGTH, MAX_VALUES, InputError, check_range
from statebench_lite.suites.traces.formatting import (
    BUILT_IN,
    DEFAULT_FORMAT,
    FILLER_LEVELS,
    STATEMENT_TEMPLATES,
    Format,
    Vocabulary,
    load_format,
)
from statebench_lite.suites.traces.generator import CONSTANT, COPY, INCREMENT
from statebench_lite.suites.traces.trace import Trace

Statement = tuple[int, str, str]  # kind, target, and the value, source or delta
_NUMBER = r"\d{1,9}+"
_NAME = r"[^\W\d]\w{0,63}+"
_CODE = re.compile(
    rf"({_NAME}) ?(?:<-|←|:=|=) ?(?:({_NUMBER})|({_NAME})"
    rf"|\(? ?({_NAME}) ?([+-]) ?({_NUMBER}) ?\)? ?(?:mod|%) ?({_NUMBER}))"
)


def parse(text: str, format: str | Format | None = None) -> Trace:
    """The trace that `text` states, in the given format or in whichever built-in one it is.

    Code may use any names, `=` for `<-`, `%` for `mod`, and `//` or `#` comments. Its family is the lowest that fits.
    """
    text = text.replace("\r\n", "\n").lstrip("\ufeff")
    for loaded in map(load_format, [format] if format else BUILT_IN):
        if not (loaded.built_in and loaded.name.startswith("integer-code")):
            statements, moduli, rest = _read_sentences(text, loaded, must_fit=bool(format))
            if statements:
                return _assemble(statements, moduli, loaded if format else _twin(loaded, statements, moduli), rest)
    statements, moduli = _read_code(text)
    code = load_format(format or DEFAULT_FORMAT)
    is_prompt = not format and code.variants("task_description")[0]["text"] in text
    return _assemble(statements, moduli, _twin(code, statements, moduli) if is_prompt else code, "")


def _twin(format: Format, statements: list[Statement], moduli: set[int]) -> Format:
    """A modular format and its plain twin read alike, but only the plain one, which counts from 1, writes 100."""
    literals = {value for kind, _, value in statements if kind == CONSTANT}
    is_plain = not moduli and "100" in literals and "0" not in literals
    return load_format(format.name.removesuffix("-modular")) if is_plain else format


def _read_code(text: str) -> tuple[list[Statement], set[int]]:
    statements: list[Statement] = []
    moduli = set()
    for number, line in enumerate(text.split("\n"), 1):
        for piece in re.split("//|#|```", line, maxsplit=1)[0].split(";"):
            piece = " ".join(piece.split())
            match = _CODE.fullmatch(piece)
            is_heading = not statements and not re.search(r"<-|←|=|\+\+|\w\(", piece)
            if match and match[4] in (None, match[1]):
                target, value, source, _, sign, delta, modulus = match.groups()
                if modulus:
                    moduli.add(int(modulus))
                    statements.append((INCREMENT, target, str(int(sign + delta) % max(int(modulus), 1))))
                else:
                    statements.append((COPY, target, source) if source else (CONSTANT, target, str(int(value))))
            elif piece and not is_heading and "?=" not in piece:
                raise InputError(
                    f"line {number}: cannot read {piece[:60]!r}. A statement is like `a <- 5;`, `a <- b;` or "
                    "`a <- (a + 3) mod 100;`"
                )
    if not statements:
        raise InputError("found no statements. Paste a prompt in a built-in format, or code like `a <- 5; b <- a;`")
    return statements, moduli


@lru_cache(16)
def _patterns(format: Format) -> tuple[list[tuple[int, re.Pattern[str]]], list[re.Pattern[str]]]:
    """Patterns for the format's statements, and for everything else that it may write."""
    words = format.spec["vocabulary"]

    def one_of(options: list[str]) -> str:
        return "(?:" + "|".join(map(re.escape, sorted(options, key=len, reverse=True))) + r")(?!\w)"

    name = one_of([*format.names(1024), words["temporary_variable"]])
    numeric = all(value.isdecimal() for value in words["values"]) or words["value_selection"] != "prefix"
    slots = dict.fromkeys(("target", "source", "variable"), name) | dict.fromkeys(("delta", "modulus"), _NUMBER)
    slots |= {"value": _NUMBER if numeric else one_of(words["values"]), "filler_dots": r"\.++"}

    def compiled(template: str) -> list[re.Pattern[str]]:
        patterns = []
        for variant in format.variants(template):
            names = Template(variant["text"]).get_identifiers()
            pattern = re.escape(Template(variant["text"].strip()).substitute({key: f"\0{key}\0" for key in names}))
            for key in names:
                group = f"(?P<{key}>{slots.get(key, '.{1,20000}' if key == 'query_variables' else '.{1,400}')})"
                pattern = pattern.replace(f"\0{key}\0", group, 1).replace(f"\0{key}\0", f"(?P={key})")
            patterns.append(re.compile(pattern))
        return patterns

    others = ("task_description", "answer_prompt", "state_assertion", *(f"filler_{level}" for level in FILLER_LEVELS))
    statements = [
        (kind, pattern) for kind, template in enumerate(STATEMENT_TEMPLATES) for pattern in compiled(template)
    ]
    return statements, [pattern for template in others for pattern in compiled(template)]


def _read_sentences(text: str, format: Format, must_fit: bool) -> tuple[list[Statement], set[int], str]:
    """The statements, the moduli that they name, and the question's list of variables, if it has one."""
    patterns, skipped = _patterns(format)
    statements: list[Statement] = []
    moduli, asked = set(), ""
    gap = re.compile(rf"(?:\s|{re.escape(format.spec['layout']['instruction_separator'].strip() or ' ')})*+")
    at = 0
    while (at := gap.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        kind, match = next(((kind, m) for kind, pattern in patterns if (m := pattern.match(text, at))), (None, None))
        if match and kind is not None:
            fields = match.groupdict()
            argument = fields.get(("value", "source", "delta")[kind])
            if argument is None or "target" not in fields:
                raise InputError(
                    f"the format {format.name!r} leaves out part of a statement, so it cannot be read back"
                )
            statements.append((kind, fields["target"], argument))
            moduli |= {int(fields["modulus"])} if "modulus" in fields else set()
        elif match := next((m for pattern in skipped if (m := pattern.match(text, at)) and m.end() > at), None):
            asked = match.groupdict().get("query_variables", asked)
        elif statements:
            line = text.count("\n", 0, at) + 1
            raise InputError(f"line {line}: cannot read {text[at : at + 60]!r} in the format {format.name!r}")
        at = match.end() if match else text.find("\n", at) + 1 or len(text)  # a heading in someone else's words
    if must_fit and not statements:
        raise InputError(f"found no statements in the format {format.name!r}")
    return statements, moduli, asked


def _assemble(statements: list[Statement], moduli: set[int], format: Format, asked: str) -> Trace:
    check_range("the number of statements", len(statements), 1, MAX_LENGTH)
    if len(moduli) > 1:
        raise InputError(f"the increments use different moduli: {sorted(moduli)[:5]}")
    words = format.spec["vocabulary"]
    written = dict.fromkeys(target for _, target, _ in statements)
    known = re.split(r", and |, | and ", asked) if format.draws_vocabulary else format.names(1024)
    temporary = words["temporary_variable"]
    variables = [name for name in written if name != temporary]
    in_order = known[: len(variables)]
    names = list(in_order) if set(variables) == set(in_order) else variables
    if temporary in written:
        names.append(temporary)
    has_temporary = temporary in written and len(names) > 1

    literals = list(dict.fromkeys(value for kind, _, value in statements if kind == CONSTANT))
    values = format.values(100)
    if moduli:
        check_range("the modulus", max(moduli), 2, MAX_VALUES)
        values = [str(value) for value in range(max(moduli))]
    elif values[:1] == ["0"] and all(value.isdecimal() and int(value) < MAX_VALUES for value in literals):
        values = [str(value) for value in range(max(100, 1 + max(map(int, literals), default=0)))]
    elif words["value_selection"] != "prefix" or not set(literals) <= set(values):
        values = words["values"] if set(literals) <= set(words["values"]) else literals
    register = {name: index for index, name in enumerate(names)}
    lookups = ({value: index for index, value in enumerate(values)}, register)
    program = []
    for number, (kind, target, argument) in enumerate(statements, 1):
        index = int(argument) % len(values or "0") if kind == INCREMENT else lookups[kind].get(argument)
        if index is None:
            cause = f"reads {argument}, which is never set" if kind == COPY else f"has {argument}, which is too large"
            raise InputError(f"statement {number} {cause}" + f" for mod {len(values)}" * (kind == CONSTANT))
        program.append((kind, register[target], index))

    kinds = {kind for kind, _, _ in program}
    unchanging = len(set(program)) == len(names)
    family = (
        "periodic"
        if COPY in kinds
        else "solvable"
        if INCREMENT in kinds
        else "r-trivial"
        if unchanging
        else "aperiodic"
    )
    trace = Trace.checked(family, program, len(names) - has_temporary, len(values), range(len(names)), has_temporary)
    trace.vocabulary = Vocabulary(tuple(names), tuple(values))
    return trace
