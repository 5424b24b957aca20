"""Reads a prompt, or a program that someone wrote, back into a trace."""

import re
from functools import lru_cache
from string import Template

from statebench_lite.errors import MAX_LENGTH, MAX_VALUES, InputError, check_range
from statebench_lite.suites.traces.format_file import FILLER_LEVELS
from statebench_lite.suites.traces.formatting import (
    BUILT_IN,
    DEFAULT_FORMAT,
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
_WORD = r""""[^"\n]{1,200}+"|'[^'\n]{1,200}+'|“[^”\n]{1,200}+”"""
_TERM = rf"{_NUMBER}|{_NAME}|{_WORD}"
_SIGN = " ?(?:<-|←|:=|=) ?"
_INCREMENT = re.compile(
    rf"({_NAME}){_SIGN}\(? ?\1 ?([+-]) ?({_NUMBER}) ?\)? ?(?:mod|%) ?({_NUMBER})"
)
_ASSIGNMENT = re.compile(
    rf"\(?({_NAME}(?: ?, ?{_NAME})*+)\)?{_SIGN}\(?((?:{_TERM})(?: ?, ?(?:{_TERM}))*+)\)?"
)
_PIECE = re.compile(
    rf"(?:{_WORD}|(?!//|```)[^;#])++|(?://|#|```).*"
)  # a statement or a comment, minding quotes
_HELD = "\0held"  # the register that a swap goes through


def parse(text: str, format: str | Format | None = None) -> Trace:
    """The trace that `text` states, in the given format or in whichever built-in one it is.

    Code may use any names, `=` for `<-`, `%` for `mod`, `//` or `#` comments, and words in quotes as values.
    A swap as Python writes it becomes three statements through a temporary. The family is the lowest that fits.

        sb.parse('Ann = "red"\\nBo = "blue"\\nAnn, Bo = Bo, Ann')
    """
    text = text.replace("\r\n", "\n").lstrip("\ufeff")
    for loaded in map(load_format, [format] if format else BUILT_IN):
        if not (loaded.built_in and loaded.name.startswith("integer-code")):
            statements, moduli, rest = _read_sentences(text, loaded, must_fit=bool(format))
            if statements:
                return _assemble(
                    statements,
                    moduli,
                    loaded if format else _twin(loaded, statements, moduli),
                    rest,
                )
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
        for piece in (
            " ".join(piece.split())
            for piece in _PIECE.findall(line)
            if not piece.startswith(("//", "#", "```"))
        ):
            is_heading = not statements and not re.search(r"<-|←|=|\+\+|\w\(", piece)
            if match := _INCREMENT.fullmatch(piece):
                target, sign, delta, modulus = match.groups()
                moduli.add(int(modulus))
                statements.append(
                    (INCREMENT, target, str(int(sign + delta) % max(int(modulus), 1)))
                )
            elif match := _ASSIGNMENT.fullmatch(piece):
                statements += _assignments(
                    re.findall(_NAME, match[1]), re.findall(_TERM, match[2]), number
                )
            elif piece and not is_heading and "?=" not in piece:
                raise InputError(
                    f"line {number}: cannot read {piece[:60]!r}. A statement is like `a <- 5;`, `a <- b;`, "
                    '`a <- (a + 3) mod 100;`, `a = "red"` or `a, b = b, a`'
                )
    if first_swap := next(
        (at for at, (_, target, _) in enumerate(statements) if target == _HELD), 0
    ):
        opening = next(at for at, (kind, _, _) in enumerate(statements) if kind != CONSTANT)
        statements.insert(
            min(opening, first_swap), (CONSTANT, _HELD, statements[0][2])
        )  # as every trace opens
    if not statements:
        raise InputError(
            "found no statements. Paste a prompt in a built-in format, or code like `a <- 5; b <- a;`"
        )
    return statements, moduli


def _assignments(targets: list[str], terms: list[str], line: int) -> list[Statement]:
    """`a, b = b, a` as statements that take effect one after another."""
    if len(targets) != len(terms) or len(set(targets)) < len(targets):
        raise InputError(
            f"line {line}: each name on the left needs one value on the right, and may stand there once"
        )
    literals: list[Statement] = []
    sources = {}
    for target, term in zip(targets, terms, strict=True):
        if re.fullmatch(_NAME, term):
            sources[target] = term
        else:
            literals.append((CONSTANT, target, str(int(term)) if term.isdecimal() else term[1:-1]))
    copies: list[Statement] = []
    while sources:
        free = next(
            (name for name in sources if name not in sources.values() or sources[name] == name),
            None,
        )
        if free is None:  # a cycle, which needs somewhere to put one value
            free = next(iter(sources))
            copies.append((COPY, _HELD, free))
            sources = {
                name: _HELD if source == free else source for name, source in sources.items()
            }
        copies.append((COPY, free, sources.pop(free)))
    return copies + literals


@lru_cache(16)
def statement_patterns(
    format: Format,
) -> tuple[list[tuple[int, re.Pattern[str]]], list[re.Pattern[str]]]:
    """Patterns for the format's statements, and for everything else that it may write."""
    words = format.spec["vocabulary"]

    def one_of(options: list[str]) -> str:
        return "(?:" + "|".join(map(re.escape, sorted(options, key=len, reverse=True))) + r")(?!\w)"

    name = one_of([*format.names(1024), words["temporary_variable"]])
    numeric = (
        all(value.isdecimal() for value in words["values"]) or words["value_selection"] != "prefix"
    )
    slots = dict.fromkeys(("target", "source", "variable"), name) | dict.fromkeys(
        ("delta", "modulus"), _NUMBER
    )
    slots |= {"value": _NUMBER if numeric else one_of(words["values"]), "filler_dots": r"\.++"}

    def compiled(template: str) -> list[re.Pattern[str]]:
        patterns = []
        for variant in format.variants(template):
            names = Template(variant["text"]).get_identifiers()
            pattern = re.escape(
                Template(variant["text"].strip()).substitute({key: f"\0{key}\0" for key in names})
            )
            for key in names:
                group = f"(?P<{key}>{slots.get(key, '.{1,20000}' if key == 'query_variables' else '.{1,400}')})"
                pattern = pattern.replace(f"\0{key}\0", group, 1).replace(
                    f"\0{key}\0", f"(?P={key})"
                )
            patterns.append(re.compile(pattern))
        return patterns

    others = (
        "task_description",
        "answer_prompt",
        "state_assertion",
        *(f"filler_{level}" for level in FILLER_LEVELS),
    )
    statements = [
        (kind, pattern)
        for kind, template in enumerate(STATEMENT_TEMPLATES)
        for pattern in compiled(template)
    ]
    return statements, [pattern for template in others for pattern in compiled(template)]


def _read_sentences(
    text: str, format: Format, must_fit: bool
) -> tuple[list[Statement], set[int], str]:
    """The statements, the moduli that they name, and the question's list of variables, if it has one."""
    patterns, skipped = statement_patterns(format)
    statements: list[Statement] = []
    moduli, asked = set(), ""
    gap = re.compile(
        rf"(?:\s|{re.escape(format.spec['layout']['instruction_separator'].strip() or ' ')})*+"
    )
    at = 0
    while (at := gap.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        kind, match = next(
            ((kind, m) for kind, pattern in patterns if (m := pattern.match(text, at))),
            (None, None),
        )
        if match and kind is not None:
            fields = match.groupdict()
            argument = fields.get(("value", "source", "delta")[kind])
            if argument is None or "target" not in fields:
                raise InputError(
                    f"the format {format.name!r} leaves out part of a statement, so it cannot be read back"
                )
            statements.append((kind, fields["target"], argument))
            moduli |= {int(fields["modulus"])} if "modulus" in fields else set()
        elif match := next(
            (m for pattern in skipped if (m := pattern.match(text, at)) and m.end() > at), None
        ):
            asked = match.groupdict().get("query_variables", asked)
        elif statements:
            line = text.count("\n", 0, at) + 1
            raise InputError(
                f"line {line}: cannot read {text[at : at + 60]!r} in the format {format.name!r}"
            )
        at = (
            match.end() if match else text.find("\n", at) + 1 or len(text)
        )  # a heading in someone else's words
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
    temporary = _HELD if _HELD in written else words["temporary_variable"]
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
    elif values[:1] == ["0"] and all(
        value.isdecimal() and int(value) < MAX_VALUES for value in literals
    ):
        values = [str(value) for value in range(max(100, 1 + max(map(int, literals), default=0)))]
    elif words["value_selection"] != "prefix" or not set(literals) <= set(values):
        values = words["values"] if set(literals) <= set(words["values"]) else literals
    register = {name: index for index, name in enumerate(names)}
    lookups = ({value: index for index, value in enumerate(values)}, register)
    program = []
    for number, (kind, target, argument) in enumerate(statements, 1):
        index = (
            int(argument) % len(values or "0") if kind == INCREMENT else lookups[kind].get(argument)
        )
        if index is None:
            cause = f"has {argument}, which is no value mod {len(values)}"
            if kind == COPY:
                cause = (
                    f'reads {argument}, which is never set. If it is a value, write "{argument}"'
                )
            raise InputError(f"statement {number} {cause}")
        program.append((kind, register[target], index))

    asked_registers = range(len(names) - (temporary == _HELD))
    trace = Trace.checked(
        _family(program),
        program,
        len(names) - has_temporary,
        len(values),
        asked_registers,
        has_temporary,
    )
    if temporary == _HELD:
        names[-1] = next(
            name
            for name in (f"TMP{'_' * count}" for count in range(len(names)))
            if name not in names
        )
    trace.vocabulary = Vocabulary(tuple(names), tuple(values))
    return trace


def _family(program: list[tuple[int, int, int]]) -> str:
    kinds = {kind for kind, _, _ in program}
    if COPY in kinds:
        return "periodic"
    if INCREMENT in kinds:
        return "solvable"
    return (
        "r-trivial"
        if len(set(program)) == len({target for _, target, _ in program})
        else "aperiodic"
    )
