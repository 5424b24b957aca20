import contextlib
import html
import re

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from oracles import interpret, read_lines

import statebench_lite as sb
from statebench_lite.records import Reply
from statebench_lite.suites.grading import grade
from statebench_lite.suites.traces import items, plans
from statebench_lite.suites.traces.rendering.formatting import BUILT_IN, load_format

OWN = """
schema_version: 1
name: switches
vocabulary:
  variables: [no, on, y, 007]
  temporary_variable: spare
  values: [0, 1, 2, 3, 4]
templates:
  task_description: "$num_assignments {steps} on $query_variables cost $$1."
  assign_constant: "$target = $value"
  assign_reference: "${target} = ${source}"
  state_assertion: "$variable ends on $value"
layout:
  prompt_blocks: [program, answer_prompt, task_description]
  block_separator: " | "
  instruction_separator: ", "
  completion_separator: " / "
  trailing_newline: true
"""


@pytest.fixture
def own(tmp_path):
    def write(text=OWN):
        (tmp_path / "own.yaml").write_text(text)
        return str(tmp_path / "own.yaml")

    return write


@pytest.mark.parametrize("format", BUILT_IN)
@pytest.mark.parametrize("filler", [(0, None), (0.3, "easy"), (0.5, "medium"), (0.9, "hard")])
def test_round_trip(format, filler):
    for family, trace in sb.traces(5, 16, 260 if filler[0] < 0.9 else 80).items():
        if not load_format(format).obstacle(family, 16, 100):
            rendering = trace.render(format, *filler)
            for parsed in sb.parse(rendering.prompt()), sb.parse(rendering.prompt(), format):
                assert (
                    parsed.family == family
                    and (parsed.program[:, :2] == trace.program[:, :2]).all()
                )
                assert parsed.render(format).statements() == rendering.statements()
                assert parsed.render(format).completion() == rendering.completion()
            assert format == "ruler" or parsed.instance_id == trace.instance_id


@given(st.floats(0.001, 0.95), st.sampled_from(["easy", "medium", "hard"]))
def test_filler_has_its_count_and_changes_nothing(proportion, level):
    trace = sb.traces(2, 4, 20)["periodic"]
    prompt = trace.prompt("integer-code-modular", proportion, level)
    assert prompt.count("\n//") == max(1, round(26 * proportion / (1 - proportion)))
    assert interpret(prompt) == interpret(trace.prompt())


def test_a_users_file_renders_as_its_schema_says(own):
    rendering = sb.traces(1, 4, 3, num_values=5)["periodic"].render(own())
    names = ["no", "on", "y", "007", "spare"]
    program = ", ".join(
        f"{names[t]} = {names[a] if kind else a}" for kind, t, a in rendering.trace.program.tolist()
    )
    assert rendering.prompt() == f"{program} | 8 {{steps}} on no, on, y, 007, and spare cost $1.\n"
    assert rendering.completion() == " / ".join(
        map("{} ends on {}".format, names, rendering.trace.final_state)
    )


def test_a_users_format_is_graded_and_its_echo_is_not(own, db, tmp_path):
    (item,) = sb.items(
        "traces",
        format=own(),
        family="aperiodic",
        num_variables=4,
        num_values=5,
        lengths=9,
        samples=1,
    )
    assert grade(item, Reply(response=item.choices[item.correct_choice_index])).correct
    assert grade(item, Reply(response=item.prompt)).status == "unparsed"
    sb.run("baseline/last-literal", [item], data=db.path)
    (tmp_path / "own.yaml").unlink()
    assert db.item(item.item_id).prompt == item.prompt


def test_weighted_variants_follow_their_weights(own):
    text = OWN.replace(
        '"$target = $value"',
        '{choices: [{text: "$target A $value", weight: 3}, {text: "$target B $value"}]}',
    )
    prompt = sb.traces(1, 4, 2000, num_values=5)["aperiodic"].prompt(own(text))
    assert (
        prompt.count(" A ") / 2005 == pytest.approx(0.75, abs=0.04)
        and prompt.count(" A ") + prompt.count(" B ") == 2005
    )


@pytest.mark.parametrize("template", ['"TEXT"', '{choices: [{text: "TEXT"}, {text: "TEXT"}]}'])
def test_a_users_filler_fills_every_field_alike_in_an_excerpt(own, tmp_path, template):
    (tmp_path / "corpus.txt").write_text("One. Two. Three.")
    line = template.replace("TEXT", "{$filler_index} $filler_text $variable~$value of $num_values")
    path = own(
        OWN.replace(
            "templates:", f"filler_corpus_path: corpus.txt\ntemplates:\n  filler_hard: {line}"
        )
    )
    rendering = sb.traces(1, 4, 60, num_values=5)["periodic"].render(path, 0.5, "hard")
    whole, excerpt = (
        re.findall(r"{(\d+)} (\w+)\. (\w+)~(\d) of 5", rendering.prompt(most))
        for most in (None, 30)
    )
    assert [int(found[0]) for found in whole] == list(range(1, 67))
    assert " ".join(found[1] for found in whole) in "One Two Three " * 23
    names = rendering.vocabulary.names
    assert [found[2:] for found in whole] == [
        (names[at], str(value)) for _, at, value in rendering.stale_lines()
    ]
    assert excerpt[-1] == whole[-1] and set(excerpt) < set(whole)


