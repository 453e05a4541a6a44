"""Tiny Hugging Face folders, and transformers' answers for them."""

import functools
import json

import jax
import numpy as np
import tokenizers
from flax import traverse_util
from safetensors.numpy import save_file

from bpg_jax.data.records import Message, Record
from bpg_jax.inference.options import Decoding
from bpg_jax.inference.sampling import sample_replies
from bpg_jax.inference.scoring import encode_for, score_examples
from bpg_jax.models.folder import load_model
from bpg_jax.models.huggingface.families.reading import read_architecture, read_naming
from bpg_jax.models.options import Loading
from bpg_jax.models.transformer.loading import policy_for

SPECIAL = ["<|text|>", "<|open|>", "<|close|>"]
TEMPLATE = """{{ bos_token }}{% for message in messages %}
<|open|>{{ message.role }}
{{ message.content | trim }}<|close|>
{% endfor %}
{% if add_generation_prompt %}
<|open|>assistant
{% endif %}"""
CONFIG = {
    "model_type": "llama",
    "vocab_size": 320,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "bos_token_id": 0,
    "eos_token_id": 2,
}


def dialogue(*texts, system=None):
    turns = [Message(("user", "assistant")[i % 2], text) for i, text in enumerate(texts)]
    return (Message("system", system), *turns) if system else tuple(turns)


RECORDS = [
    Record(prompt=dialogue("Hi"), completion="Hello! How can I help?"),
    Record(
        prompt=dialogue("A table for 12?", "Which day?", "Friday, at 19:30.", system="Be brief."),
        completion="Booked.",
    ),
    Record(
        prompt=dialogue("Où est le café? ☕", "Près du pont.", "Merci", "De rien.", "In English?"),
        completion="The café is near the bridge.\n\nIt opens at 8, and a coffee costs 2.50.",
    ),
    Record(prompt=dialogue("Name three rivers in Europe, with their lengths."), completion=""),
]


def write_tokenizer(folder, *, template=TEMPLATE, sentencepiece=False, **settings):
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    if sentencepiece:
        backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first")
        backend.decoder = tokenizers.decoders.Metaspace(prepend_scheme="first")
    else:
        backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=300,
        special_tokens=SPECIAL,
        initial_alphabet=[*tokenizers.pre_tokenizers.ByteLevel.alphabet(), "\n"],
        show_progress=False,
    )
    backend.train_from_iterator([m.content for r in RECORDS for m in r.prompt], trainer)
    backend.save(str(folder / "tokenizer.json"))
    defaults = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": "<|text|>",
        "eos_token": "<|close|>",
        "chat_template": template,
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(defaults | settings))
    return folder


@functools.cache
def random_params(policy):
    """Large enough that every weight, bias and position matters to the output."""
    generator = np.random.default_rng(0)
    shapes = jax.eval_shape(policy.init, jax.random.key(0))
    return jax.tree.map(lambda x: generator.normal(0, 0.3, x.shape).astype(np.float32), shapes)


def write_model(folder, **config):
    """A whole folder, made without torch."""
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(CONFIG | config))
    params = traverse_util.flatten_dict(random_params(policy_of(folder)))
    del params[("log_scale",)]
    naming = read_naming(folder / "config.json")
    tensors = {
        name: leaf if shape == leaf.shape else leaf[part]
        for key, leaf in params.items()
        for part, (name, shape) in enumerate(naming.tensors(key, leaf.shape).items())
    }
    save_file(tensors, folder / "model.safetensors")
    return write_tokenizer(folder)


def policy_of(folder, dtype="float32", **changes):
    return policy_for(read_architecture(folder / "config.json"), Loading(dtype=dtype), changes, {})


def load(name):
    return load_model(name)


def their_model(name):
    import torch
    import transformers

    has_vision = hasattr(transformers.AutoConfig.from_pretrained(name), "vision_config")
    kind = "AutoModelForImageTextToText" if has_vision else "AutoModelForCausalLM"
    model, faults = getattr(transformers, kind).from_pretrained(
        name, dtype=torch.float32, output_loading_info=True
    )
    assert not any(faults.values())
    return model


def assert_matches_transformers(model, name, *, max_tokens=6, adapter=None, records=RECORDS):
    """Equal ids, log-probs and greedy replies. Returns the largest gap between log-probs."""
    import torch
    import transformers

    theirs = their_model(name)
    if adapter:
        import peft

        theirs = peft.PeftModel.from_pretrained(theirs, adapter)
    # For some families, AutoTokenizer would put their splitting rules in place of the test's own.
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(adapter or name)
    examples = encode_for(model, records)
    scores = score_examples(model, examples)
    greedy = Decoding(temperature=0, max_tokens=max_tokens)
    replies = sample_replies(model, [record.prompt for record in records], greedy, seed=0)
    gaps = []

    @torch.no_grad()
    def logits(prompt, reply):
        return theirs(torch.tensor([prompt + reply[:-1]]), logits_to_keep=len(reply)).logits[0]

    for row, record in enumerate(records):
        messages = [message.as_dict() for message in record.prompt]
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        assert examples.prompts[row].tolist() == prompt
        reply, drawn = examples.replies[row].tolist(), replies[row].token_ids
        assert tokenizer.decode(reply[:-1]).endswith(record.completion)
        logprobs = logits(prompt, reply).log_softmax(1)[range(len(reply)), reply]
        gaps.extend(abs(scores[row] - logprobs.numpy()))
        assert drawn == logits(prompt, drawn).argmax(1).tolist()
    assert np.max(gaps) < 1e-3
    return np.max(gaps)
