"""Turns an item and a reply into a grade, in the same way for every suite."""

import math
import re
import time
from string import ascii_uppercase

from statebench_lite.errors import InputError
from statebench_lite.records import LEFT_OUT, Grade, Item, Reply, Row
from statebench_lite.suites import SUITES, Answer, declaration_of, replies, stored_row, suite_named


def chat_prompt(item: Item, mode: str) -> str:
    """The one message that a chat model gets."""
    if mode == "choice":
        lettered = zip(ascii_uppercase, item.choices or [], strict=False)
        options = "\n".join(f"{letter}. {text}" for letter, text in lettered)
        question = f"Which of these is right?\n{options}"
        return f"{item.prompt}\n\n{question}\n\nReply with its letter and nothing else."
    return "\n\n".join(filter(None, (item.prompt, item.instruction)))


def answer_template(item: Item) -> list[str]:
    """The fixed text before, between and after the values of a written answer."""
    suite = suite_named(item.suite)
    if suite is None or not item.answer:
        raise InputError(
            f"item {item.item_id} is not of one of our suites, so its answer has no template to "
            "prefill"
        )
    return suite.write(item, ["\0"] * len(item.answer)).split("\0")


def can_grade(item: Item, reply: Reply, match: str | None = None) -> bool:
    """Whether we hold what it takes to grade the reply ourselves."""
    if reply.logprobs:
        return item.correct_choice_index is not None
    if reply.response is None:
        return False
    if reply.mode == "choice":
        return bool(item.choices) and item.correct_choice_index is not None
    # Another benchmark knows its own way of reading a reply better than we do, unless the user
    # names one.
    ours = item.suite in SUITES and bool(item.answer_names or item.recipe)
    return bool(item.answer) and (reply.their_correct is None or ours or match is not None)


def _chance(item: Item, reply: Reply) -> float | None:
    declared, options = declaration_of(item.suite), len(reply.logprobs or item.choices or ())
    if options and (reply.mode == "choice" or (declared and declared.closed_answers)):
        return 1 / options
    return declared.usual_chance(reply.mode) if declared else None


def _likeliest(reply: Reply) -> int | None:
    """The choice with the highest log-probability per token. None if the scores rank none."""
    logprobs = reply.logprobs or []
    has_broken_score = any(math.isnan(score) or score == math.inf for score in logprobs)
    if has_broken_score or max(logprobs) == -math.inf:
        return None
    counts = reply.choice_tokens or [1] * len(logprobs)
    scores = [score / max(count, 1) for score, count in zip(logprobs, counts, strict=True)]
    return scores.index(max(scores))


def _read_reply(item: Item, reply: Reply, match: str | None) -> Grade:
    """The status, and the choice or answer that the reply's text gives."""
    text, unfinished = replies.visible(reply.response or "")
    text = replies.plain(text.replace(item.instruction, "") if item.instruction else text)
    index, prediction = _read(item, text, reply.mode)
    is_loose = match == "contains" and reply.mode == "generate" and not item.answer_names
    if is_loose and _contains(item, text):
        prediction = list(item.answer or [])
    status = "truncated" if unfinished and reply.reply_status == "ok" else reply.reply_status
    # The right answer may itself be "unknown".
    is_their_answer = prediction and prediction == item.answer and not item.answer_names
    if not is_their_answer and _abstains(item, text, reply.mode):
        return Grade("abstained" if status == "ok" else status)
    if index is None and prediction is None and status == "ok":
        return Grade("unparsed")
    return Grade(status, prediction=prediction, choice_index=index)


