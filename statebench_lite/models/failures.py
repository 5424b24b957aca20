"""An exception in a model that runs in this process is the error of the items that caused it."""

from collections.abc import Iterable, Iterator

from statebench_lite.errors import InputError
from statebench_lite.models import Answerer, Deliver, Request
from statebench_lite.records import Reply, without_secrets


def failure(error: Exception, mode: str) -> Reply:
    """The reply that stands for an exception."""
    problem = without_secrets(f"{type(error).__name__}: {error}")
    return Reply(mode, reply_status="error", error=problem)


def answer_all(answer: Answerer, requests: Iterable[Request], deliver: Deliver, mode: str) -> None:
    """Calls `answer` until the requests are used up. A batch that fails is asked one by one."""
    waiting = iter(requests)
    unanswered: dict[int, Request] = {}

    def take() -> Iterator[Request]:
        for request in waiting:
            unanswered[id(request)] = request
            yield request

    def pass_on(answered: list[tuple[Request, Reply]]) -> None:
        deliver(answered)
        for request, _ in answered:
            unanswered.pop(id(request), None)

    def failure_on(some: Iterable[Request]) -> Reply | None:
        try:
            answer(some, pass_on)
        except Exception as error:
            if isinstance(error, InputError | OSError) or not unanswered:  # no item's fault
                raise
            return failure(error, mode)
        return None

    while failed := failure_on(take()):
        batch = list(unanswered.values())
        for request in batch:
            if own := failed if len(batch) == 1 else failure_on([request]):
                pass_on([(request, own)])
