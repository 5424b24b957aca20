"""Puts the lines of a piece of working together into steps."""

from statebench_lite.suites import replies
from statebench_lite.suites.traces.claims import Scanner, Step
from statebench_lite.suites.traces.render import Rendering


def steps_of(rendering: Rendering, text: str) -> list[Step]:
    """The working's steps in order, with headings joined to the lines under them and corrections applied."""
    scanner = Scanner(rendering)
    steps: list[Step] = []
    heading: Step | None = None  # a step that may go on over the next lines
    correcting = final = False
    for number, line in enumerate(text.split("\n")):
        for step in scanner.steps(replies.plain(line).replace("\n", " "), number):
            placed = step.label is not None or bool(step.echoes)
            final = step.final or (final and not placed and not step.corrects)
            step.final = final or (step.final and not placed)
            correcting |= step.corrects
            if not (placed or step.values):
                if step.final or step.corrects or (not line.strip() and heading and heading.values):
                    heading = None
            elif correcting and step.values and not step.final and _correct(steps, step):
                correcting, heading = False, None
            elif (
                heading
                and step.label is None
                and not (step.echoes and heading.values)
                and not step.values.keys() & heading.values.keys()
                and step.final == heading.final
            ):
                heading.absorb(step)
                heading.echoes += step.echoes
                heading = heading if not step.echoes or not step.values else None
            else:
                steps.append(step)
                heading = step if placed and not step.values else None
                correcting &= not step.values
    return [step for step in steps if step.values or step.echoes]


def _correct(steps: list[Step], step: Step) -> bool:
    """Lets a correction take the place of what it corrects. False if it is a new step after all."""
    if not steps:
        return False
    if step.label is not None:
        redone = len(steps)
        while redone and (
            steps[redone - 1].label is None or (steps[redone - 1].label or 0) >= step.label
        ):
            redone -= 1
        same = next((at for at in range(redone, len(steps)) if steps[at].label == step.label), None)
        if same is None:
            return False
        del steps[same + 1 :]
    elif step.echoes and step.echoes != steps[-1].echoes:
        return False
    steps[-1].absorb(step)
    return True
