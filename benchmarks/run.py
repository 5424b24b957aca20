"""Prints each speed figure beside a baseline from the same run. Name benchmarks to run only those.

make bench ARGS="traces query"
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import polars as pl

import statebench_lite as sb
from statebench_lite.suites.traces.plans import released_examples

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "statebench_lite"]


def show(work: str, ours: float, baseline: float | None, target: str, unit: str = "s") -> None:
    against = (
        "" if baseline is None else f"baseline {baseline:.3g} {unit}, ratio {ours / baseline:.2f}"
    )
    print(f"{work:<52}{ours:>9.3g} {unit:<3}{against:<40}{target}", flush=True)


def best(work: Callable[[], object], number: int = 1, repeat: int = 5) -> float:
    return min(timeit.repeat(work, number=number, repeat=repeat)) / number


def in_turns(*works: Callable[[], object], number: int = 1, repeat: int = 5) -> list[float]:
    """The best time of each. They take turns, so that a busy spell slows all of them alike."""
    rounds = [[best(work, number, 1) for work in works] for _ in range(repeat)]
    return [min(times) for times in zip(*rounds, strict=True)]


def measured(command: list[object], **options: object) -> tuple[float, float]:
    """A command's seconds and, where /proc tells, the peak megabytes of it and its children."""

    def resident(pid: str) -> float:
        try:
            children = [
                child
                for path in Path(f"/proc/{pid}/task").glob("*/children")
                for child in path.read_text().split()
            ]
            pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
        except OSError:
            return 0
        return pages * os.sysconf("SC_PAGE_SIZE") / 1e6 + sum(map(resident, children))

    started, peak = time.perf_counter(), 0.0
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, **options)
    while process.poll() is None:
        peak = max(peak, resident(str(process.pid)))
        time.sleep(0.02)
    if process.returncode:
        sys.exit(f"failed: {command}")
    return time.perf_counter() - started, peak


def whole_source(length: int, variables: int = 8) -> list[object]:
    return [
        (
            trace.instance_id,
            trace.sensitivity_coverage,
            trace.final_dependency_lengths,
            trace.prompt(),
        )
        for trace in sb.traces(13, variables, length).values()
    ]


def plain_replay(program: list[tuple[int, int, int]]) -> list[int]:
    state = [0] * 9
    for kind, target, argument in program:
        if kind == 0:
            state[target] = argument
        elif kind == 1:
            state[target] = state[argument]
        else:
            state[target] = (state[target] + argument) % 100
    return state


def traces(_: Path) -> None:
    for length, number, target in (64_000, 1, 4.6), (256, 50, 15):
        program = [tuple(row) for row in sb.traces(13, 8, length)["periodic"].program.tolist()]
        ours, loop = in_turns(
            partial(whole_source, length), partial(plain_replay, program), number=number, repeat=200
        )
        show(
            f"One source, {length:,} assignments / plain loop",
            1000 * ours,
            1000 * loop,
            f"ratio at most {target}",
            "ms",
        )
    trace = sb.traces(1, 8, 64_000)["periodic"]
    show(
        "Diagnosis at 64,000 assignments",
        best(lambda: sb.diagnose(trace, list(range(9)))),
        None,
        "under 1 s",
    )


def scale(folder: Path) -> None:
    show(
        "640,000 / 64,000 assignments, 64 variables",
        *in_turns(partial(whole_source, 640_000, 64), partial(whole_source, 64_000, 64)),
        "ratio near 10",
    )
    items, load = folder / "items.jsonl", [*COMMAND, "load", folder / "big.jsonl", "--model", "m"]
    measured([*COMMAND, "generate", "traces", "--lengths", 8, "--samples", 250, "--out", items])
    working = (
        "Let me follow the swaps one at a time. **Step 3:** `a <- b`, so now a = 17 and b = 4.\n"
        * 580
    )
    replies = [
        {"item_id": item["item_id"], "response": f"{working}ANSWER: {item['choices'][0]}"}
        for item in map(json.loads, items.read_text().splitlines())
    ]
    results = []
    for rows in 40_000, 4_000:
        with (folder / "big.jsonl").open("w") as file:
            file.writelines(json.dumps(reply) + "\n" for reply in islice(cycle(replies), rows))
        results.append(measured([*load, "--items", items, "--data", folder / str(rows)]))
    show(
        "Loading and grading 2 GB / 0.2 GB of replies",
        results[0][0],
        results[1][0],
        "ratio at most 10",
    )
    show("  peak memory", results[0][1], results[1][1], "ratio near 1", "MB")


