"""A sentence encoder, against transformers, and as a judge's prior."""

import shutil

import numpy as np
import pytest
import tokenizers

import bpg_jax
from bpg_jax.models.encoder import load_encoder
from tests.judging.simulated import Replies, ratings
from tests.support import lines

WORDS = ["[UNK]", "soup", "pie", "here", "no"]


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    folder = tmp_path_factory.mktemp("encoder")
    shape = {"hidden_size": 8, "intermediate_size": 12, "max_position_embeddings": 24}
    shape |= {"vocab_size": 5, "num_hidden_layers": 2, "num_attention_heads": 2}
    torch.manual_seed(0)
    model = transformers.BertModel(transformers.BertConfig(**shape)).eval().requires_grad_(False)
    for array in model.parameters():
        array.normal_(0, 0.5)
    model.save_pretrained(folder)
    numbers = {word: number for number, word in enumerate(WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(numbers, "[UNK]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.enable_padding(length=20)  # As the published encoders' files have it.
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder, lambda ids: model(torch.tensor([ids])).last_hidden_state[0].mean(0).numpy()


def test_meanings_are_transformers_whatever_is_read_beside_them(bert):
    folder, mean_state = bert
    chance = np.random.default_rng(0)
    ids = [chance.integers(1, 5, size).tolist() for size in chance.integers(1, 30, 40)]
    found = load_encoder(folder)([" ".join(WORDS[x] for x in row) for row in ids])
    expected = np.array([mean_state(row[:24]) for row in ids])
    np.testing.assert_allclose(found, expected / np.linalg.norm(expected, axis=1)[:, None], 0, 1e-5)


def test_a_judge_s_folder_holds_its_encoder(bert, tiny_model, rated_log, tmp_path):
    rows, copy = lines(rated_log)[:64], shutil.copytree(bert[0], tmp_path / "encoder")
    bpg_jax.judge(tiny_model, rows, tmp_path / "judge", encoder=copy)
    (copy / "model.safetensors").unlink()
    predicted = bpg_jax.predict(tmp_path / "judge", rows).records
    assert (
        np.corrcoef([(x["rating"], x["predicted_rating"]) for x in predicted], rowvar=False)[0, 1]
        > 0.5
    )
    assert "likeness" in (tmp_path / "judge/judge.json").read_text()
    with pytest.raises(bpg_jax.UserError, match="no whole encoder"):
        load_encoder(copy)
    (copy / "config.json").write_text('{"model_type": "llama"}')
    with pytest.raises(bpg_jax.UserError, match="BERT's shape"):
        load_encoder(copy)


def test_how_well_a_reply_fits_its_turn_counts_as_far_as_raters_bear_it_out():
    def encoder(texts):
        """Odd turns are about one thing, and so are replies with token 0."""
        said = [text.split() for text in texts]
        return np.eye(2)[[int(x[1]) % 2 if x[0] == "hi" else int("w0" in x) for x in said]]

    known, new = Replies(100, 0), Replies(100, 1)
    for replies in (known, new):
        replies.worth = 2.0 * (replies.has(0) == np.arange(100) % 2)
    given = ratings(known.worth + known.noise())
    assert (
        new.error_of(known.judge(given, encoder=encoder)) < 0.4 < new.error_of(known.judge(given))
    )
