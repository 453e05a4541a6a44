"""The tokenizer that `pretrain` learns for an LSTM: byte-level BPE, or whole words."""

import functools
import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, trainers

from bpg_jax.data.records import Prompt, Record
from bpg_jax.data.tokens.tokenizer import LONGEST_TOKEN, Fitted, Tokenizer, opened_with
from bpg_jax.errors import UserError
from bpg_jax.files import Path

_UNKNOWN, _END = "<unknown word>", "<end turn>"  # With a space, no word can spell them.
_ROLES = {role: f"<{role} turn>" for role in ("system", "user", "assistant", "tool")}


class Vocabulary(Tokenizer):
    def __init__(self, definition: str) -> None:
        self._definition = definition
        self._backend = tokenizers.Tokenizer.from_str(definition)
        self._backend.encode_special_tokens = True  # Users' text stays text.
        ids = self._backend.get_vocab()
        self._markers = {role: ids[name] for role, name in _ROLES.items()}
        self.end_ids: tuple[int, ...] = (ids[_END],)
        self.vocab_size: int = self._backend.get_vocab_size()
        self.fingerprint = hashlib.sha256(definition.encode()).hexdigest()[:16]

    @classmethod
    def learn(cls, texts: Iterable[str], *, kind: str, size: int) -> "Vocabulary":
        """`size` is an upper limit, except that BPE always keeps all 256 bytes."""
        trainer: trainers.Trainer
        settings: dict[str, Any] = {
            "vocab_size": size,
            "special_tokens": [_UNKNOWN, _END, *_ROLES.values()],
            "show_progress": False,
        }
        if kind == "bpe":
            backend = tokenizers.Tokenizer(models.BPE())
            backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
            backend.decoder = decoders.ByteLevel()
            alphabet = pre_tokenizers.ByteLevel.alphabet()
            trainer = trainers.BpeTrainer(min_frequency=2, initial_alphabet=alphabet, **settings)
        else:
            backend = tokenizers.Tokenizer(models.WordLevel(unk_token=_UNKNOWN))
            backend.pre_tokenizer = pre_tokenizers.Whitespace()
            trainer = trainers.WordLevelTrainer(**settings)
        backend.normalizer = normalizers.NFC()
        backend.train_from_iterator(texts, trainer)
        return cls(backend.to_str())

    @classmethod
    def load(cls, folder: Path) -> "Vocabulary":
        try:
            return cls((folder / "tokenizer.json").read_text(encoding="utf-8"))
        except Exception as error:  # `tokenizers` raises nothing narrower.
            raise UserError(
                f"{folder}/tokenizer.json is missing or damaged ({error}). Restore it."
            ) from None

    def save(self, folder: Path) -> None:
        (folder / "tokenizer.json").write_text(self._definition, encoding="utf-8")

    def fit_prompts(self, prompts: Sequence[Prompt], max_tokens: int) -> list[Fitted]:
        encode = functools.cache(self._encode)  # A turn recurs in each later prompt.
        encoded, most = [], LONGEST_TOKEN * max_tokens
        for prompt in prompts:
            ids, was_cut = [self._markers["assistant"]], False
            for message in reversed(opened_with(self.system, prompt)):
                turn = [self._markers[message.role], *encode(message.text[-most:])]
                was_cut |= len(message.text) > most or len(turn) + len(ids) > max_tokens
                if len(ids) > 1 and len(turn) + len(ids) > max_tokens:
                    break
                ids = turn + ids
            encoded.append(Fitted(ids[-max_tokens:], was_cut))
        return encoded

    def encode_replies(self, replies: Sequence[str | Record]) -> list[list[int]]:
        return [self._encode(x if isinstance(x, str) else x.reply.text) for x in replies]

    def decode(self, ids: Sequence[int]) -> str:
        return self._backend.decode(list(ids)).removeprefix(" ")

    def spell(self, ids: Sequence[int]) -> str:
        return self._backend.decode(list(map(int, ids)), skip_special_tokens=False)

    def ignores(self) -> frozenset[str]:
        return frozenset(("tools", "reasoning_content"))

    def _encode(self, text: str) -> list[int]:
        return self._backend.encode(text).ids