def release(folder: Path) -> None:
    command = [*COMMAND, "generate", "release", "--out", folder / "release.parquet"]
    show(
        "generate release --no-prompts", measured([*command, "--no-prompts"])[0], None, "under 20 s"
    )
    seconds, peak = measured(command)
    show("generate release", seconds, None, "")
    show("  peak memory, all processes", peak, None, "under 1,000 MB", "MB")


def scoring(_: Path) -> None:
    if not find_spec("lm_eval"):
        return print("scoring needs the models extra and lm-eval")
    import torch
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    from statebench_lite.models import Settings
    from statebench_lite.models.checkpoint import Saved
    from statebench_lite.models.huggingface import Runner

    name, items = (
        "HuggingFaceTB/SmolLM2-135M",
        sb.items("traces", lengths=256, samples=4, family="periodic"),
    )
    settings, harness = Settings("choice", 1), HFLM(name, device="cpu", dtype="float32")
    runner = Runner(Saved(name, settings), settings)
    torch.set_grad_enabled(False)
    runner.score(
        sb.items("traces", lengths=8, samples=1)[0]
    )  # both load their weights on first use
    harness.loglikelihood([Instance("loglikelihood", {}, ("a", " b"), 0)], disable_tqdm=True)
    requests = [
        Instance("loglikelihood", {}, (item.prompt, f" {choice}"), 0)
        for item in items
        for choice in item.choices
    ]
    ours, theirs = [], []
    seconds = best(
        lambda: ours.extend(score for item in items for score in runner.score(item).logprobs),
        repeat=1,
    )
    baseline = best(
        lambda: theirs.extend(
            score for score, _ in harness.loglikelihood(requests, disable_tqdm=True)
        ),
        repeat=1,
    )
    torch.set_grad_enabled(True)
    gap = max(abs(a - b) for a, b in zip(ours, theirs, strict=True))
    show(
        "Five choices at 256 assignments / lm-eval",
        seconds,
        baseline,
        f"ratio at most 0.33 (scores differ by {gap:.0e})",
    )


def query(folder: Path) -> None:
    """The rows are synthetic, and exist only for the timing."""
    import duckdb

    from statebench_lite.store import columns_of, folders

    db, connection = sb.open(folder), duckdb.connect()
    for model in range(10):
        made = {
            "model": f"'m{model}'",
            "item_id": "i::varchar",
            "family": "'f' || i % 4",
            "length": "8 << (i // 4 % 14)",
            "correct": "hash(i) % 3 = 0",
        }
        kinds = columns_of("results")
        columns = ", ".join(
            f'({made.get(name, "null")})::{kind} as "{name}"' for name, kind in kinds.items()
        )
        rows = folders.arrow_chunks(connection, f"select {columns} from range(1000000) t(i)")
        folders.write_run(
            db.run_folder(str(model)), folders.describe_run(str(model), [f"m{model}"], "baseline")
        )
        folders.write_part(db.run_folder(str(model)), "results", rows)
    text = "select model, family, length, avg(correct::int) from {} group by all"
    bare = text.format(f"read_parquet('{folder}/runs/*/*.parquet')")
    show(
        "Accuracy over 10 million results / bare DuckDB",
        *in_turns(lambda: db.sql(text.format("results")), lambda: connection.sql(bare).pl()),
        "ratio at most 1.5",
    )


