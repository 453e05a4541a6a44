"""A Hugging Face model's chat template, run in Jinja's sandbox."""

import copy
import datetime
import functools
import json
import re
from collections.abc import Mapping
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.sandbox

from bpg_jax.data.records import Message, Prompt
from bpg_jax.errors import UserError
from bpg_jax.files import Path, read_json, write_json

TEMPLATES = "additional_chat_templates"  # A folder of named ones.
# The lines that an export puts before a template.
_SYSTEM = (
    "{# bpg_jax #}{% if not messages or messages[0]['role'] not in ['system', 'developer'] %}"
    "{% set messages = [{'role': 'system', 'content': VALUE}] + messages %}{% endif %}\n"
)
_THINKING = "{# bpg_jax #}{% set enable_thinking = VALUE %}\n"
_OPENING = re.compile(r"\A(\{# bpg_jax #\}.*\n)*")


class ChatTemplate:
    """`settings` are those of tokenizer_config.json."""

    def __init__(self, folder: Path, settings: Mapping[str, Any]) -> None:
        self._folder = folder
        named = {k: v.get("content") if isinstance(v, dict) else v for k, v in settings.items()}
        # `bos_token` and its like, which templates use as variables.
        self.tokens = {k: v for k, v in named.items() if k.endswith("_token") and type(v) is str}
        file = folder / "chat_template.jinja"
        source = file.read_text(encoding="utf-8") if file.exists() else named.get("chat_template")
        if not source and (file := folder / "chat_template.json").exists():
            source = read_json(file).get("chat_template")
        listed = {x["name"]: x["template"] for x in source} if isinstance(source, list) else {}
        if not (source := listed.get("default") if listed else source):
            raise UserError(
                f"{folder} has no chat template. Use the model's chat or instruct version, "
                "or put the template that it is served with in chat_template.jinja."
            )
        if (file := folder / TEMPLATES / "tool_use.jinja").exists():
            listed["tool_use"] = file.read_text(encoding="utf-8")
        # What an export set is taken out again, so that it can be changed.
        self.system: str | None = _value_in(source, _SYSTEM)
        self.thinking: bool | None = _value_in(source, _THINKING)  # None: the template's default.
        self.date = datetime.date.today()
        source = _OPENING.sub("", source)
        self.thinks, self.prints_date = "think>" in source, "strftime_now" in source
        try:
            self._plain = _environment().from_string(source)
            self._with_tools = _environment().from_string(
                _OPENING.sub("", listed.get("tool_use", source))
            )
        except (jinja2.TemplateError, RecursionError) as error:
            raise UserError(
                f"{folder}: the chat template is damaged ({error}). Restore the model's own."
            ) from None

    def set_to(self, *, thinking: bool | None, date: datetime.date) -> "ChatTemplate":
        changed = copy.copy(self)
        changed.thinking, changed.date = thinking, date
        return changed

    def render(self, prompt: Prompt, *, cue: bool = True) -> str:
        """`cue` adds the text that opens the assistant's next turn."""
        tools = json.loads(prompt[0].tools) if prompt and prompt[0].tools else None
        try:
            return (self._with_tools if tools else self._plain).render(
                messages=[message.as_dict() for message in prompt],
                add_generation_prompt=cue,
                tools=tools,
                documents=None,
                strftime_now=self.date.strftime,
                **({} if self.thinking is None else {"enable_thinking": self.thinking}),
                **self.tokens,
            )
        except Exception as error:  # A template is a program, and can fail as any can.
            if not prompt:  # Most cannot open a conversation with the assistant's greeting.
                return self.render((Message("user", ""),), cue=cue)
            turns = [f"{message.role}: {message.content[:40]}" for message in prompt[:4]]
            raise UserError(
                f"The chat template in {self._folder} failed on the conversation that begins "
                f"{turns}: {error}. Change the conversation or the template."
            ) from None


def write_settings(folder: Path, *, system: str | None, thinking: bool | None) -> None:
    """Makes every template in `folder` give `system` to a conversation that has none.

    `thinking` overrules a request's, since llama.cpp and Ollama ask for thinking by themselves.
    """
    opening = _line(_SYSTEM, system) + _line(_THINKING, thinking)

    def opened(source: Any) -> Any:
        if isinstance(source, list):
            return [named | {"template": opened(named["template"])} for named in source]
        return opening + _OPENING.sub("", source)

    for file in [*folder.glob("chat_template.jinja"), *(folder / TEMPLATES).glob("*.jinja")]:
        file.write_bytes(opened(file.read_bytes().decode()).encode())
    for file in (folder / "tokenizer_config.json", folder / "chat_template.json"):
        settings = read_json(file) if file.exists() else {}
        if (source := settings.get("chat_template")) and opened(source) != source:
            write_json(file, settings | {"chat_template": opened(source)})


def _line(form: str, value: str | bool | None) -> str:
    spelled = json.dumps(value, ensure_ascii=False)
    return "" if value in (None, "") else form.replace("VALUE", spelled)


def _value_in(source: str, form: str) -> Any:
    pattern = re.escape(form).replace("VALUE", "(.*)")
    found = re.search(pattern, source[: len(source) - len(_OPENING.sub("", source))])
    return found and json.loads(found[1])


class _Generation(jinja2.ext.Extension):
    """`{% generation %}` marks the assistant's text for other trainers, and prints nothing."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _environment() -> jinja2.Environment:
    """The dialect that chat templates are written in."""

    def refuse(message: str) -> NoReturn:
        raise jinja2.TemplateError(message)

    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, jinja2.ext.loopcontrols]
    )
    environment.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
    environment.globals["raise_exception"] = refuse
    return environment