def grade(
    item: Item, reply: Reply, their_name: str = "the file", match: str | None = None
) -> Grade:
    """`match` is `exact` or `contains`, for another benchmark's items."""
    chance, status = _chance(item, reply), reply.reply_status
    if status in LEFT_OUT:
        return Grade(status, None, chance=chance)
    if not can_grade(item, reply, match):
        correct = status == "ok" and bool(reply.their_correct)
        return Grade(status, correct, chance=chance, graded_by=their_name)
    if reply.logprobs:
        result = Grade(status, choice_index=_likeliest(reply))
    else:
        result = _read_reply(item, reply, match)
    if reply.logprobs and result.choice_index is None:
        return Grade("error", None, chance=chance)
    result.chance, read = chance, result.status == "ok"
    if (index := result.choice_index) is not None:
        right = index == item.correct_choice_index
        result.correct = read and right
        if item.choices and item.answer:
            result.prediction = (
                list(item.answer)
                if right
                else read_answer(item, replies.plain(item.choices[index]))
            )
    if item.answer and reply.mode == "generate":
        stated = result.prediction if read and result.prediction else [None] * len(item.answer)
        pairs = zip(stated, item.answer, strict=True)
        result.parts_correct = sum(part == truth for part, truth in pairs)
        result.parts_total = len(item.answer)
        result.variable_accuracy = result.parts_correct / result.parts_total
        result.correct = result.parts_correct == result.parts_total
    return result


def _bare(text: str) -> str:
    """Another benchmark's answer: what follows the last marker, or else the whole reply."""
    return (replies.marked_sections(text) or [text])[-1].strip(" .\n")


def _contains(item: Item, text: str) -> bool:
    wanted = (re.escape(replies.plain(part).strip(" .")) for part in item.answer or [])
    return all(
        re.search(rf"(?<!\w)(?<!\d[.,]){part}(?!\w|[.,]\d)", _bare(text), re.I) for part in wanted
    )


def read_answer(item: Item, text: str) -> Answer | None:
    """The answer in a reply's plain text, as the item's suite reads it."""
    if not item.answer:
        return None
    if (item.answer_names or item.recipe) and (suite := suite_named(item.suite)):
        return suite.read(item, text)
    stated = _bare(text)
    if stated.casefold() == replies.plain(" ".join(item.answer)).strip(" .").casefold():
        return list(item.answer)
    return [stated, *[None] * (len(item.answer) - 1)] if stated else None


def _read(item: Item, text: str, mode: str) -> tuple[int | None, Answer | None]:
    """A choice's index or, failing that, the answer written out."""
    options = len(item.choices or ()) if item.correct_choice_index is not None else 0
    if mode == "generate":
        prediction = read_answer(item, text)
        letter = replies.read_letter(text, options, loose=False) if prediction is None else None
        return letter, prediction
    index = replies.read_letter(text, options, loose=False)
    if index is None and (prediction := read_answer(item, text)):
        stated = [read_answer(item, replies.plain(choice)) for choice in item.choices or []]
        listed = sum(replies.plain(choice) in text for choice in item.choices or [])
        if prediction in stated and listed < 2:
            return stated.index(prediction), None
        if listed > 1:
            return None, None
    return replies.read_letter(text, options, loose=True) if index is None else index, None


def _abstains(item: Item, text: str, mode: str) -> bool:
    """Whether the reply's last word is that it does not know.

    A marked answer followed by doubt still counts.
    """
    if (end := replies.last_doubt(text)) is None:
        return False
    before = replies.marked_sections(text[:end])[-1:]
    return all(_read(item, part, mode) == (None, None) for part in (*before, text[end:]))


def stored_grade(
    item: Item, reply: Reply, their_name: str = "the file", match: str | None = None
) -> Row:
    """The grade's columns as the store keeps them."""
    graded = vars(grade(item, reply, their_name, match))
    suite = suite_named(item.suite) if graded["prediction"] else None
    if suite and not suite.stores_answers:
        graded["prediction"] = None  # a right one is the answer
    return graded


def result_row(item: Item, reply: Reply) -> Row:
    """A row of `results`, less the run's columns."""
    times = dict.fromkeys(("replied_at", "graded_at"), time.time())
    row = stored_row(item) | vars(reply) | stored_grade(item, reply)
    return row | {"sample": reply.attempt} | times