def loading(folder: Path) -> None:
    """Made-up verdicts of 2 and 20 models on the released set, which the first load regenerates."""
    import duckdb

    db, ids = sb.open(folder / "data"), pl.DataFrame({"example_id": list(released_examples())})

    def verdicts(name: str, models: int) -> Path:
        names = pl.DataFrame({"model": [f"{name}-{at}" for at in range(models)]})
        rows = names.join(ids, how="cross").with_columns(
            correct=pl.col("example_id").hash() % 3 == 0
        )
        rows.with_columns(mode=pl.lit("choice")).write_csv(path := folder / f"{name}.csv")
        return path

    def bare(path: Path) -> None:
        joined = f"from '{path}' join '{folder}/items.parquet' using (example_id)"
        duckdb.sql(f"copy ({joined}) to '{folder}/bare.parquet' (compression zstd)")

    show(
        "The first load of 16,320 released ids",
        best(partial(db.load, verdicts("first", 1)), repeat=1),
        None,
        "",
    )
    db.sql("from items").write_parquet(folder / "items.parquet")
    for models in 2, 20:
        paths = [verdicts(f"{models}-{turn}", models) for turn in range(3)]
        ours = min(best(partial(db.load, path), repeat=1) for path in paths)
        title = f"Loading {models * ids.height:,} verdicts / bare DuckDB"
        show(
            title,
            ours,
            best(partial(bare, paths[0]), repeat=3),
            "ratio at most 4" if models == 20 else "",
        )


def many_runs(folder: Path) -> None:
    items, regrading, reloading = sb.items("traces", lengths=8, samples=1), [], []
    for size in 200, 20:
        db = sb.open(folder / f"runs-{size}")
        original = db.run_folder(
            sb.run("baseline/slip-0", items, data=db.path, mode="generate", progress=False).run_id
        )
        for at in range(1, size):
            shutil.copytree(original, db.run_folder(f"copy-{at}"))
        regrading.append(best(db.regrade, repeat=1))
    show("regrade of 200 runs / of 20", *regrading, "ratio at most 10")
    for size in 100, 10:
        db, paths = (
            sb.open(folder / f"loads-{size}"),
            [folder / f"{size}/{at}/results.csv" for at in range(size + 1)],
        )
        for at, path in enumerate(paths):
            path.parent.mkdir(parents=True)
            path.write_text(
                "model,task,id,length,correct\n"
                + "".join(f"m,qa,{at}-{i},8,1\n" for i in range(500))
            )
        db.load(paths[1:])
        reloading.append(best(lambda db=db, path=paths[0]: sb.open(db.path).load(path), repeat=1))
    show("One more results.csv after 100 / after 10", *reloading, "ratio at most 10")


