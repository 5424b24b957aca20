"""What reading takes in every suite: hidden reasoning, markup, markers, letters and abstentions.

Every pattern here runs in time linear in the text: repetitions are bounded or possessive.
"""

import re
import unicodedata
from collections.abc import Callable
from string import ascii_uppercase

_THOUGHT = "(?:seed:)?(?:think|thinking|thought|reasoning|reflection|scratchpad)"
_OPENING = (
    rf"(?<=<)(?:{_THOUGHT}>|\|(?:begin_of_thought|START_THINKING)\|>|\|channel\|>analysis)"
    r"|THINK\]|think▷"
)
_CLOSING = (
    rf"(?<=<)(?:/{_THOUGHT}>|\|(?:end_of_thought|END_THINKING)\|>|\|channel\|>final)"
    r"|/THINK\]|/think▷"
)
_THINK = re.compile(rf"[<\[◁](?:(?P<opens>{_OPENING})|{_CLOSING})", re.I)
_QUOTES = ("``", '""', "''", "“”")
_SPECIAL_TOKEN = re.compile(r"<\|[a-z_]{1,24}\|>")
# Symbols that decorate a value, or that have no width.
_ORNAMENTS = re.compile(
    "[\u00ad\u200b-\u200f\u2060\ufe0f\ufeff\u2600-\u27bf\u2b00-\u2bff\U0001f000-\U0001faff]"
)
_TYPOGRAPHY = str.maketrans(
    {
        "−": "-",
        "‑": "-",
        "‐": "-",
        "⟵": "←",
        "⟶": "→",
        "⇒": "→",
        "⟹": "→",
        "↦": "→",
        "➜": "→",
        "➔": "→",
    }
)
_LATEX_SIGNS = {
    "gets": "←",
    "leftarrow": "←",
    "equiv": "≡",
    "leftrightarrow": "↔",
    "to": "→",
    "rightarrow": "→",
    "Rightarrow": "→",
    "mapsto": "→",
    "bmod": " mod ",
}
# Each of these starts with a literal or a set of characters, which lets `re` skip quickly to the
# next candidate.
_MARKUP: list[tuple[re.Pattern[str], str | Callable[[re.Match[str]], str]]] = [
    # Struck out, and HTML.
    (re.compile(r"~~[^~\n]{1,200}~~|</?(?:strong|em|code|span|[bi])>(?!\d{1,18}</)"), ""),
    (re.compile(r"\{,\}"), ","),
    (re.compile(r"#(?<=[a-zA-Z] #)(?=\d)"), ""),
    (re.compile(r"\\(?:stackrel|overset)\s?\{\?\}\s?\{=\}|≟"), "?="),
    (
        re.compile(rf"\\({'|'.join(_LATEX_SIGNS)})(?![a-zA-Z])"),
        lambda match: _LATEX_SIGNS[match[1]],
    ),
    # A box around one value does not begin an answer.
    (re.compile(r"\\boxed\b(?:(?<=[=→←].{6})|(?<=[=→←] .{6}))"), " "),
    (re.compile(r"\\boxed\b|<(?:final_)?answer>", re.I), "\nanswer: "),
    (re.compile(r"\\\\|</(?:final_)?answer>|<br ?/?>|\r\n?|```[a-z]{0,12}\n", re.I), "\n"),
    (re.compile(r"\\(?:begin|end)\{[a-z*]{1,12}\}|\\(?:[a-zA-Z]{2,16}+|[()\[\],;:! ])"), " "),
    (re.compile(r"[{}~&\t](?:(?<=&)nbsp;)?"), " "),
    (re.compile(r"[*`$\"“”\\'_](?<![^\W_]['_](?=[^\W_]))"), ""),  # ' and _ stay inside a word
    (re.compile(r"  +"), " "),
]
_MARKER = re.compile(
    # "Explanation of the answer:" is no marker.
    r"(?<!of the )(?<!of the final )\banswer(?: is| would be)? ?(?::|[–—])"
    r"|\banswer is\b(?! (?:based|derived|obtained|computed|found|consistent)\b)"
    r"|(?<!of the )\bfinal answer\b(?! is| ?[:–—])|^[# ]{0,8}answer ?$",
    re.I | re.M,
)
_HEADING = re.compile(
    r"\bfinal(?: [a-z]{1,12}){0,4} ?:|^[# ]{0,8}final(?: [a-z]{1,12}){1,2} ?$|^[# ]{0,8}result ?:",
    re.I | re.M,
)
CORRECTION = re.compile(
    r"\b(?:wait|actually|oops|sorry|correction|corrected|correcting|mistake|slipped|error|wrong"
    r"|should (?:be|have|read)"
    r"|i meant?|redo|rather|scratch that|second thought|no[,.!])(?![a-z])",
    re.I,
)
_ABSTENTION = re.compile(
    r"\b(?:(?:do ?n[o'’]?t|do not) know(?! (?:if|whether|why|how|scores)\b)"
    r"|(?:can ?not|can['’]t|unable to|not able to|impossible to) (?:be )?(?:[a-z]{1,16}ly )?"
    r"(?:determine|tell|say|answer|trace|track|compute|simulate|work out|keep track)d?"
    r"(?! (?:you )?more\b)"
    r"|no idea|i abstain"
    r"|(?:i am|i['’]m) (?:not sure|unsure)(?! (?:if|whether|why|how|that|this)\b))\b"
    r"|(?:\A|answer:) ?(?:unknown|abstain|idk)\b[ .]{0,2}$",
    re.I | re.M,
)
# Each phrase above has one.
_ABSTENTION_HINTS = (b"know", b"can", b"ble to", b"no idea", b"abstain", b"sure", b"idk")
_LETTER = r"[(\[]?(?:([A-Z])(?![\w'’])|([a-z])(?=[).\]]| ?$))"
_ANSWERED_LETTER = re.compile(
    rf"(?i:\banswer(?: is| would be|(?= ?[:\n]))[ :\n]{{0,4}}+(?:option |choice )?){_LETTER}", re.M
)
_CHOSEN_LETTER = re.compile(
    rf"(?i:\b(?:option|choice|one|it)(?: is| would be|(?= ?:))[ :\n]{{0,4}}+){_LETTER}"
    r"|(?<![\w'’])([A-Z])(?=\)? is (?:the )?(?:correct|right)\b)",
    re.M,
)
_NAMED_LETTER = re.compile(rf"(?i:\b(?:answer|option|choice))[ \n]{{0,4}}+{_LETTER}", re.M)
_ONLY_LETTER = re.compile(r"(?:answer:)?[\s(\[.:]*+([a-z])[\s)\].:]*+", re.I)
_LEADING_LETTER = re.compile(r"^\(?([A-Z])(?:[.)] |[.)]? ?$)", re.M)
_LONE_LETTER = re.compile(r"(?<![\w'’])([A-Z])(?![\w'’])(?! ?(?:\?=|=|<-))")


