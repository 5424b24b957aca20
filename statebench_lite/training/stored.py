"""`sb.network`: finds a trained network among the stored runs, and loads its weights."""

import json
from dataclasses import dataclass, fields, replace
from pathlib import Path

from statebench_lite import files, store
from statebench_lite.errors import InputError, check_choice, warn
from statebench_lite.records import Item, Row, clean_name
from statebench_lite.suites.machines.suite import word_of
from statebench_lite.training import behaviour, built_in, checkpoints
from statebench_lite.training.architectures import Architecture, Source
from statebench_lite.training.backbone import Backbone
from statebench_lite.training.experiment import OBJECTIVES
from statebench_lite.training.networks import Network
from statebench_lite.training.recipe import VERSION, Recipe
from statebench_lite.training.repeating import repeatable
from statebench_lite.training.tasks import Task
from statebench_lite.training.tasks.machines import Words

_TRAINED = """select * from (
        select run_id, model, min(variant) as variant, min(trained_on) as trained_on,
            min(recipe) filter (suite = 'machines') as word
        from results where origin = 'measured' and trained_on is not null group by all
    ) join (select run_id, settings from runs) using (run_id) order by model, variant, run_id"""


@dataclass(frozen=True)
class _Stored:
    """A run of `train`."""

    model: str
    variant: str
    condition: str
    settings: Row
    word: str | None  # on a machine, an item's recipe, which holds that machine
    folder: Path

    @property
    def facts(self) -> Row:
        """All that tells it from others of its name."""
        pairs = (pair.partition("=") for pair in self.variant.split(", "))
        always = {key: str(self.settings.get(key, "")) for key in ("steps", "machine")}
        return {k: v for k, v in always.items() if v} | {key: value for key, _, value in pairs}

    @property
    def pairs(self) -> set[str]:
        return {f"{key}={value}" for key, value in self.facts.items()}

    @property
    def path(self) -> Path | None:
        return checkpoints.find(self.folder, checkpoints.name_of(self.settings, self.condition))

    @property
    def recipe(self) -> Recipe:
        return Recipe(**{one.name: self.settings.get(one.name, 0) for one in fields(Recipe)})

    @property
    def task(self) -> Task:
        kind = Words if self.word else OBJECTIVES[self.settings.get("objective", "states")]
        given = {x.name: self.settings[x.name] for x in fields(kind) if x.name in self.settings}
        if self.word:
            given["machine"] = word_of(Item("", suite="machines", recipe=self.word))[0]
        return kind(condition=self.condition, **given)

    def architecture(self, source: Source) -> Architecture:
        options = self.settings.get("options", {})
        return replace(Architecture.of(source, self.task.kind), options=options)

    def may_be(self, source: Source) -> bool:
        """Whether it can have been trained with this layer. Older runs recorded no behaviour."""
        if "code" not in self.settings or "behaviour" not in self.settings:
            return "code" in self.settings
        try:
            now = self.architecture(source).behaviour_now(self.recipe, "cpu")
        except InputError:
            return False
        if self.settings["device"] != "cpu":  # which drew other random numbers in training mode
            now = {probe: own for probe, own in now.items() if probe.startswith("tested")}
        return behaviour.is_same(now, self.settings["behaviour"])


@repeatable()
def network(
    model: str,
    *,
    objective: str | None = None,
    seed: int = 0,
    variant: str | None = None,
    architecture: Source | None = None,
    data: str | Path | None = None,
) -> Network:
    """A trained network, as a `torch.nn.Module` on the CPU. `net.losses` is its loss curve.

    Where a name fits several, `objective` and `variant` choose: `variant` is any of its pairs, such
    as "steps=2000, reflections=4". For a layer or model of your own, give it as `architecture`.

        net = sb.network("GDN± [periodic]", seed=0)
    """
    if objective is not None:
        check_choice("objective", objective, OBJECTIVES)
    pairs = {pair.strip() for pair in (variant or "").split(",")} - {""}

    def described(networks: list[_Stored]) -> list[_Stored]:
        found = [
            one
            for one in networks
            if (one.model, one.settings["seed"]) == (clean_name(model), seed)
            and objective in (None, one.settings.get("objective", "states"))
            and pairs <= one.pairs
        ]
        return [x for x in found if pairs in (x.pairs, set(x.variant.split(", ")))] or found

    known = _stored_in(files.data_folder(data))
    matching = described(known)
    if not any(one.path for one in matching):
        # A workspace has copies of the shipped runs without their weights. A run of the user's
        # own under the same name has other losses in its settings.
        shipped = [one for one in _stored_in(files.starter_folder() / "data") if one.path]
        own = [one.settings for one in matching]
        known += shipped
        matching += [one for one in described(shipped) if not own or one.settings in own]
    if matching and architecture is not None:
        matching = _made_by(architecture, matching)
    if len(matching := [one for one in matching if one.path] or matching) > 1:
        raise InputError(
            f"{model} with seed {seed} fits several networks. Choose with objective= or "
            f"variant=:\n{_listing(matching)}"
        )
    if not matching or not (path := matching[0].path):
        cause = "has results but no weights here" if matching else "is not among the networks"
        raise InputError(
            f"{model}, as you describe it, {cause}. `statebench-lite train --data NEW_FOLDER` "
            f"makes weights. These can be loaded:\n{_listing([x for x in known if x.path])}"
        )
    return _loaded(matching[0], path, architecture)


def _made_by(source: Source, networks: list[_Stored]) -> list[_Stored]:
    options = Architecture.of(source, networks[0].task.kind).options.items()
    same = [
        x for x in networks if options <= x.settings.get("options", {}).items() and x.may_be(source)
    ]
    if not same:
        raise InputError(
            f"{networks[0].model} was trained with a layer that computes something else. Give the "
            f"layer as it was then, or train this one:\n{_listing(networks)}"
        )
    return same


def _loaded(stored: _Stored, path: Path, source: Source | None) -> Network:
    settings, task, recipe = stored.settings, stored.task, stored.recipe
    if "code" in settings and source is None:
        raise InputError(f"{stored.model} has your own layer. Give it as architecture=")
    if "code" in settings and "behaviour" not in settings:
        warn(f"{stored.model} is from an earlier release, so its layer cannot be checked")
    if "built_in" in settings and settings["recipe"] < VERSION:
        mixers = built_in.earlier_mixers(settings)
        made: Network = Backbone(mixers, recipe.width, task.words, task.outputs)
    else:
        architecture = stored.architecture(settings.get("built_in", source))
        made = architecture.network(recipe, task.words, task.outputs, settings["seed"])
    made.task, made.name, made.facts = task, stored.model, stored.facts
    return checkpoints.load(made, path, recipe.steps)


def _stored_in(folder: Path) -> list[_Stored]:
    found = [
        _Stored(
            x["model"], x["variant"], x["trained_on"], json.loads(x["settings"]), x["word"], folder
        )
        for x in store.Store(folder).sql(_TRAINED).to_dicts()
    ]
    return [one for one in found if "recipe" in one.settings]  # release 0.1 kept no weights


def _listing(networks: list[_Stored]) -> str:
    lines = (
        f"  {x.model}, seed {x.settings['seed']}: {', '.join(sorted(x.pairs))}" for x in networks
    )
    return "\n".join(dict.fromkeys(lines)) or "  none"
