import pytest
from hypothesis import given
from hypothesis import strategies as st

import statebench_lite as sb
from statebench_lite.records import STATUSES, Item, Reply
from statebench_lite.suites.grading import chat_prompt, grade
from statebench_lite.suites.traces.rendering.formatting import BUILT_IN

CHOICES = [f"a ?= {a}; b ?= {b}; TMP ?= 3;" for a, b in ((3, 7), (7, 3), (1, 3), (7, 1), (9, 9))]
ITEM = Item(
    "x",
    suite="traces",
    answer=["7", "3", "3"],
    answer_names=["a", "b", "TMP"],
    choices=CHOICES,
    correct_choice_index=1,
)
RIGHT = [
    "ANSWER: a ?= 7; b ?= 3; TMP ?= 3;",
    "**Answer:** `a = 07`, **b** = 3, TMP: 003.",
    "Answer: a=1; b=1; TMP=1\nWait, that is wrong.\nAnswer: a=7; b=3; TMP=3",
    "Answer: a=1, b=1, TMP=1. No, I slipped. It should be a=7, b=3, TMP=3",
    "<think>ANSWER: a ?= 1; b ?= 1; TMP ?= 1;</think>a=7 b=3 TMP=3",
    "I use no `<think>` tag here.\na=7 b=3 TMP=3",
    'a=7 b=3 TMP=3, and I never wrote "</think>" or `a </think> b`.',
    "a=1 b=1 TMP=1</think>a=7 b=3 TMP=3",
    "ANSWER:\n- a: 7\n- b: 3\n- tmp: 3\n\nNote that a = 3 held only at the start.",
    '```json\n{"a": 7, "b": "3", "TMP": 3}\n```',
    r"$\boxed{a \stackrel{?}{=} 7;\ b = 3,\quad \text{TMP} = \mathbf{3}}$",
    "\\[\\begin{aligned} a &= 7 \\\\ b &= 3 \\\\ \\mathrm{TMP} &= 3 \\end{aligned}\\]",
    "| name | value |\n|---|---|\n| a | 7 |\n| b | 3 |\n| TMP | 3 |",
    "In the end a is 7, whereas b holds 3, and finally TMP equals 3.",
    "Start: a=3, b=7, TMP=0\nThen TMP = 3\nthen a = 7\nand last of all b = 3",
    "I don't know yet. Let me see.\nANSWER: a ?= 7; b ?= 3; TMP ?= 3;\nI'm not sure.",
    "The answer is [7, 3, 3]",
    "Answer: B",
    "ANSWER: a ?= <7>; b ?= <3>; TMP ?= <3>;",
    "a: 3 → 9 → 7\nb: 7 -> 3\nTMP: 0 → 3",
    "a = (99 + 8) mod 100 = 7; b = TMP = 3",
    "Start: a=3, b=7, TMP=0\nFinal: (a, b, TMP) = (7, 3, 3)",
    "| Step | a | b | TMP |\n|---|---|---|---|\n| 0 | 3 | 7 | 0 |\n| 3 | 7 | 3 | 3 |",
    '{"answer": "a = 7\\nb = 3\\nTMP = 3"}',
    "- a – 7\n- b – 3\n- TMP – 3",
    "ANSWER: a=7, b=3, TMP=3\nThis answer is based on the initial values a=3, b=7, TMP=0.",
    "Final answer: a=7, b=3, TMP=3\n\nExplanation of the final answer:\na=3, b=7, TMP=0",
    "<final_answer>a=7, b=3, TMP=3</final_answer>\nStart: a=3, b=7, TMP=0",
    "<|begin_of_box|>a=7, b=3, TMP=3<|end_of_box|>\nStart: a=3, b=7, TMP=0",
    "Answer — a=7, b=3, TMP=3\nStart: a=3, b=7, TMP=0",
    "Result: a=7, b=3, TMP=3\n\nSteps:\n1. a = 3\n2. b = 7",
    "ANSWER: a=7, b=3, TMP=3\nIf the swap had been wrong we would get a=3, b=7, TMP=0",
    "ANSWER: a=7, b=1, TMP=3\nCorrection: b = 3.",
    "a = ~~1~~ 7; <b>b</b> = 3; TMP&nbsp;= 3",
    "Final values:\na = 7 (from b = 7)\nb = 3  # once a = 3\nTMP = 3 (from a = 3)",
    "| Variable | Value | Last set at step |\n|-|-|-|\n"
    "| a | 7 | 4 |\n| b | 3 | 5 |\n| TMP | 3 | 3 |",
    "a, b, TMP = 7, 3, 3",
    '[{"variable": "a", "value": 7}, {"variable": "b", "value": 3}, '
    '{"variable": "TMP", "value": 3}]',
    "a = 7; b = 3; TMP = 3\n\nI cannot tell you more without running it.",
]


