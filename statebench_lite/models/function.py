"""A Python function from a prompt to a reply, as a model."""

import asyncio
import inspect
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from statebench_lite.errors import InputError
from statebench_lite.models import Deliver, Model, Request, Settings
from statebench_lite.models.failures import failure
from statebench_lite.parallel import result_of
from statebench_lite.records import Reply
from statebench_lite.suites.grading import chat_prompt


def run_to_end(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """`asyncio.run`, also in a notebook, which already runs a loop."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return asyncio.run(coroutine)
    loop = asyncio.new_event_loop()
    task = loop.create_task(coroutine)
    with ThreadPoolExecutor(1) as thread:
        finished = thread.submit(loop.run_until_complete, task)
        finished.add_done_callback(lambda _: loop.close())
        try:
            return result_of(finished)
        except KeyboardInterrupt:  # otherwise the requests would go on, and be paid for
            loop.call_soon_threadsafe(task.cancel)
            raise


def load(function: Callable[[str], str], settings: Settings) -> Model:
    """It is asked one prompt at a time, and whatever it raises is that item's error."""
    if settings.meter.price:
        raise InputError(
            "a function reports no token counts, so it cannot have a price or a budget"
        )

    def reply(request: Request) -> Reply:
        try:
            text = function(chat_prompt(request.item, settings.mode))
            text = run_to_end(text) if inspect.iscoroutine(text) else text
            if not isinstance(text, str):
                raise TypeError(f"the function must return a str, not {type(text).__name__}")
        except Exception as error:
            return failure(error, settings.mode)
        return Reply(settings.mode, response=text)

    def answer(requests: Iterable[Request], deliver: Deliver) -> None:
        for request in requests:
            deliver([(request, reply(request))])

    identity = {"scoring": "letter"} if settings.mode == "choice" else {}
    return Model("a function", "measured", identity, answer)
