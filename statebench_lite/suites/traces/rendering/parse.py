"""Reads a prompt, or a program that someone wrote, back into a trace."""

import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from itertools import accumulate, takewhile
from string import Template

from statebench_lite.errors import MAX_LENGTH, MAX_VALUES, InputError, check_range
from statebench_lite.suites.traces.making.generator import CONSTANT, COPY, INCREMENT
from statebench_lite.suites.traces.making.trace import Trace
from statebench_lite.suites.traces.rendering.format_file import FILLER_LEVELS
from statebench_lite.suites.traces.rendering.formatting import (
    BUILT_IN,
    DEFAULT_FORMAT,
    STATEMENT_TEMPLATES,
    Format,
    Vocabulary,
    load_format,
)

Statement = tuple[int, str, str]  # kind, target, and the value, source or delta
Pattern = re.Pattern[str]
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
_PIECE = re.compile(rf"(?:{_WORD}|(?!//)[^;#])++|(?://|#).*")  # a statement or a comment
_FENCE = re.compile(r"^\s*```(?:\w*\s*$)?|```\s*$")
_QUESTION = re.compile(rf"(?:\w+: )?{_NAME} ?\?= ?(?:{_TERM}|\?|<value>)?")
_LIKE_CODE = re.compile(r"""[<>=←→+%#]|//|\w\(|[;"'”]$""")
_HELD = "\0held"  # the register that a swap goes through


def parse(text: str, format: str | Format | None = None) -> Trace:
    """The trace that `text` states, in the given format or in whichever built-in one it is.

    Code may use any names, `=` for `<-`, `%` for `mod`, `//` or `#` comments, and words in quotes
    as values. A swap as Python writes it becomes three statements through a temporary. The family
    is the lowest that fits. A line that may be a mistyped statement is refused, never dropped.

        sb.parse('Ann = "red"\\nBo = "blue"\\nAnn, Bo = Bo, Ann')
    """
    return parse_with_format(text, format)[0]


def parse_with_format(text: str, format: str | Format | None = None) -> tuple[Trace, Format]:
    """The trace that `text` states, and the format that it is written in."""
    trace, found = _parse(text.replace("\r\n", "\n").lstrip("\ufeff"), format)
    trace.parsed_from = (text, format) if format else (text,)
    return trace, found


def _parse(text: str, format: str | Format | None) -> tuple[Trace, Format]:
    for loaded in map(load_format, [format] if format else BUILT_IN):
        if not (loaded.built_in and loaded.name.startswith("integer-code")):
            statements, moduli, asked = _read_sentences(text, loaded, must_fit=bool(format))
            if statements:
                own = loaded if format else _twin(loaded, statements, moduli)
                return _assemble(statements, moduli, own, asked), own
    steps, moduli = _read_code(text)
    statements = [statement for step in steps for statement in step]
    code = load_format(format or DEFAULT_FORMAT)
    if not format and code.variants("task_description")[0]["text"] in text:
        code = _twin(code, statements, moduli)
    trace = _assemble(statements, moduli, code, "")
    if len(steps) < len(statements):
        trace.step_ends = tuple(accumulate(map(len, steps)))
    return trace, code


def _twin(format: Format, statements: list[Statement], moduli: set[int]) -> Format:
    """A modular format reads like its plain twin, but only the twin, counting from 1, has 100."""
    literals = {value for kind, _, value in statements if kind == CONSTANT}
    is_plain = not moduli and "100" in literals and "0" not in literals
    return load_format(format.name.removesuffix("-modular")) if is_plain else format


def _is_heading(line: str, names: Collection[str]) -> bool:
    """Whether a line before the first statement is prose that no one could mean as a statement."""
    words = re.findall(r"[\w'’]+", line)
    if not words or words[0] in names or _LIKE_CODE.search(line):
        return False
    return line.endswith(":") or (len(words) > 3 and not words[-1].isdecimal())


