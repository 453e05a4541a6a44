import pytest

from bpg_jax.data.tokens.vocabulary import Vocabulary
from bpg_jax.evaluation.report.review import pieces, stock_signs
from bpg_jax.inference.sampling import Reply
from bpg_jax.inference.wording import habits, word_changes


def test_habits_count_length_loops_stock_replies_and_silence():
    texts = ["so it goes, so it goes", "Fine.", "Fine.", " "]
    found = habits([Reply(text, [], [], finished=text != " ") for text in texts])
    assert found.pop("unfinished") == 0.25
    assert found == {"words": 2, "repeating": 0.25, "distinct": 0.75, "empty": 0.25}


def test_words_are_ranked_by_the_change_in_replies_that_use_them():
    changes = word_changes(["No no no way", "no, sir"], ["Yes, sir", "yes please"], most=1)
    assert changes["rose"] == [{"word": "yes", "before": 0, "after": 1}]
    assert changes["fell"] == [{"word": "no", "before": 1, "after": 0}]


def test_a_character_that_spans_tokens_is_one_piece():
    tokenizer = Vocabulary.learn(["ok ok"], kind="bpe", size=300)
    (ids,) = tokenizer.encode_replies(["ok 👍"])
    found = pieces(tokenizer, ids, [0.5] * len(ids))
    assert "".join(text for text, _ in found) == "ok 👍"
    assert found[-1] == ("👍", 2.0)
    assert sum(change for _, change in found) == pytest.approx(0.5 * len(ids))


@pytest.mark.parametrize(
    ("begin_alike", "distinct", "signs"),
    [
        (10, 0.5, []),
        (50, 0.5, ['50 of 64 replies now begin "What", up from 3.']),
        (50, 0.75, []),
        (10, 0.25, ["Only 16 of 64 replies now differ from one another, down from 32."]),
    ],
)
def test_replies_are_stock_if_they_have_grown_alike(begin_alike, distinct, signs):
    reviewed = {
        "prompts": 64,
        "before": {"distinct": 0.5},
        "after": {"distinct": distinct},
        "opening": {"word": "What", "before": 3, "after": begin_alike},
    }
    assert stock_signs(reviewed) == signs