def network(_: Path) -> None:
    """Forwards and backwards on one core, beside OLMo's hybrid with two GDN layers of our size."""
    if not find_spec("transformers"):
        return print("network needs the models extra")
    import torch
    from transformers import OlmoHybridConfig

    from statebench_lite.training.architectures import Architecture
    from statebench_lite.training.fitting import logits_and_labels
    from statebench_lite.training.recipe import has_bfloat16
    from statebench_lite.training.repeating import repeatable
    from statebench_lite.training.tasks.next_token import NextToken

    task = NextToken(condition="periodic")
    recipe, size = task.usual_recipe, {"hidden_size": 96, "intermediate_size": 128}
    size |= {"linear_key_head_dim": 32, "linear_value_head_dim": 64}
    config = OlmoHybridConfig(**size, num_hidden_layers=2, num_attention_heads=2)
    config.layer_types = ["linear_attention"] * 2
    ours, theirs = (
        Architecture.of(x, task.kind).network(recipe, task.words, task.outputs, 0)
        for x in ("gdn-pm", config)
    )

    def both_ways(module: Any, batch: Any, is_bfloat16: bool) -> None:
        with torch.autocast("cpu", enabled=is_bfloat16):
            logits, labels = logits_and_labels(module, batch)
        torch.nn.functional.cross_entropy(logits, labels).backward()

    for length in 16, 256:
        batch = task.batch(task.rows(length, recipe.batch_tokens // task.size(length)))
        kinds = {False, has_bfloat16(ours.device)}
        works = [partial(both_ways, x, batch, kind) for x in (ours, theirs) for kind in kinds]
        with repeatable():
            times = [1000 * seconds for seconds in in_turns(*works, repeat=10)]
        own, other = min(times[: len(kinds)]), min(times[len(kinds) :])  # each in its faster type
        target = f"ratio at most 0.2: {other / own:.1f} times as fast"
        show(
            f"GDN± on {tuple(batch.tokens.shape)} tokens / OLMo's hybrid", own, other, target, "ms"
        )


def learning(folder: Path) -> None:
    """Ever larger budgets, until GDN± is 97% exact on validation traces of 256 assignments."""
    if not find_spec("torch"):
        return print("learning needs the models extra")
    from statebench_lite.suites.grading import grade
    from statebench_lite.training.architectures import Architecture
    from statebench_lite.training.jobs import Job
    from statebench_lite.training.repeating import repeatable
    from statebench_lite.training.tasks.next_token import NextToken

    task = NextToken(condition="periodic")
    items = sb.items("traces", family="periodic", lengths=256, num_variables=task.counts, seed=500)
    for steps in 1700, 2500, 4000:
        recipe, started = replace(task.usual_recipe, steps=steps), time.process_time()
        with repeatable():
            trained = Job(Architecture.of("gdn-pm", task.kind), task, recipe, 100, folder).trained()
            seconds, replies = time.process_time() - started, task.replies(trained, items)
        right = [grade(x, own["generate"]).correct for x, own in zip(items, replies, strict=True)]
        reached = f"{statistics.mean(right):.0%} exact after {seconds:.0f} CPU seconds"
        tokens = trained.history[-1]["tokens"] / 1e6
        show("Tokens for GDN± on General finite", tokens, None, f"97% by 3M: {reached}", "M")
        if statistics.mean(right) >= 0.97:
            break


def slots(folder: Path) -> None:
    if not find_spec("torch"):
        return print("slots needs the models extra")
    loading = f"import statebench_lite as sb; net = sb.network('Slots [periodic]', data='{folder}')"
    test = f"""{loading}
items = sb.items("strict", family="periodic", lengths=10**6, num_variables=16, samples=1)
assert sb.run(net, items, mode="generate", data="{folder}", progress=False).correct == 1"""
    seconds, peak = measured([sys.executable, "-c", test])
    show("Slots on 1,000,000 assignments", peak, None, f"at most 2,000 MB ({seconds:.0f} s)", "MB")
    seconds, _ = measured([sys.executable, "-c", f"{loading}; assert sb.prove(net).holds"])
    show("Its proof, with starting Python", seconds, None, "under 60 s")


def figures(folder: Path) -> None:
    measured([*COMMAND, "init", folder])
    serial = measured([*COMMAND, "figures", "--force", "--jobs", 1], cwd=folder)[0]
    show(
        "All figures / one after another",
        measured([*COMMAND, "figures", "--force"], cwd=folder)[0],
        serial,
        "at most 45 s",
    )
    show(
        "  with nothing changed", measured([*COMMAND, "figures"], cwd=folder)[0], None, "under 3 s"
    )


def startup(_: Path) -> None:
    def seconds(*arguments: str) -> float:
        return best(
            lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        )

    polars = seconds("-c", "import polars")
    show(
        "import statebench_lite / import polars",
        seconds("-c", "import statebench_lite"),
        polars,
        "under 0.5 s",
    )
    show(
        "--help / import polars", seconds("-m", "statebench_lite", "--help"), polars, "under 0.5 s"
    )


def browser(folder: Path) -> None:
    sys.path.append(str(ROOT / "tests"))
    from servers import chromium, lab_page, nudge, redrawn, run_notebook

    if not (find_spec("playwright") and chromium()):
        return print("browser needs Playwright and Chromium")
    measured([*COMMAND, "init", folder])
    with lab_page(folder) as page:
        run_notebook(page)
        redrawn(page, nudge(page, "Length"))
        short = statistics.median(redrawn(page, nudge(page, "Seed")) for _ in range(7))
        redrawn(page, nudge(page, "Length", "End"))
        for label in "Step", "Seed", "Variables":
            times = [redrawn(page, nudge(page, label)) for _ in range(7)]
            show(
                f"Redraw at 64,000 after {label} / at 16 after Seed",
                statistics.median(times),
                short,
                f"under 150 ms (slowest {max(times):.0f})",
                "ms",
            )


if __name__ == "__main__":
    works = (
        traces,
        release,
        scoring,
        network,
        learning,
        slots,
        query,
        loading,
        many_runs,
        figures,
        startup,
        browser,
        scale,
    )
    benchmarks = {work.__name__: work for work in works}
    for chosen in sys.argv[1:] or benchmarks:
        if chosen not in benchmarks:
            sys.exit(f"Choose from: {', '.join(benchmarks)}")
        with tempfile.TemporaryDirectory() as scratch:
            benchmarks[chosen](Path(scratch))