def _unreadable(number: int, text: str) -> InputError:
    return InputError(
        f"line {number}: cannot read {text[:60]!r}. A statement is like `a <- 5;`, `a <- b;`, "
        '`a <- (a + 3) mod 100;`, `a = "red"` or `a, b = b, a`, and a comment begins with #'
    )


def _pieces(text: str) -> Iterator[tuple[int, str]]:
    """What stands between semicolons, with its line's number, less comments and a heading."""
    lines = [_FENCE.sub("", line).strip() for line in text.split("\n")]
    names = set(re.findall(rf"(?<!\w)({_NAME}){_SIGN}", text))
    begun = False
    for number, line in enumerate(lines, 1):
        if begun or not _is_heading(line, names):
            for piece in map(str.split, _PIECE.findall(line)):
                if piece and not piece[0].startswith(("//", "#")):
                    begun = True
                    yield number, " ".join(piece)


def _read_code(text: str) -> tuple[list[list[Statement]], set[int]]:
    """The statements that each written step becomes, and the moduli that they name."""
    steps: list[list[Statement]] = []
    moduli = set()
    pieces = list(_pieces(text))
    while pieces and _QUESTION.fullmatch(pieces[-1][1]):
        pieces.pop()
    for number, piece in pieces:
        if match := _INCREMENT.fullmatch(piece):
            target, sign, delta, modulus = match.groups()
            moduli.add(int(modulus))
            steps.append([(INCREMENT, target, str(int(sign + delta) % max(int(modulus), 1)))])
        elif match := _ASSIGNMENT.fullmatch(piece):
            targets, terms = re.findall(_NAME, match[1]), re.findall(_TERM, match[2])
            steps.append(_assignments(targets, terms, number))
        else:
            raise _unreadable(number, piece)
    if not steps:
        raise InputError(
            "found no statements. "
            "Paste a prompt in a built-in format, or code like `a <- 5; b <- a;`"
        )
    if any(target == _HELD for step in steps for _, target, _ in step):
        # As in every trace, the opening gives the temporary a value.
        opening = list(takewhile(lambda step: step[0][0] == CONSTANT, steps))
        if opening:
            opening[-1].append((CONSTANT, _HELD, steps[0][0][2]))
    return steps, moduli


