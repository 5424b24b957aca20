"""Runs one call and prints the lines that its outermost frame executed. It runs as a script."""

import contextlib
import json
import os
import sys
import tempfile
from types import FrameType
from typing import Any

FILE = "<your code>"


def _forget_output() -> bool:
    """Whether anything was printed since the last time."""
    with contextlib.suppress(ValueError):  # the code may have closed it
        sys.stdout.flush()
    size = os.lseek(1, 0, os.SEEK_CUR)
    os.lseek(1, 0, os.SEEK_SET)
    return size > 0


def main() -> None:
    """Reads the task from standard input, and answers with one JSON object."""
    task = json.load(sys.stdin)
    report = os.fdopen(os.dup(1), "w")
    with tempfile.TemporaryFile() as printed:
        os.dup2(printed.fileno(), 1)  # whatever the function prints must not get into the report
    facts: dict[str, bool] = {"returned": False, "printed": False}
    executed: list[int] = []
    outermost: list[FrameType] = []

    def finish(**outcome: object) -> None:
        json.dump(outcome, report)
        report.flush()
        os._exit(0)  # an exception could be caught by the function itself

    def on_line(frame: FrameType, event: str, value: object) -> Any:
        if event == "line":
            executed.append(frame.f_lineno)
            if len(executed) > task["most_lines"]:
                finish(error=f"the call executed more than {task['most_lines']:,} lines")
        elif event == "return":
            facts.update(returned=value is not None, printed=_forget_output())
        return on_line

    def on_call(frame: FrameType, *_: object) -> Any:
        if not outermost and frame.f_code is function.__code__:
            outermost.append(frame)
            _forget_output()
        return on_line if outermost and frame is outermost[0] else None

    try:
        names: dict[str, Any] = {"__name__": "your_code"}
        exec(compile(task["source"], FILE, "exec"), names)
        function = names[task["name"]]
        while hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        call = compile(task["call"], "<the call>", "eval")
        sys.settrace(on_call)
        result = eval(call, names)
        sys.settrace(None)
    except BaseException as error:
        sys.settrace(None)
        finish(error=f"the call raised {type(error).__name__}: {error}")
    shown = "(not printable)"
    with contextlib.suppress(Exception):
        shown = repr(result)[:200]
    finish(lines=executed, result=shown, **facts)


if __name__ == "__main__":
    main()
