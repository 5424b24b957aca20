import os
import random
import shutil
import signal
import subprocess
import sys
import time

import pytest
from conftest import COMMAND
from oracles import write_lines

import statebench_lite as sb
from statebench_lite.cli import main

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses signals and resource limits")
TRAIN = "train --architecture gdn-pm,transformer-rope --family periodic --steps 20"
TRAIN += " --learning-rates 0.01 --train-length 16 --test-length 16 --jobs 1"


def stored(folder):
    return sb.open(folder / "data").sql(
        "select * exclude (replied_at, graded_at) from results "
        "order by run_id, model, item_id, mode, attempt"
    )


def begin(folder, samples):
    """A file of items, and a store with one run on them."""
    items = sb.items("traces", samples=samples)
    path = write_lines(folder / "items.jsonl", [item.row() for item in items])
    sb.run("baseline/chance", path, data=folder / "data")


def kill_at_random(command, folder, seconds, check):
    rng = random.Random(0)
    for share in sorted(rng.uniform(0.4, 0.9) for _ in range(2)):
        process = subprocess.Popen(
            [*COMMAND, *command.split()],
            cwd=folder,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        time.sleep(seconds * share)
        process.kill()
        process.wait()
        check()


@pytest.mark.parametrize(
    "command",
    ["run baseline/slip-0.1 ../items.jsonl", "load ../replies.jsonl", TRAIN],
    ids=lambda text: text.split()[0],
)
def test_a_killed_command_ends_as_an_unbroken_one(cli, tmp_path, command):
    if command == TRAIN:
        pytest.importorskip("torch")
    items = sb.items("traces", samples=250, lengths=8, num_variables=4, prompts=False)
    write_lines(tmp_path / "items.jsonl", [item.row() for item in items])
    write_lines(
        tmp_path / "replies.jsonl",
        [{"model": "m", "family": "a", "length": i, "correct": i % 2} for i in range(20_000)],
    )
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    whole.mkdir(), broken.mkdir()
    started = time.monotonic()
    cli(*command.split(), cwd=whole)
    heights = []
    kill_at_random(
        command, broken, time.monotonic() - started, lambda: heights.append(stored(broken).height)
    )
    cli(*command.split(), cwd=broken)
    assert (
        heights == sorted(heights) and stored(broken).equals(stored(whole)) and stored(whole).height
    )
    assert not command.startswith("load") or set(heights) <= {0, 20_000}


def test_a_killed_generate_leaves_the_old_file(tmp_path):
    (path := tmp_path / "items.jsonl").write_text("the old items")
    command = [*COMMAND, "generate", "traces", "--out", path, "--samples", "100000", "--jobs", "1"]
    process = subprocess.Popen(command)
    while sum(file.stat().st_size for file in tmp_path.iterdir()) < 1000 and process.poll() is None:
        time.sleep(0.05)
    process.kill()
    assert process.wait() == -signal.SIGKILL and path.read_text() == "the old items"


def test_ctrl_c_in_a_query_shows_no_traceback(tmp_path):
    query = f"copy (select 1) to '{tmp_path}/begun.csv';"
    query += "select count(*) from range(10000000000000) where random() < 0"
    process = subprocess.Popen(
        [*COMMAND, "sql", query], cwd=tmp_path, stderr=subprocess.PIPE, text=True
    )
    while not (tmp_path / "begun.csv").exists() and process.poll() is None:
        time.sleep(0.05)
    time.sleep(0.5)
    process.send_signal(signal.SIGINT)
    try:
        assert "Traceback" not in process.communicate(timeout=30)[1] and process.returncode == 130
    finally:
        process.kill()


def test_a_full_disk_is_an_error_and_loses_nothing(cli, tmp_path):
    import resource

    begin(tmp_path, samples=2)
    before = stored(tmp_path)
    for command in (
        "run baseline/first-value items.jsonl",
        "load items.jsonl",
        "generate traces --out items.jsonl",
    ):
        message = cli(
            *command.split(),
            status=1,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000)),
        )
        assert "error:" in message and "too large" in message
    assert stored(tmp_path).equals(before) and not list(tmp_path.rglob("*.tmp"))
    assert "48 new" in cli("run", "baseline/first-value", "items.jsonl")


def test_a_read_only_store_can_be_read(cli, tmp_path):
    prefix = (
        ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    )  # so that permissions bind root
    if prefix and not shutil.which("setpriv"):
        pytest.skip("needs setpriv when run as root")
    begin(tmp_path, samples=1)
    subprocess.run(["chmod", "-R", "a-w", tmp_path / "data"], check=True)
    assert "baseline/chance" in cli("summary", prefix=prefix)
    assert "Permission denied" in cli(
        "run", "baseline/first-value", "items.jsonl", status=1, prefix=prefix
    )
    subprocess.run(["chmod", "-R", "u+w", tmp_path / "data"], check=True)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("sample peroidic", "Did you mean 'periodic'"),
        ("sample periodic --format missing.yaml", "missing.yaml"),
        ("generate traces --out a.csv", ".jsonl or .parquet"),
        ("generate traces --out a.jsonl --lengths 8,x", "--lengths"),
        ("generate traces --out a.jsonl --shard 4/4", "--shard"),
        ("generate stories --out a.jsonl --num-variables 4", "num-variables"),
        ("run baseline/chance missing.jsonl", "missing.jsonl"),
        ("load missing", "no such file"),
        ("sql nonsense", "syntax error"),
        ("summary --by colour", "colour"),
        ("lab", "statebench-lite init"),
    ],
)
def test_a_mistake_gets_a_message(tmp_path, monkeypatch, command, cause):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["statebench-lite", *command.split()])
    with pytest.raises(SystemExit) as end:
        main()
    assert end.value.code.startswith("error: ") and cause in end.value.code
