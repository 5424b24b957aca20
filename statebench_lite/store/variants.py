"""A variant is whatever else differs between results under one model name and could change them.

It is written as sorted pairs, such as `reasoning_effort=high, temperature=0.7`.
"""

import re

from statebench_lite.records import Row, digest, without_secrets

# A run's settings that make a variant, each with the value that goes without saying.
_UNREMARKABLE: Row = {
    "base_url": None,
    "bos": True,
    "context": None,
    "dtype": "float32",
    "max_tokens": None,
    "prefill": False,
    "reasoning_effort": None,
    "server": None,
    "temperature": None,
    "working": None,
    # Of `train`:
    "code": None,
    "layers": 2,
    "learning_rates": [0.01],
    "num_values": 10,
    "num_variables": 5,
    "recipe": None,
    "steps": None,
    "train_length": 256,
    "width": 48,
}


# A table's headers that make a variant, under the name that the variant gives each.
VARIANT_HEADERS = {
    "checkpoint": ("checkpoint", "checkpoint_step", "global_step", "training_step", "ckpt"),
    "dtype": ("dtype", "quantization", "quantisation"),
    "max_tokens": ("max_tokens", "max_output_tokens", "max_new_tokens"),
    "prompt": (
        "prompt_config",
        "prompt_template",
        "prompt_setup",
        "prompt_variant",
        "prompt_style",
        "prompt_type",
    ),
    "reasoning_effort": ("reasoning_effort", "effort", "thinking_budget"),
    "revision": ("revision", "model_revision", "model_version"),
    "shots": ("shots", "num_fewshot", "n_shot", "num_shots", "few_shot"),
    "temperature": ("temperature", "temp"),
}
# An `epoch` is not among these. Inspect calls a repeat so, but training calls a checkpoint so.
SAMPLE_HEADERS = ("sample", "seed", "repeat", "trial", "replicate")
_SETTING = re.compile(
    "prompt|config|setting|setup|effort|version|shot|condition|method|strategy|think|reasoning"
    "|quant|precision|provider|backend|engine|model_size|learning_rate|training_steps|^top_"
    "|^(?:step|cot|lr|split)$"
)
_ADDRESS = re.compile(r"(base_url=)([^\s,]+)|\w+://[^\s,]+")


def names_a_setting(name: str) -> bool:
    """Whether a column or an option of this name is likely to make a variant."""
    return bool(_SETTING.search(name)) and "token" not in name and not name.endswith("_id")


def _shown(value: object) -> str:
    if isinstance(value, list | tuple):
        return "/".join(map(_shown, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.12g}"
    is_commit = re.fullmatch("[0-9a-f]{40}", str(value))
    return str(value)[:8] if is_commit else str(value).replace(", ", "; ")  # commas part the pairs


def variant_text(**facts: object) -> str | None:
    """The facts that are known, as a variant."""
    known = {key: value for key, value in facts.items() if value not in (None, "")}
    return ", ".join(f"{key}={_shown(value)}" for key, value in sorted(known.items())) or None


def server_settings(address: str | None, name: str | None) -> Row:
    """What identifies a server: the name that the user gave it, or else its address.

    Two servers may offer different models under one name. A name that is itself an address says
    that this server is the one that was there.
    """
    if name and "://" not in name:
        return {"base_url": None, "server": name}
    address = name or address
    return {"base_url": address and without_secrets(address)}


def without_addresses(text: str) -> str:
    """A variant, or a label that holds one, as a figure shows it: a tag stands for an address."""
    return _ADDRESS.sub(
        lambda found: ("server=" if found[1] else "") + digest(found[2] or found[0], size=8), text
    )


def run_variant(settings: Row, revision: str | None) -> str | None:
    """The variant of what `run` or `train` measured with these settings."""
    facts = {
        key: settings[key]
        for key, usual in _UNREMARKABLE.items()
        if settings.get(key, usual) != usual
    }
    if settings.get("prefill"):
        facts.pop("max_tokens", None)  # the template bounds the reply
    if settings.get("mode") == "choice":
        implied = "letter" if "max_tokens" in settings else "likelihood"
        facts["scoring"] = settings.get("scoring") or implied
    return variant_text(**facts, revision=revision)
