import numpy as np
import pytest

from bpg_jax.data.batching import Packer
from bpg_jax.data.examples import encode
from bpg_jax.data.records import Message, Origin, Record
from bpg_jax.data.tokens.vocabulary import Vocabulary

TEXTS = ["one two three", "two three four", "naïve café 🍜"] * 3
WORDS = Vocabulary.learn(TEXTS, kind="word", size=50)
BYTES = Vocabulary.learn(TEXTS, kind="bpe", size=300)
HELLO = (Message("user", "one"),)


def encoded(tokenizer, *records):
    return encode(records, tokenizer, max_prompt_tokens=8, max_reply_tokens=20)


@pytest.mark.parametrize("text", ["日本語 🍜\nnew line", "a  b\t", "<end turn>", ""])
def test_any_text_survives_bpe_and_never_spells_the_end_token(text):
    [ids] = BYTES.encode_replies([text])
    assert BYTES.decode(ids) == text
    assert BYTES.end_ids[0] not in ids


def test_a_finished_reply_has_exactly_one_end_token_and_a_cut_one_none():
    done, cut = (Record(prompt=HELLO, completion="two", finished=flag) for flag in (True, False))
    ends = [list(reply).count(WORDS.end_ids[0]) for reply in encoded(WORDS, done, cut).replies]
    assert ends == [1, 0]


def test_a_long_prompt_loses_its_oldest_turns_and_a_long_reply_is_counted():
    turns = (
        Message("user", "one one one"),
        Message("assistant", "two two"),
        Message("user", "three"),
    )
    long = Record(prompt=HELLO, completion="two " * 20)
    examples = encoded(WORDS, Record(prompt=turns, completion="four four"), long)
    assert WORDS.decode(examples.prompts[0]) == "two two three"
    assert WORDS.decode(examples.replies[0]) == "four four"
    assert examples.too_long == [long]


def test_logged_ids_are_used_as_logged_unless_another_tokenizer_made_them():
    spelled = (
        *BYTES.encode_replies(["th"])[0],
        *BYTES.encode_replies(["?ree"])[0][2:],
        *BYTES.end_ids,
    )
    usual = [*BYTES.encode_replies(["three"])[0], *BYTES.end_ids]
    assert list(spelled) != usual
    own, foreign = (
        Record(prompt=HELLO, completion="three", token_ids=spelled, origin=Origin(tokenizer=name))
        for name in (BYTES.fingerprint, WORDS.fingerprint)
    )
    examples = encoded(BYTES, own, foreign)
    assert [reply.tolist() for reply in examples.replies] == [list(spelled), usual]
    assert examples.foreign == [foreign]


@pytest.mark.parametrize("shards", [1, 3, 4])
def test_packing_keeps_every_token_once_in_few_shapes(shards):
    chance = np.random.default_rng(shards)
    prompts, replies = ([np.full(chance.integers(1, 40), n) for n in range(501)] for _ in range(2))
    packer, order = Packer(prompts, replies, 30), chance.permutation(501)
    batches, copied, shapes = packer.batches(order), np.full_like(packer.replies.ids, -1), set()
    np.testing.assert_array_equal(np.concatenate(batches), order)
    for batch in batches:
        slots = packer.pack(batch, shards).replies
        slots.store(packer.replies.ids[slots.indexes], into=copied)
        shapes.add(slots.indexes.shape)
    np.testing.assert_array_equal(copied, np.concatenate(replies))
    assert len(shapes) <= (1 if shards == 1 else 3)
