"""Turns an item and a reply into a grade, in the same way for every suite."""

import math
import time
from string import ascii_uppercase

from statebench_lite.errors import InputError
from statebench_lite.records import LEFT_OUT, Grade, Item, Reply, Row
from statebench_lite.suites import SUITES, Answer, replies, stored_row, suite_named


def chat_prompt(item: Item, mode: str) -> str:
    """The one message that a chat model gets."""
    if mode == "choice":
        options = "\n".join(
            f"{letter}. {text}" for letter, text in zip(ascii_uppercase, item.choices or [], strict=False)
        )
        return f"{item.prompt}\n\nWhich of these is right?\n{options}\n\nReply with its letter and nothing else."
    return "\n\n".join(filter(None, (item.prompt, item.instruction)))


def answer_template(item: Item) -> list[str]:
    """The fixed text before, between and after the values of a written answer."""
    suite = suite_named(item.suite)
    if suite is None or not item.answer:
        raise InputError(f"item {item.item_id} is not of one of our suites, so its answer has no template to prefill")
    return suite.write(item, ["\0"] * len(item.answer)).split("\0")


def can_grade(item: Item, reply: Reply) -> bool:
    """Whether we hold what it takes to grade the reply ourselves."""
    if reply.logprobs:
        return item.correct_choice_index is not None
    if reply.response is None:
        return False
    if reply.mode == "choice":
        return bool(item.choices) and item.correct_choice_index is not None
    # Another benchmark knows its own way of reading a reply better than we do.
    return bool(item.answer) and (reply.their_correct is None or (item.suite in SUITES and bool(item.answer_names)))


def grade(item: Item, reply: Reply, their_name: str = "the file") -> Grade:
    suite = suite_named(item.suite)
    options = len(reply.logprobs or item.choices or ())
    chance = 0.0 if suite and reply.mode == "generate" else None
    if options and (reply.mode == "choice" or (suite and suite.closed_answers)):
        chance = 1 / options
    elif reply.mode == "choice" and suite and suite.usual_choices:
        chance = 1 / suite.usual_choices
    status = reply.reply_status
    if status in LEFT_OUT:
        return Grade(status, None, chance=chance)
    if not can_grade(item, reply):
        return Grade(status, status == "ok" and bool(reply.their_correct), chance=chance, graded_by=their_name)

    index, prediction = None, None
    if reply.logprobs:
        tokens = reply.choice_tokens or [1] * options
        scores = [
            -math.inf if math.isnan(s) else s / max(count, 1) for s, count in zip(reply.logprobs, tokens, strict=True)
        ]
        index = scores.index(max(scores))
    else:
        text, unclosed = replies.visible(reply.response or "")
        text = replies.plain(text.replace(item.instruction, "") if item.instruction else text)
        index, prediction = _read(item, text, reply.mode)
        if unclosed and status == "ok":
            status = "truncated"
        if _abstains(item, text, reply.mode):
            index, prediction = None, None
            status = "abstained" if status == "ok" else status
        elif index is None and prediction is None and status == "ok":
            status = "unparsed"

    result = Grade(status, prediction=prediction, choice_index=index, chance=chance)
    if index is not None:
        result.correct = status == "ok" and index == item.correct_choice_index
        if item.choices and item.answer:
            right = index == item.correct_choice_index
            result.prediction = list(item.answer) if right else read_answer(item, replies.plain(item.choices[index]))
    if item.answer and reply.mode == "generate":
        stated = result.prediction if status == "ok" and result.prediction else [None] * len(item.answer)
        result.parts_correct = sum(part == truth for part, truth in zip(stated, item.answer, strict=True))
        result.parts_total = len(item.answer)
        result.variable_accuracy = result.parts_correct / result.parts_total
        result.correct = result.parts_correct == result.parts_total
    return result


def read_answer(item: Item, text: str) -> Answer | None:
    if not item.answer:
        return None
    if item.answer_names and (suite := suite_named(item.suite)):
        return suite.read(item, text)
    stated = (replies.marked_sections(text) or [text])[-1].strip(" .\n")  # another benchmark: the bare answer counts
    if stated.casefold() == " ".join(item.answer).casefold():
        return list(item.answer)
    return [stated, *[None] * (len(item.answer) - 1)] if stated else None


def _read(item: Item, text: str, mode: str) -> tuple[int | None, Answer | None]:
    """A choice's index or, failing that, the answer written out."""
    options = len(item.choices or ()) if item.correct_choice_index is not None else 0
    if mode == "generate":
        prediction = read_answer(item, text)
        return replies.read_letter(text, options, loose=False) if prediction is None else None, prediction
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
    """Whether the reply's last word is that it does not know. A marked answer followed by doubt still counts."""
    if (end := replies.last_doubt(text)) is None:
        return False
    before = replies.marked_sections(text[:end])[-1:]
    return all(_read(item, part, mode) == (None, None) for part in (*before, text[end:]))


def result_row(item: Item, reply: Reply, their_name: str = "the file") -> Row:
    """A row of `results`, less the run's columns."""
    now = time.time()
    graded = vars(grade(item, reply, their_name))
    suite = suite_named(item.suite)
    if suite and not suite.stores_answers:
        graded["prediction"] = None  # a right one is the answer
    return stored_row(item) | vars(reply) | graded | {"sample": reply.attempt, "replied_at": now, "graded_at": now}
