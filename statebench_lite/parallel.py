"""Work spread over processes that end when their parent does."""

import multiprocessing
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, wait
from typing import Any, TypeVar

T = TypeVar("T")


def result_of(future: Future[T]) -> T:
    """Waits in spells: under polars' signal handler, an endless wait sleeps through Ctrl-C."""
    while not wait([future], 0.1).done:
        pass
    return future.result()


def _exit_with_parent() -> None:
    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def in_order(work: Callable[[Any], T], tasks: Iterable[Any], jobs: int, ahead: int) -> Iterator[T]:
    """Maps `work` over the tasks in `jobs` processes, at most `ahead` tasks ahead of the caller."""
    if min(jobs, ahead) <= 1:
        yield from map(work, tasks)
        return
    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), _exit_with_parent)
    # The pool's own `map` submits every task at once, so prompts could pile up in memory.
    flying: deque[Future[T]] = deque()
    try:
        for task in tasks:
            flying.append(pool.submit(work, task))
            if len(flying) > ahead:
                yield result_of(flying.popleft())
        while flying:
            yield result_of(flying.popleft())
    finally:
        pool.shutdown(cancel_futures=True)