@pytest.mark.parametrize("text", RIGHT)
def test_right_answers_are_read(text):
    assert grade(ITEM, Reply(response=text)).correct


@pytest.mark.parametrize(
    ("text", "status", "parts"),
    [
        ("a=7; b=3; TMP=3\nANSWER: a ?= 3; b ?= 7; TMP ?= 3;", "ok", 1),
        ("ANSWER: a ?= 7; b ?= 3;", "ok", 2),
        ("a = -7; b = 3.5; TMP = 3", "ok", 1),
        ("a = 7,000; b = 3; TMP = 3", "ok", 2),
        ("a = 7\n| 2nd | 3 |\n| spare | 3 |", "unparsed", 0),
        ("a = 7 or 3; b = 3; TMP = 3", "ok", 2),
        ("<think>a=7 b=3 TMP=3", "truncated", 0),
        ("a <- 7; b <- 3; TMP <- 3;", "unparsed", 0),
        ("ANSWER: a ?= <value>; b ?= <value>; TMP ?= <value>;", "unparsed", 0),
        ("", "unparsed", 0),
        ("At first a=7, b=3, TMP=3.\nThe answer is [5, 4].", "unparsed", 0),
        ("I don't know", "abstained", 0),
        ("a = 7 at first. After that, I do not know.", "abstained", 0),
        ("Answer: a=7, b=3, TMP=3\nAnswer: I don’t know", "abstained", 0),
    ],
)
def test_other_answers(text, status, parts):
    result = grade(ITEM, Reply(response=text))
    assert (result.status, result.correct, result.parts_correct) == (status, False, parts)


@pytest.mark.parametrize(
    "doubt",
    [
        *(
            "I DO NOT KNOW",
            "It cannot be determined",
            "I can’t tell",
            "Unable to say",
            "It is impossible to answer",
        ),
        *("No idea", "I abstain", "I'm not sure", "I am unsure", "Answer: unknown", "Answer: IDK"),
    ],
)
def test_an_abstention_is_found_between_other_lines(doubt):
    text = "İ → ß\n" * 40 + doubt + "\nSorry."  # lower case and UTF-8 both lengthen the first lines
    assert grade(ITEM, Reply(response=text)).status == "abstained"
    assert grade(
        ITEM, Reply(response=f"{text}\nANSWER: a=7, b=3, TMP=3\nAt first a=3 and b=7")
    ).correct


@pytest.mark.parametrize(
    ("text", "index"),
    [
        *[
            (text, 1)
            for text in (
                "B",
                "(b).",
                "**B**",
                "The answer is (B).",
                "Answer: A\nAnswer: B",
                r"\boxed{B}",
                CHOICES[1],
            )
        ],
        *[
            (text, 1)
            for text in (
                f"B. {CHOICES[1]}",
                "A swap happens, so I pick B",
                "Answer: B, since option C is off",
            )
        ],
        *[
            (text, 1)
            for text in (
                "Answer: Option B\n\nOption D is off.",
                "Answer: B\nAnswer D ignores the swap.",
            )
        ],
        *[
            (text, 1)
            for text in (
                "The right option is B. Option D is off.",
                "B. Option D is off.",
                "B\n\nD is off.",
            )
        ],
        *[(text, 1) for text in ("B is correct, not D.", "Answer: D\nWait, no. It is B.")],
        *[
            (text, None)
            for text in (
                "Answer: B or D",
                "I don't know",
                "F",
                "A swap happens.",
                "The answer is a mystery",
            )
        ],
    ],
)
def test_letters(text, index):
    assert grade(ITEM, Reply("choice", response=text)).choice_index == index


def test_large_values_may_group_their_thousands():
    (item,) = sb.items("traces", format="ruler", family="periodic", lengths=8, samples=1)
    text = "; ".join(
        f"{name} = {int(value):,}"
        for name, value in zip(item.answer_names, item.answer, strict=True)
    )
    assert grade(item, Reply(response=text)).correct
    assert grade(item, Reply(response=text.replace(",", "{,}"))).correct


