"""Rules that stand in for a model: chance, and whatever each suite offers."""

import random
import re
from collections.abc import Iterable
from itertools import islice
from string import ascii_uppercase

from statebench_lite.errors import InputError, unknown
from statebench_lite.models import Deliver, Model, Request, Settings
from statebench_lite.records import Reply, derive_seed
from statebench_lite.suites import SUITES, replies, suite_named

_CHUNK = 500


def load(name: str, settings: Settings) -> Model:
    """The rule of that name. A number at its end, as in `slip-0.01`, is its probability."""
    rule = name.partition("/")[2].replace("_", "-")
    arguments: list[float] = []
    if match := re.fullmatch(r"(.+?)[-:=@](\d*\.?\d+(?:e-\d+)?)", rule):
        rule, arguments = f"{match[1]}-P", [float(match[2])]
        if arguments[0] > 1:
            raise InputError(f"{name}: a probability is between 0 and 1")
        name = f"baseline/{match[1]}-{arguments[0]:g}"

    def reply(request: Request) -> Reply:
        item, again = request.item, [request.sample] if request.sample > 1 else []
        rng = random.Random(derive_seed(settings.seed, name, item.item_id, *again))
        suite = suite_named(item.suite)
        if rule == "chance" and settings.mode == "choice":
            return Reply("choice", response=rng.choice(ascii_uppercase[: len(item.choices or ())]))
        if suite is None:
            raise InputError(
                f"{name} needs an item of one of our suites ({', '.join(SUITES)}), "
                f"not {item.suite!r}"
            )
        offered = {"chance": suite.guess, **suite.baselines}
        if (answer_with := offered.get(rule)) is None:
            raise unknown(
                f"baseline for {item.suite} (P is a probability, as in slip-0.01)", rule, offered
            )
        answer = answer_with(item, rng, *arguments)
        if settings.mode == "generate":
            return Reply(response=answer if isinstance(answer, str) else suite.write(item, answer))
        if isinstance(answer, str):
            raise InputError(f"{name} writes its working, so it needs --mode generate")
        stated = [suite.read(item, replies.plain(choice)) or [] for choice in item.choices or []]
        # A slipping executor knows only its own result. A shortcut rule takes the nearest choice.
        scores = [
            parts == answer if arguments else sum(map(str.__eq__, map(str, parts), answer))
            for parts in stated
        ]
        best = [
            ascii_uppercase[index] for index, score in enumerate(scores) if score == max(scores)
        ]
        return Reply("choice", response=rng.choice(best))

    def answer(requests: Iterable[Request], deliver: Deliver) -> None:
        waiting = iter(requests)
        while chunk := [(request, reply(request)) for request in islice(waiting, _CHUNK)]:
            deliver(chunk)

    return Model(name, "baseline", {"seed": settings.seed}, answer, reads_prompts=False)