def test_upstreams_wording_gives_upstreams_bytes(reference, own):
    """The templates are cut out of a reference prompt, so none of their text is kept here."""
    folder = reference / "statebench/upstream_rows/rendered"
    rows = [
        row
        for path in sorted(folder.glob("spreadsheet*/test.jsonl"))
        for row in read_lines(path)
        if not row["num_filler_lines"]
    ]
    spec, templates = load_format("spreadsheet-cells-modular").spec, {}
    renderings = [
        items.rendering_of(plans.released_examples()[row["example_id"]] | {"format": spec["name"]})
        for row in rows
    ]
    for row, rendering in zip(rows, renderings, strict=True):
        templates["task_description"], program, templates["answer_prompt"] = row["prefix"].split(
            "\n\n"
        )
        for text, (kind, target, argument) in zip(
            re.split(r"(?<=\.) ", program), rendering.trace.program.tolist(), strict=True
        ):
            names = row["surface_variables"]
            text = text.replace(names[target], "$target").replace("100", "$modulus")
            text = (
                text.replace(names[argument], "$source")
                if kind == 1
                else re.sub(r"\d+", "$delta" if kind else "$value", text)
            )
            templates[("assign_constant", "assign_reference", "assign_increment")[kind]] = text
    path = own(
        yaml.dump(
            {
                "name": "theirs",
                "vocabulary": spec["vocabulary"],
                "templates": templates | {"state_assertion": "$variable $value"},
            }
        )
    )
    assert [rendering.trace.prompt(path) for rendering in renderings] == [
        row["prefix"] for row in rows
    ]


def test_a_format_that_cannot_names_one_that_can():
    with pytest.raises(sb.InputError, match=r"no increment.*integer-code-modular"):
        sb.traces()["solvable"].prompt("cube-painting")
    with pytest.raises(sb.InputError, match=r"only 16 variable names.*integer-code"):
        sb.traces(num_variables=17)["periodic"].prompt("people-in-rooms")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("$target = $value", "$target = $valeu", "placeholder.*valeu"),
        ("layout:", "layuot:", "layuot"),
        ("[no, on", "[no, no", "vocabulary.variables: .*repeated"),
        ("name: switches", "name:", "name: Field required"),
        ("schema_version: 1", "schema_version: 2", "schema_version"),
        ("name: switches", "name: !!python/object/apply:print [hello]", "constructor"),
        ("name: switches", "name: " + "[" * 2000, "nested"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_names_the_cause(own, old, new, cause):
    with pytest.raises(sb.InputError, match=f"own.yaml.*{cause}"):
        load_format(own(OWN.replace(old, new)))


def test_a_program_of_ones_own():
    trace = sb.parse("x = 3; y = 7  # start\nkeep = x; x = y; y = keep\nx = (x - 9) % 10")
    assert dict(zip(trace.render().answer_names, trace.final_state, strict=True)) == {
        "x": 8,
        "y": 3,
        "keep": 3,
    }
    for text, cause in (
        ("a <- b;", "never set"),
        ("a <- 1;\nb <- a * 2;", "line 2"),
        ("b <- 1; b <- a; a <- 2;", "no value yet"),
    ):
        with pytest.raises(sb.InputError, match=cause):
            sb.parse(text)
    shown = sb.parse('a = "<script>"; b = a')._repr_html_()
    assert "<script>" not in shown and "&lt;script&gt;" in shown


@given(
    st.lists(
        st.sampled_from(
            [
                "a <- 1;",
                "b <- a;",
                "TMP <- 100;",
                "a <- (a + 9) mod 5;",
                "a <- (a + 1) mod 0;",
                "\n",
                "//",
                "Type 5 into cell A1.",
                "Alice walks into the zoo.",
                "=",
                "é",
            ]
        ),
        max_size=8,
    )
)
def test_any_paste_gives_a_trace_or_a_clear_error(pieces):
    with contextlib.suppress(sb.InputError):
        trace = sb.parse(" ".join(pieces))
        assert all(0 <= value < trace.num_values for value in trace.final_state)
        assert html.escape(trace.render().statements()[0]) in trace._repr_html_()


def test_pasted_code_keeps_its_numbers_and_its_order():
    assert sb.parse("a = 5; b = 200; c = a; a = b").final_state == [200, 200, 5]
    assert sb.parse("```python\na = 1; b = 100; a = b\n```").final_state == [100, 100]
    swap = sb.parse("x = 3; y = 7; t = x; x = y; y = t")
    assert swap.final_state == [7, 3, 3] and sb.diagnose(swap, {"t": 3, "x": 7, "y": 3}).correct
    assert swap.depends_on("x").tolist() == [False, True, False, True, False]
    with pytest.raises(sb.InputError, match="line 1"):
        sb.parse("swap(a, b)\na = 1; b = 2")


@pytest.mark.parametrize(
    "typo",
    ["x < 3;", "x 3", "x: 3", "x -> 3", "x is 3.", "x ?= 3;", "x //= 3", "Let x be 3", "x <- 3 y"],
)
@pytest.mark.parametrize("line", [0, 1, 2])
def test_a_mistyped_line_is_refused_wherever_it_stands(typo, line):
    lines = ["x <- 1;", "y <- 2;", "x <- y;"]
    lines.insert(line, typo)
    with pytest.raises(sb.InputError, match=f"line {line + 2}: cannot read"):
        sb.parse("\n".join(["Run this program of mine:", *lines, "x ?= 2;"]))


@pytest.mark.parametrize("format", ["people-in-rooms", "ruler", "spreadsheet-cells"])
@pytest.mark.parametrize("at", [0, 3])
def test_a_mistyped_sentence_is_refused(format, at):
    statements = sb.traces(1, 3, 6)["periodic"].render(format).statements()
    assert len(sb.parse("\n".join(["My own heading", *statements]))) == len(statements)
    statements[at] = statements[at].replace(" ", " oops ", 2)
    with pytest.raises(sb.InputError, match=f"line {at + 1}: cannot read"):
        sb.parse("\n".join(statements))