def _is_quoted(tag: re.Match[str]) -> bool:
    """Whether the tag stands in quotation marks, or in a span of code within its line."""
    before = tag.string[max(0, tag.start() - 80) : tag.start()].rpartition("\n")[2]
    after = tag.string[tag.end() : tag.end() + 80].partition("\n")[0]
    in_code = before.count("`") % 2 == 1 and "```" not in before and "`" in after
    return in_code or before[-1:] + after[:1] in _QUOTES


def visible(text: str) -> tuple[str, bool]:
    """The text outside think tags, and whether one was left open."""
    # gpt-oss's channels, less their special tokens.
    if re.match(r"\s*analysis[A-Z]", text) or "assistantfinal" in text:
        _, closed, answer = text.rpartition("assistantfinal")
        return answer if closed else "", not closed
    text = text.replace("<|begin_of_box|>", "<answer>").replace("<|end_of_box|>", "</answer>")
    kept: list[str] = []
    start, thinking = 0, False
    for tag in _THINK.finditer(text):
        if _is_quoted(tag):
            continue
        if not tag["opens"]:
            if not thinking:  # some chat templates write the opening tag themselves
                kept.clear()
            start, thinking = tag.end(), False
        elif not thinking:
            kept.append(text[start : tag.start()])
            thinking = True
    return _SPECIAL_TOKEN.sub(" ", "\n".join(kept if thinking else [*kept, text[start:]])), thinking