def _assignments(targets: list[str], terms: list[str], line: int) -> list[Statement]:
    """`a, b = b, a` as statements that take effect one after another."""
    if len(targets) != len(terms) or len(set(targets)) < len(targets):
        raise InputError(
            f"line {line}: each name on the left needs one value on the right, and may stand "
            "there once"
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
        unread = (name for name in sources if name not in sources.values() or sources[name] == name)
        free = next(unread, None)
        if free is None:  # a cycle, which needs somewhere to put one value
            free = next(iter(sources))
            copies.append((COPY, _HELD, free))
            sources = {
                name: _HELD if source == free else source for name, source in sources.items()
            }
        copies.append((COPY, free, sources.pop(free)))
    return copies + literals


@lru_cache(16)
def statement_patterns(format: Format) -> tuple[list[tuple[int, Pattern]], list[Pattern], Pattern]:
    """Patterns for the format's statements, for all else that it writes, and for its words."""
    words = format.spec["vocabulary"]

    def one_of(options: list[str]) -> str:
        return "(?:" + "|".join(map(re.escape, sorted(options, key=len, reverse=True))) + r")(?!\w)"

    name = one_of([*format.names(1024), words["temporary_variable"]])
    numeric = (
        all(value.isdecimal() for value in words["values"]) or words["value_selection"] != "prefix"
    )
    slots = dict.fromkeys(("target", "source", "variable"), name)
    slots |= dict.fromkeys(("delta", "modulus"), _NUMBER)
    slots |= {"value": _NUMBER if numeric else one_of(words["values"]), "filler_dots": r"\.++"}
    slots["query_variables"] = ".{1,20000}"

    def compiled(template: str) -> list[re.Pattern[str]]:
        patterns = []
        for variant in format.variants(template):
            names = Template(variant["text"]).get_identifiers()
            marks = {key: f"\0{key}\0" for key in names}
            pattern = re.escape(Template(variant["text"].strip()).substitute(marks))
            for key in names:
                group = f"(?P<{key}>{slots.get(key, '.{1,400}')})"
                pattern = pattern.replace(f"\0{key}\0", group, 1)
                pattern = pattern.replace(f"\0{key}\0", f"(?P={key})")
            patterns.append(re.compile(pattern))
        return patterns

    filler = (f"filler_{level}" for level in FILLER_LEVELS)
    others = ("task_description", "answer_prompt", "state_assertion", *filler)
    kinds = enumerate(STATEMENT_TEMPLATES)
    statements = [(kind, pattern) for kind, template in kinds for pattern in compiled(template)]
    word = re.compile(rf"(?<!\w)(?:(?P<name>{name})|{slots['value']})", re.I)
    return statements, [pattern for template in others for pattern in compiled(template)], word


def _may_be_statement(text: str, word: Pattern) -> bool:
    """Whether the text has one of the format's names, and another name or a value."""
    found = list(word.finditer(text))
    return len(found) > 1 and any(match["name"] for match in found)


def _read_sentences(
    text: str, format: Format, must_fit: bool
) -> tuple[list[Statement], set[int], str]:
    """The statements, the moduli that they name, and any question's list of variables."""
    patterns, skipped, word = statement_patterns(format)
    statements: list[Statement] = []
    moduli, asked = set(), ""
    separator = format.spec["layout"]["instruction_separator"].strip() or " "
    gap = re.compile(rf"(?:\s|{re.escape(separator)})*+")
    at, unread = 0, None
    while (at := gap.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        fitting = ((kind, m) for kind, pattern in patterns if (m := pattern.match(text, at)))
        kind, match = next(fitting, (None, None))
        if match and kind is not None:
            fields = match.groupdict()
            argument = fields.get(("value", "source", "delta")[kind])
            if argument is None or "target" not in fields:
                raise InputError(
                    f"the format {format.name!r} leaves out part of a statement, so it cannot be "
                    "read back"
                )
            statements.append((kind, fields["target"], argument))
            moduli |= {int(fields["modulus"])} if "modulus" in fields else set()
        elif match := next(
            (m for pattern in skipped if (m := pattern.match(text, at)) and m.end() > at), None
        ):
            fields = match.groupdict()
            asked = fields.get("query_variables", asked)
            if unread is None and _may_be_statement(fields.get("filler_text", ""), word):
                unread = at
        end = match.end() if match else text.find("\n", at) + 1 or len(text)
        # Only a heading, which may be in someone else's words, is passed over.
        if unread is None and not match and (statements or _may_be_statement(text[at:end], word)):
            unread = at
        at = end
    if statements and unread is not None:
        line = text.count("\n", 0, unread) + 1
        raise InputError(
            f"line {line}: cannot read {text[unread : unread + 60]!r} in the format {format.name!r}"
        )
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
    elif values[:1] == ["0"] and all(x.isdecimal() and int(x) < MAX_VALUES for x in literals):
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
    size = len(names) - has_temporary, len(values)
    trace = Trace.checked(_family(program), program, *size, asked_registers, has_temporary)
    if temporary == _HELD:
        spare = (f"TMP{'_' * count}" for count in range(len(names)))
        names[-1] = next(name for name in spare if name not in names)
    trace.vocabulary = Vocabulary(tuple(names), tuple(values))
    return trace


def _family(program: list[tuple[int, int, int]]) -> str:
    kinds = {kind for kind, _, _ in program}
    if COPY in kinds:
        return "periodic"
    if INCREMENT in kinds:
        return "solvable"
    targets = {target for _, target, _ in program}
    return "r-trivial" if len(set(program)) == len(targets) else "aperiodic"
