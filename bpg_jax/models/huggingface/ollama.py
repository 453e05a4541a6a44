"""An export's Modelfile. Ollama runs no Jinja, and has sampling settings of its own."""

import re

from bpg_jax.data.records import Message
from bpg_jax.data.tokens.chat_tokenizer import ChatTokenizer
from bpg_jax.errors import UserError
from bpg_jax.models.policy import Model

MODELFILE = "Modelfile"
_SLOT = "BPGSLOT"
_SYSTEM, _USER, _BOT = (Message(role, _SLOT) for role in ("system", "user", "assistant"))


def modelfile(model: Model, *, temperature: float, top_p: float) -> str | None:
    """None if the chat template does more than put fixed text between the messages."""
    tokenizer = model.tokenizer
    if not isinstance(tokenizer, ChatTokenizer) or not (template := _template(tokenizer)):
        return None
    policy = model.policy
    settings = {"temperature": temperature, "top_p": top_p, "top_k": 0, "min_p": 0}
    settings |= {"repeat_penalty": 1, "num_predict": policy.max_reply_tokens}
    settings |= {"num_ctx": policy.max_prompt_tokens + policy.max_reply_tokens}
    lines = ["FROM ./model.gguf", f'TEMPLATE """{template}"""']
    lines += [f"PARAMETER {name} {value}" for name, value in settings.items()]
    lines += [f'PARAMETER stop "{tokenizer.spell([end])}"' for end in tokenizer.end_ids]
    return "\n".join(lines) + "\n"


def _template(tokenizer: ChatTokenizer) -> str | None:
    """In Go's language, from the text that the Jinja one leaves around the messages."""

    def around(*prompt: Message) -> list[str]:
        return tokenizer.prompt_text(prompt).split(_SLOT)

    try:
        opening, before_bot, after_bot, cue = around(_USER, _BOT, _USER)
        before_system, after_system, *rest = around(_SYSTEM, *2 * (_USER, _BOT), _USER)
    except (UserError, ValueError):
        return None
    if rest != [*2 * (before_bot, after_bot), cue] or around(_USER) != [opening, cue]:
        return None
    actions = [
        *("if .System", _quoted(before_system), ".System", _quoted(after_system)),
        *("else", _quoted(opening), "end", "range .Messages"),
        *('if eq .Role "user"', ".Content", 'else if eq .Role "assistant"'),
        *(_quoted(before_bot), ".Content", _quoted(after_bot), "end", "end", _quoted(cue)),
    ]
    return "".join(f"{{{{ {action} }}}}" for action in actions)


def _quoted(text: str) -> str:
    """A Go string, in which nothing can end the template or begin an action."""
    return '"' + re.sub(r'["\\\x00-\x1f]', lambda x: f"\\x{ord(x[0]):02x}", text) + '"'
