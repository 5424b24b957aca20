"""Tiny random transformers with one token a byte, and the plain passes that they are held to."""

import copy

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

BASE = {"vocab_size": 258, "hidden_size": 32, "num_hidden_layers": 2, "initializer_range": 0.3}
BASE |= {"bos_token_id": 1, "eos_token_id": 0, "pad_token_id": 0}
ATTENTION = {"num_attention_heads": 2, "num_key_value_heads": 2, "intermediate_size": 48}
HYBRID = ATTENTION | {"layer_types": ["linear_attention", "full_attention"], "head_dim": 16}
LINEAR = HYBRID | {"linear_num_key_heads": 2, "linear_num_value_heads": 2}
LINEAR |= {"linear_key_head_dim": 8, "linear_value_head_dim": 8}
SWITCH = 230  # tokens, past which two of these turn at other frequencies
LONG_ROPE = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 8}
LONG_ROPE |= {"long_factor": [1, 1.5, 2, 4, 8, 16, 24, 32.0]}
STRETCHED = {"original_max_position_embeddings": SWITCH}
DYNAMIC_ROPE = {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 8.0}
KINDS = {
    "llama": ("llama", ATTENTION),
    "gpt2": ("gpt2", {"n_head": 2}),
    "window": ("mistral", ATTENTION | {"sliding_window": 40}),
    "olmo_hybrid": ("olmo_hybrid", LINEAR),
    "qwen3_next": ("qwen3_next", LINEAR | {"mlp_only_layers": [0, 1]}),
    "mamba2": (
        "mamba2",
        {"num_heads": 4, "head_dim": 16, "n_groups": 1, "state_size": 8, "chunk_size": 16},
    ),
    "rwkv": ("rwkv", {}),
    "long rope": ("phi3", ATTENTION | STRETCHED | {"rope_parameters": LONG_ROPE | STRETCHED}),
    "dynamic rope": (
        "llama",
        ATTENTION | {"max_position_embeddings": SWITCH, "rope_parameters": DYNAMIC_ROPE},
    ),
    "hidden cache": ("minimax", HYBRID | {"num_local_experts": 2, "block_size": 16}),
    "no going on": ("falcon_mamba", {"state_size": 4, "initializer_range": 0.06}),
}


def tokenizer():
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

    alphabet = ["<e>", "<s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    own = Tokenizer(models.BPE({text: at for at, text in enumerate(alphabet)}, []))
    own.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    own.decoder = decoders.ByteLevel()
    own.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=own, bos_token="<s>", eos_token="<e>"
    )


def network(kind="llama", seed=0, **more):
    name, sizes = KINDS[kind]
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(name, **copy.deepcopy(BASE | sizes | more))
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def saved(net, folder):
    net.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return f"hf/{folder}"


@torch.no_grad()
def _logprobs(net, tokens):
    """From a copy, since a model may remember how long its inputs were."""
    return (
        copy.deepcopy(net)(torch.tensor([tokens]), use_cache=False)
        .logits[0]
        .float()
        .log_softmax(-1)
    )


def plain_scores(net, words, item):
    start, scores = len(words(item.prompt)["input_ids"]), []
    for choice in item.choices:
        tokens = words(f"{item.prompt} {choice}")["input_ids"]
        before = _logprobs(net, tokens[:-1])
        scores.append(sum(before[at - 1, tokens[at]].item() for at in range(start, len(tokens))))
    return scores


def greedy_reply(net, words, text, most):
    tokens, written = words(text)["input_ids"], []
    while len(written) < most and (token := int(_logprobs(net, tokens + written)[-1].argmax())):
        written.append(token)
    return words.decode(written)
