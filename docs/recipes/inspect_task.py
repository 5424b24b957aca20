"""An Inspect task for items of `statebench-lite generate`. `load` grades the replies."""

from inspect_ai import Task, task
from inspect_ai.dataset import Sample, json_dataset


def sample_of(item: dict) -> Sample:
    return Sample(
        id=item["item_id"], input="\n\n".join(filter(None, [item["prompt"], item["instruction"]]))
    )


@task
def statebench(items: str) -> Task:
    return Task(dataset=json_dataset(items, sample_of))
