"""Runs one call and prints the lines that its outermost frame executed. It is a script, in a process of its own."""

import contextlib
import json
import os
import sys
from types import FrameType
from typing import Any

FILE = "<your code>"


def main() -> None:
    task = json.load(sys.stdin)
    report = os.fdopen(os.dup(1), "w")
    os.dup2(
        os.open(os.devnull, os.O_WRONLY), 1
    )  # whatever the function prints must not get into the report
    executed: list[int] = []
    outermost: list[FrameType] = []

    def finish(**outcome: object) -> None:
        json.dump(outcome, report)
        report.flush()
        os._exit(0)  # an exception could be caught by the function itself

    def on_line(frame: FrameType, event: str, _: object) -> Any:
        if event == "line":
            executed.append(frame.f_lineno)
            if len(executed) > task["most_lines"]:
                finish(error=f"the call executed more than {task['most_lines']:,} lines")
        return on_line

    def on_call(frame: FrameType, *_: object) -> Any:
        if not outermost and frame.f_code is function.__code__:
            outermost.append(frame)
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
    finish(lines=executed, result=shown)


if __name__ == "__main__":
    main()