def plain(text: str) -> str:
    """The text without Markdown, LaTeX, JSON punctuation or odd typography.

    A box or answer tag becomes `answer:`.
    """
    if text.lstrip().startswith(('{"', "{\n", "```json")):  # elsewhere, \n starts a LaTeX command
        text = text.replace("\\n", "\n")
    if not text.isascii():
        text = _ORNAMENTS.sub("", unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY))
    for pattern, replacement in _MARKUP:
        text = pattern.sub(replacement, text)
    return text.strip()


def _matches(pattern: re.Pattern[str], hints: tuple[bytes, ...], text: str) -> list[re.Match[str]]:
    """Searches only the lines that hold a hint, in any case. That spares most of a long reply."""
    # One byte a character, so that positions carry over.
    lowered = text.encode("ascii", "replace").lower() + b"\n"
    lines = set()
    for hint in hints:
        end = 0
        while (at := lowered.find(hint, end)) >= 0:
            end = lowered.find(b"\n", at)
            lines.add((lowered.rfind(b"\n", 0, at) + 1, end))
    return [match for start, end in sorted(lines) for match in pattern.finditer(text, start, end)]


def marked_sections(text: str, headings: bool = False) -> list[str]:
    """What follows each answer marker, up to the next one.

    With `headings`, the markers are like `Final state:`.
    """
    markers = (
        _matches(_HEADING, (b"final", b"result"), text)
        if headings
        else _matches(_MARKER, (b"answer",), text)
    )
    ends = [*(marker.start() for marker in markers[1:]), len(text)]
    return [text[marker.end() : end] for marker, end in zip(markers, ends, strict=False)]


def last_doubt(text: str) -> int | None:
    """Where the last phrase like `I don't know` ends."""
    doubts = _matches(_ABSTENTION, _ABSTENTION_HINTS, text)
    return doubts[-1].end() if doubts else None


def read_letter(text: str, choices: int, loose: bool) -> int | None:
    """The index of a lettered choice. `loose` also takes the last capital that stands alone.

    A letter given as the answer beats one that is merely mentioned. Among equals the last wins.
    """

    def last(pattern: re.Pattern[str]) -> re.Match[str] | None:
        offered = ascii_uppercase[:choices]
        found = [x for x in pattern.finditer(text) if _letter(x) in offered and not _is_word(x)]
        return found[-1] if found else None

    answered, chosen = last(_ANSWERED_LETTER), last(_CHOSEN_LETTER)
    if answered and chosen and CORRECTION.search(text, answered.end(), chosen.start()):
        answered = None
    opening = _LEADING_LETTER.match(text)
    is_echo = opening and len(_LEADING_LETTER.findall(text)) > 1  # of the list of choices
    match = (
        _ONLY_LETTER.fullmatch(text)
        or answered
        or chosen
        or (None if is_echo else opening)
        or last(_NAMED_LETTER)
        or (last(_LONE_LETTER) if loose and not is_echo else None)
    )
    if not match or _letter(match) not in ascii_uppercase[:choices] or _is_hedged(match):
        return None
    return ascii_uppercase.index(_letter(match))


def _letter(match: re.Match[str]) -> str:
    return match[match.lastindex or 0].upper()


def _is_hedged(match: re.Match[str]) -> bool:
    at = match.start(match.lastindex or 0)
    return bool(re.search(r"\b[A-Z]\)? or \(?[A-Z]\b", match.string[max(0, at - 7) : at + 9]))


def _is_word(match: re.Match[str]) -> bool:
    """Whether the capital is the `I` of `I think`, the `A` of `A swap`, or a variable's name."""
    after = match.string[match.end() : match.end() + 10]
    is_word = match[1] in ("I", "A") and re.match(
        r" (?!is\b|because\b|since\b|as\b|seems\b)[a-z]", after
    )
    return bool(is_word or re.match(r" ?\??=", after))
