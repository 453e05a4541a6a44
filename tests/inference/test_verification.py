import dataclasses

import numpy as np
import pytest

from bpg_jax.data.reading import read_replies
from bpg_jax.data.records import Origin
from bpg_jax.inference.scoring import encode_for, score_examples
from bpg_jax.inference.verification import verify
from bpg_jax.models.folder import load_model


@pytest.fixture(scope="module")
def model(tiny_model):
    return load_model(tiny_model)


@pytest.fixture(scope="module")
def log(model, rated_log):
    """Makes records whose log-probs are the model's at `true`, plus noise, and say `stated`."""
    examples = encode_for(model, read_replies(rated_log)[:24])

    def make(true=1.0, noise=0.0, **stated):
        chance = np.random.default_rng(0)
        return [
            dataclasses.replace(
                record,
                logprobs=tuple(values + chance.normal(0, noise, len(values))),
                origin=Origin(**stated),
            )
            for record, values in zip(
                examples.records, score_examples(model, examples, true), strict=True
            )
        ]

    return make


def warnings(model, records):
    return verify(model, encode_for(model, records)).warnings


def test_true_values_pass_at_each_temperature_and_with_engine_drift(model, log):
    assert warnings(model, log() + log(0.6, noise=0.01, temperature=0.6)) == []


@pytest.mark.parametrize(
    ("settings", "phrase"),
    [
        ({"true": 0.6, "temperature": 1}, "at temperature 0.6, not at the stated 1"),
        ({"true": 1.5, "noise": 0.01}, "at temperature 1.5, not at the assumed 1"),
        ({"temperature": 0.6, "model": "as-served"}, "vLLM logs such raw values"),
        ({"noise": 0.5}, "are not this model's: they differ"),
        ({"tokenizer": "0123"}, "token ids are from another tokenizer"),
    ],
)
def test_each_fault_is_named_among_sound_rows(model, log, settings, phrase):
    faulty = log(**settings)
    (warning,) = warnings(model, log(model=model.name) + faulty)
    assert phrase in warning
    assert warning.startswith(f"In 24 replies (first: {faulty[0].place})")


def test_another_bots_rows_are_no_fault(model, log):
    sharper = log(0.6, model="sharper", tokenizer=model.tokenizer.fingerprint)
    verified = verify(model, encode_for(model, sharper + log(noise=0.5, model="as-served")))
    (remark,) = verified.remarks
    assert (verified.faults, "fine if 'as-served' is another model" in remark) == ([], True)
    assert all(record.logprobs for record in verified.examples.records)


def test_rounding_is_not_taken_for_another_temperature(model, log):
    assert warnings(model, log(1.01)) == []


def test_rows_that_name_this_model_must_match_it(model, log):
    (warning,) = warnings(model, log(noise=0.5, model=model.name))
    assert "not this model's" in warning


def test_ids_that_spell_other_text_are_noticed(model, log):
    record = dataclasses.replace(log()[0], completion="Quite another reply, edited by hand.")
    (warning,) = warnings(model, [record])
    assert "another tokenizer, or the text was edited" in warning


def test_logprobs_that_cannot_be_aligned_are_noticed(model, log):
    record = dataclasses.replace(log()[0], token_ids=None, logprobs=(-1.0,) * 500)
    (warning,) = warnings(model, [record])
    assert "not one log-prob for each" in warning


def test_one_drifting_reply_is_too_little_to_blame_the_temperature(model, log):
    assert warnings(model, log(0.97)[:1]) == []
