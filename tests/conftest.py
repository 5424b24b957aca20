import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

import statebench_lite as sb

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "statebench_lite"]
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
os.environ.pop("STATEBENCH_LITE_DATA", None)
os.environ.setdefault("OMP_NUM_THREADS", "1")


def _forbid_skip(report):
    if report.skipped and os.environ.get("STATEBENCH_LITE_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"a skip is not allowed here: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _forbid_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _forbid_skip((yield))


def pytest_terminal_summary(terminalreporter):
    """Lists the skipped tests, so that CI can run them once it has the extras."""
    if file := os.environ.get("STATEBENCH_LITE_SKIPPED"):
        skipped = {report.nodeid for report in terminalreporter.stats.get("skipped", [])}
        Path(file).write_text("".join(f"{name}\n" for name in sorted(skipped)))


@pytest.fixture(scope="session")
def reference():
    if not (folder := os.environ.get("STATEBENCH_LITE_REFERENCE")):
        pytest.skip("STATEBENCH_LITE_REFERENCE does not name the folder of reference data")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def first_seeds(tmp_path_factory):
    """The shipped store with one seed of each network, since a query pays for every file."""
    later = shutil.ignore_patterns("*-seed-[1-9]-*", "cache", "checkpoints")
    return shutil.copytree(ROOT / "data", tmp_path_factory.mktemp("shipped") / "data", ignore=later)


@pytest.fixture
def db(tmp_path):
    return sb.open(tmp_path / "data")


@pytest.fixture
def cli(tmp_path):
    """Runs the command in the test's folder, expecting `status` and no traceback."""

    def run(*arguments, status=0, prefix=(), **options):
        command = [*prefix, *COMMAND, *map(str, arguments)]
        done = subprocess.run(
            command, capture_output=True, text=True, **({"cwd": tmp_path} | options)
        )
        assert done.returncode == status and "Traceback" not in done.stderr, (
            done.stdout + done.stderr
        )
        return done.stdout + done.stderr * bool(status)

    return run
