"""A pretrained model's own tokenizer and chat template."""

import copy
import datetime
import hashlib
import json
import re
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import tokenizers

from bpg_jax.data.records import Message, Prompt, Record
from bpg_jax.data.tokens.chat_template import TEMPLATES, ChatTemplate
from bpg_jax.data.tokens.fitting import fit, may_fit
from bpg_jax.data.tokens.reasoning import END_THINK, THINK, parted
from bpg_jax.data.tokens.reply_form import QUESTION, ReplyForm
from bpg_jax.data.tokens.tokenizer import Fitted, Tokenizer, opened_with
from bpg_jax.errors import UserError
from bpg_jax.files import Path, read_json

# All of a Hugging Face folder but its weights. They are kept as they came, for `export`.
_SETTINGS = (
    "config.json",
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
)
FILES = (
    *_SETTINGS,
    *("tokenizer.json", "tokenizer.model", "vocab.json", "merges.txt", "added_tokens.json"),
    *("chat_template.jinja", "chat_template.json", f"{TEMPLATES}/*.jinja"),
    *("preprocessor_config.json", "processor_config.json"),
)
_EXCHANGE = (QUESTION, Message("assistant", "Reply"))
_MANY_MESSAGES = 32  # A longer conversation is measured from its end, and never encoded whole.


