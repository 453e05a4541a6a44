"""Which settings of a request leave a reply's log-probs fit to be its probability."""

from typing import Any

from bpg_jax.data.containers.text import Row

# Those that do not change which tokens are drawn. Any that is not listed is taken to.
_HARMLESS = frozenset(
    (
        *("model", "messages", "prompt", "input", "instructions", "tools", "functions"),
        *("temperature", "top_p", "n", "seed", "max_tokens", "max_completion_tokens", "n_predict"),
        *("max_output_tokens", "logprobs", "top_logprobs", "n_probs", "prompt_logprobs", "include"),
        *("return_token_ids", "return_tokens_as_token_ids", "return_tokens", "skip_special_tokens"),
        *("stream", "stream_options", "store", "metadata", "user", "service_tier", "priority"),
        *("request_id", "session_id", "safety_identifier", "prompt_cache_key", "cache_salt"),
        *("cache_prompt", "id_slot", "timeout", "include_reasoning", "post_sampling_probs"),
    )
)
# Those that do nothing at these values. Nor does any setting at 0, false or empty.
_IDLE: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("repetition_penalty", "repeat_penalty", "length_penalty", "typical_p"), (1,)),
    **dict.fromkeys(("add_generation_prompt", "parallel_tool_calls", "best_of"), (1,)),
    "chat_template_kwargs": ({"enable_thinking": False}, {"enable_thinking": True}),
    "top_k": (-1,),
    "tool_choice": ("auto",),
    "response_format": ({"type": "text"},),
    "samplers": (["temperature"],),
}
_WELL_KNOWN = ("min_p", "frequency_penalty", "presence_penalty", "logit_bias", "bad_words", *_IDLE)
# What vLLM takes from the model's generation_config.json, and llama.cpp from its own defaults.
_FILLED_IN = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")


def reshaping(request: Row, *, has_other_fields: bool) -> str | None:
    """The first setting that changed the sampling, or may have. Other fields are not settings."""
    for name, value in _settings(request).items():
        is_setting = name in (*_WELL_KNOWN, "structured_outputs") or not has_other_fields
        if is_setting and name not in _HARMLESS and value and value not in _IDLE.get(name, ()):
            return name
    return None


def left_to_server(request: Row) -> list[str]:
    given = _settings(request)
    given.setdefault("repetition_penalty", given.get("repeat_penalty"))
    return [name for name in _FILLED_IN if given.get(name) is None]


def _settings(request: Row) -> Row:
    """OpenAI's client takes the settings that it does not know under `extra_body`."""
    outer = {name: value for name, value in request.items() if name != "extra_body"}
    return outer | (request.get("extra_body") or {})