def test_of_a_chain_of_words_the_last_is_the_answer():
    (item,) = sb.items("traces", format="people-in-rooms", family="periodic", lengths=8, samples=1)
    chains = zip(item.answer_names, item.answer[::-1], item.answer, strict=True)
    assert grade(
        item, Reply(response="\n".join(f"{name}: {was} → {now}" for name, was, now in chains))
    ).correct


@pytest.mark.parametrize(
    ("family", "text", "stated"),
    [
        ("count", "Emil has four olives (7 - 3).", "4"),
        ("count", "Emil has 4 olives and 5 figs after step 2. No one ate any.", "4"),
        ("count", "He had 7 olives and gave 3 olives away, which leaves 4.", "4"),
        ("count", "ANSWER: 7 - 3 = 4", "4"),
        ("count", "ANSWER: -4", "-4"),
        ("count", "ANSWER: 4.5", None),
        ("location", "**Drawer**\n\nEmil moved it to the vase, and Lena moved it again.", "drawer"),
        ("location", "ANSWER: kitchen\nIt was in the drawer earlier.", None),
        ("location", "It is in the vase or the drawer.", None),
    ],
)
def test_story_answers(family, text, stated):
    item = Item("x", suite="stories", family=family, answer=["4"], answer_names=["olives"])
    assert grade(item, Reply(response=text)).prediction == (stated and [stated])


def test_labelled_rows_outrank_a_later_bare_grid():
    (item,) = sb.items("automata", family="LIFE", seed=1, samples=1)
    labelled = "\n".join(f"ROW{at}: {row}" for at, row in enumerate(item.answer, 1))
    assert grade(
        item, Reply(response=labelled + "\nFor reference, an earlier step:\n" + "1010101\n" * 7)
    ).correct


def test_a_cut_off_reply_is_wrong_and_an_error_is_left_out():
    assert grade(ITEM, Reply(response=RIGHT[0], reply_status="truncated")).correct is False
    assert grade(ITEM, Reply(reply_status="error")).correct is None


def test_likelihood_is_ranked_per_token():
    reply = Reply("choice", logprobs=[-10, -12, -30, -30, -30], choice_tokens=[5, 12, 5, 5, 5])
    assert grade(ITEM, reply).choice_index == 1


@pytest.mark.parametrize("format", BUILT_IN)
def test_each_formats_sentences_are_read_and_its_echo_is_not(format):
    for item in sb.items(
        "traces",
        format=format,
        num_variables=12,
        lengths=30,
        samples=2,
        filler_proportion=0.4,
        filler_distraction="hard",
    ):
        graded = [grade(item, Reply(response=choice)) for choice in item.choices]
        assert [one.correct for one in graded] == [
            index == item.correct_choice_index for index in range(5)
        ]
        assert all(None not in one.prediction for one in graded)
        assert grade(item, Reply(response=chat_prompt(item, "generate"))).status == "unparsed"
        assert (
            grade(item, Reply("choice", response=chat_prompt(item, "choice"))).status == "unparsed"
        )


ONE_OF_EACH = [
    ITEM,
    sb.items("stories", lengths=6, samples=1)[1],
    sb.items("automata", samples=1)[0],
]
PIECES = [
    "a",
    " ",
    "=",
    "7",
    "Answer:",
    "<think>",
    "</think>",
    "\n",
    "ROW1:",
    "0101010",
    "[",
    "\\boxed{",
    "*",
    "(",
    "_",
    "I ",
    "9" * 50,
    "not ",
    "a = ",
    "1 → ",
    "| a | b | TMP ",
    "(a, b",
    "a, ",
    "a = 1 (",
    "if ",
    "1. ",
]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=4), max_size=25).map("".join))
def test_any_text_gets_a_grade(text):
    for item in ONE_OF_EACH:
        assert all(
            grade(item, Reply(mode, response=text)).status in STATUSES
            for mode in ("generate", "choice")
        )


@pytest.mark.parametrize("piece", PIECES)
def test_a_huge_repetitive_reply_is_read(piece):
    """A pattern that backtracks would not finish on these."""
    assert not any(
        grade(item, Reply(response=piece * (60_000 // len(piece)))).correct for item in ONE_OF_EACH
    )