class ChatTokenizer(Tokenizer):
    """Gives the ids of transformers' `apply_chat_template`, but keeps users' text as text.

    Each special token has an unguessable alias, and only the alias encodes to its id. Swapping
    spellings and aliases before the template runs, and again after, leaves aliases where the
    template wrote special tokens and plain text where a message did.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        present = [name for name in FILES if (folder / name).exists()]
        present += [f"{TEMPLATES}/{file.name}" for file in (folder / TEMPLATES).glob("*.jinja")]
        self._files = {name: (folder / name).read_bytes() for name in present}
        json_files = {name: read_json(folder / name) for name in present if name in _SETTINGS}
        config = {k: v for k, v in json_files.get("config.json", {}).items() if v is not None}
        config = config.get("text_config", {}) | config
        settings = json_files.get("special_tokens_map.json", {})
        settings |= json_files.get("tokenizer_config.json", {})
        self._backend = self._read_backend()
        self._refuse_unsupported(settings)
        self._template = ChatTemplate(folder, settings)
        self.system = self._template.system

        vocabulary = sorted(self._backend.get_vocab().items())
        self.fingerprint = hashlib.sha256(json.dumps(vocabulary).encode()).hexdigest()[:16]
        self._known = max(index for _, index in vocabulary) + 1

        listed = (config | json_files.get("generation_config.json", {})).get("eos_token_id")
        stops = list(listed) if isinstance(listed, list) else [listed]
        stops.append(self._backend.token_to_id(self._template.tokens.get("eos_token", "")))
        frame = self._template.render((*_EXCHANGE, _EXCHANGE[0]))
        special = self._special_tokens(frame, stops)
        # A model may have spare rows, and can sample them. It may also lack rows for special tokens
        # that no text chat has, as Gemma 3 does for its image token.
        idle = {i for i, x in special.items() if i not in stops and x.content not in frame}
        needed = 1 + max(index for _, index in vocabulary if index not in idle)
        self.vocab_size: int = max(needed, config.get("vocab_size") or self._known)
        self._add_aliases(special)
        self.end_ids = self._end_ids(self._render(_EXCHANGE, False).rpartition("Reply")[2], stops)
        self._read_cue()

    def _read_cue(self) -> None:
        """All that depends on the template's settings."""
        template, cue = self._template, self._render(_EXCHANGE[:1])
        before = self._render(_EXCHANGE, False).rpartition("Reply")[0]
        self._cue_ids = self._encode([cue])[0]
        self._before_reply = cue + " " if before == cue + " " else cue
        ends = [self._swap(self._backend.id_to_token(i) or "\0") for i in self.end_ids]
        self._form = ReplyForm(self._render, self._swap, ends, thinks=template.thinks)
        off, on, own = (
            template.set_to(thinking=mode, date=template.date).render(_EXCHANGE[:1])
            for mode in (False, True, template.thinking)
        )
        self.can_think, self.can_switch = template.thinks, on != off
        self.thinking = own == on if self.can_switch else self._form.cue_opens
        self.date = template.date.isoformat() if template.prints_date else None

    def set_to(self, *, thinking: bool | None, date: str | None) -> "ChatTokenizer":
        """A copy whose template has these settings. None leaves one as it is."""
        changed, template = copy.copy(self), self._template
        changed._template = template.set_to(
            thinking=template.thinking if thinking is None else thinking,
            date=datetime.date.fromisoformat(date) if date else template.date,
        )
        changed._read_cue()
        return changed

    @classmethod
    def load(cls, folder: Path) -> "ChatTokenizer":
        try:
            return cls(folder)
        except (
            AttributeError,
            KeyError,
            TypeError,
            UnicodeDecodeError,
            json.JSONDecodeError,
        ) as error:
            raise UserError(
                f"The tokenizer's settings in {folder} are damaged ({error}). "
                "Restore the model's own files."
            ) from None

    def save(self, folder: Path) -> None:
        for name, content in self._files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(_without_paths(content) if name in _SETTINGS else content)

    def fit_prompts(self, prompts: Sequence[Prompt], max_tokens: int) -> list[Fitted]:
        prompts = [opened_with(self.system, prompt) for prompt in prompts]
        short = [
            p for p in dict.fromkeys(prompts) if may_fit(p, max_tokens) and len(p) < _MANY_MESSAGES
        ]
        whole = self._encode([self._render(prompt) for prompt in short])
        fitted = {p: Fitted(ids, False) for p, ids in zip(short, whole, strict=True)}
        for prompt in prompts:
            if prompt not in fitted or len(fitted[prompt].ids) > max_tokens:
                fitted[prompt] = self._fit(prompt, max_tokens)
        return [fitted[prompt] for prompt in prompts]

    def prompt_text(self, prompt: Prompt) -> str:
        """For a server that encodes it, and so adds any opening token itself."""
        opening = "".join(self._backend.encode("").tokens)
        return self._template.render(opened_with(self.system, prompt)).removeprefix(opening)

    def encode_replies(self, replies: Sequence[str | Record]) -> list[list[int]]:
        texts = [x if isinstance(x, str) else self._form.written(x) for x in replies]
        # After the cue, because SentencePiece would open a text that stood alone with a space.
        encoded, start = self._encode([self._before_reply + x for x in texts]), len(self._cue_ids)
        return [
            ids[start:] if ids[:start] == self._cue_ids else self._encode([text])[0]
            for text, ids in zip(texts, encoded, strict=True)
        ]

    def decode(self, ids: Sequence[int]) -> str:
        return self.message(ids).content

    def message(self, ids: Sequence[int]) -> Message:
        known = [int(i) for i in ids if i < self._known and i not in self.end_ids]
        text = THINK * self._form.cue_opens + self._backend.decode(known, skip_special_tokens=True)
        thought, answer = parted(text) if self.can_think else ("", text)
        extras = json.dumps({"reasoning_content": thought}, ensure_ascii=False) if thought else ""
        return Message("assistant", answer, extras)

    def spell(self, ids: Sequence[int]) -> str:
        known = [int(i) for i in ids if i < self._known]
        return self._backend.decode(known, skip_special_tokens=False)

    def ignores(self) -> frozenset[str]:
        return self._form.ignored

    def _read_backend(self) -> tokenizers.Tokenizer:
        try:
            backend = tokenizers.Tokenizer.from_buffer(self._files["tokenizer.json"])
        except (KeyError, ValueError):
            raise UserError(
                f"{self._folder / 'tokenizer.json'} is missing or damaged. Load the tokenizer in "
                "transformers and write it to this folder with `save_pretrained`."
            ) from None
        backend.no_padding()
        backend.no_truncation()
        backend.encode_special_tokens = True  # That is, encode their spellings as text.
        return backend

    def _refuse_unsupported(self, settings: Mapping[str, Any]) -> None:
        file = self._folder / "tokenizer_config.json"
        if settings.get("auto_map"):
            raise UserError(
                f"{file}: auto_map names custom code, which is not supported. Use a model without."
            )
        for index, token in settings.get("added_tokens_decoder", {}).items():
            if str(self._backend.token_to_id(token["content"])) != index:
                raise UserError(
                    f"{file} gives {token['content']!r} the id {index}, and tokenizer.json does "
                    "not. Load the tokenizer in transformers and write it with `save_pretrained`."
                )

    def _special_tokens(
        self, frame: str, stops: list[int | None]
    ) -> dict[int, tokenizers.AddedToken]:
        """Some files forget to mark the tokens that open and close a turn, so those count too."""
        frame = frame.replace(THINK, "").replace(END_THINK, "")  # Replies spell these themselves.
        return {
            i: token
            for i, token in self._backend.get_added_tokens_decoder().items()
            if token.special or i in stops or (token.content in frame and token.content.strip())
        }

    def _add_aliases(self, special: dict[int, tokenizers.AddedToken]) -> None:
        secret = uuid.uuid4().hex
        self._swaps: dict[str, str] = {}
        self._backend.add_special_tokens(list(special.values()))
        aliases = {
            i: tokenizers.AddedToken(
                f"<{secret}{i}>", lstrip=t.lstrip, rstrip=t.rstrip, normalized=t.normalized
            )
            for i, t in special.items()
        }
        self._backend.add_tokens(list(aliases.values()))
        for i, alias in aliases.items():
            self._swaps |= {special[i].content: alias.content, alias.content: special[i].content}
        self._true_ids = {self._backend.token_to_id(a.content): i for i, a in aliases.items()}
        longest_first = sorted(self._swaps, key=len, reverse=True)
        self._swappable = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    def _end_ids(self, after_reply: str, stops: list[int | None]) -> tuple[int, ...]:
        """The token with which the template closes a reply comes first."""
        if closer := self._swappable.match(after_reply.lstrip()):
            stops = [self._backend.token_to_id(self._swaps[closer.group()]), *stops]
        if ids := tuple(dict.fromkeys(i for i in stops if i is not None)):
            return ids
        raise UserError(
            f"{self._folder} names no end token. Set eos_token in tokenizer_config.json."
        )

    def _swap(self, text: str) -> str:
        return self._swappable.sub(lambda match: self._swaps[match.group()], text)

    def _render(self, prompt: Prompt, cue: bool = True) -> str:
        swapped = tuple(Message(*map(self._swap, message)) for message in prompt)
        return self._swap(self._template.render(swapped, cue=cue))

    def _encode(self, texts: list[str]) -> list[list[int]]:
        encodings = self._backend.encode_batch_fast(texts, add_special_tokens=False)
        return [[self._true_ids.get(i, i) for i in encoding.ids] for encoding in encodings]

    def _fit(self, prompt: Prompt, max_tokens: int) -> Fitted:
        if fitted := fit(prompt, max_tokens, lambda kept: self._encode([self._render(kept)])[0]):
            return fitted
        raise UserError(
            f"The chat template in {self._folder}, with any tools, alone takes more than the "
            f"{max_tokens} tokens that a prompt may have. Raise --max_prompt_tokens."
        )


def _without_paths(content: bytes) -> bytes:
    """transformers notes in its settings where it read them from."""
    settings = json.loads(content)
    kept = {k: v for k, v in settings.items() if not k.endswith(("name_or_path", "_file"))}
    return content if kept == settings else json.dumps(kept, indent=2).encode()
