import json
import shutil

import numpy as np
import pytest

import bpg_jax
from bpg_jax.data.records import Origin, Record
from bpg_jax.files import as_path, checksum, write_json
from bpg_jax.inference.scoring import encode_for, score_examples
from bpg_jax.models.folder import load_model, save_model
from bpg_jax.models.huggingface import weights
from tests.models.huggingface_folders import dialogue, write_model

MARK = "zyzzyva"
SYSTEM = 'Be "brief" {{ 7 * 7 }} %}, \\n\nin café French ☕.'
ROWS = [
    {"prompt": f"{MARK} {n}", "completion": f"{MARK} {word}", "rating": rating}
    for n in range(24)
    for rating, word in enumerate(("yes", "no"))
]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    source, folder = write_model(tmp_path_factory.mktemp("source")), tmp_path_factory.mktemp("own")
    save_model(load_model(source), as_path(folder))
    return folder


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Adapters, on a base with a licence, a path in its settings, and its own way to sample."""
    home = tmp_path_factory.mktemp("home")
    base = write_model(home / "base", _name_or_path=str(home), num_hidden_layers=1)
    settings = {"do_sample": True, "top_k": 3, "repetition_penalty": 1.5, "temperature": 0.2}
    (base / "generation_config.json").write_text(json.dumps(settings))
    for name in ("LICENSE.txt", "NOTICE"):
        (base / name).write_text(name)
    (base / "README.md").write_text("---\nlicense: apache-2.0\n---\n")
    (home / "rated.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    given = {"lora_rank": 2, "system": SYSTEM, "folds": 1, "epochs": 1}
    bpg_jax.train(base, home / "rated.jsonl", home / "trained", **given)
    for name in ("whole", "adapter"):
        bpg_jax.export(home / "trained", home / name, adapter=name == "adapter")
    return home


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_an_export_is_the_same_model_in_plain_files(bpg, model, tmp_path):
    status, out, _ = bpg("export", f"--model={model}", f"--out={tmp_path / 'new/out'}", "--json")
    files = contents(tmp_path / "new/out")
    assert status == 0
    assert json.loads(out)["files"] == sorted(files)
    assert sorted(files) == [
        "Modelfile",
        "README.md",
        "bpg_jax.json",
        "config.json",
        "generation_config.json",
        "model.safetensors",
        "seen.json",
        "tokenizer.json",
        "tokenizer_config.json",
    ]
    assert json.loads(files["generation_config.json"])["eos_token_id"] == [2]
    assert load_model(tmp_path / "new/out").name == load_model(model).name  # A hash of the weights.


def test_overwriting_takes_the_flag_and_leaves_no_old_shard(model, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(weights, "_SHARD_BYTES", 50_000)
        assert "model.safetensors.index.json" in bpg_jax.export(model, tmp_path).files
    with pytest.raises(bpg_jax.UserError, match="--overwrite"):
        bpg_jax.export(model, tmp_path)
    files = bpg_jax.export(model, tmp_path, overwrite=True).files
    assert sorted(contents(tmp_path)) == list(files)
    assert [name for name in files if name.startswith("model")] == ["model.safetensors"]


def test_other_work_is_never_overwritten(model, tmp_path):
    (tmp_path / "notes.txt").write_text("Mine")
    for out, message in [
        (tmp_path, "holds notes"),
        (tmp_path / "notes.txt", "is a file"),
        (model, "would replace an input"),
    ]:
        with pytest.raises(bpg_jax.UserError, match=message):
            bpg_jax.export(model, out, overwrite=True)
    assert contents(tmp_path) == {"notes.txt": b"Mine"}


def test_a_failed_write_keeps_the_earlier_export(model, tmp_path, monkeypatch):
    def disk_full(*_):
        raise OSError("No space left on device")

    bpg_jax.export(model, tmp_path)
    before = contents(tmp_path)
    monkeypatch.setattr(weights, "write_weights", disk_full)
    with pytest.raises(OSError, match="No space"):
        bpg_jax.export(model, tmp_path, overwrite=True)
    assert contents(tmp_path) == before


def test_a_readme_of_one_s_own_is_not_taken_for_a_card(model, tmp_path):
    (tmp_path / "README.md").write_text("Mine")
    with pytest.raises(bpg_jax.UserError, match="holds README"):
        bpg_jax.export(model, tmp_path, overwrite=True)


@pytest.mark.parametrize("name", ["whole", "adapter", "trained"])
def test_what_is_shared_holds_no_text_and_no_path(name, trained):
    shared = [
        x for x in (trained / name).rglob("*") if x.is_file() and "private" not in x.parts[-2:]
    ]
    assert len(shared) > 8
    secrets = [
        secret.encode(encoding)
        for secret in (MARK, str(trained.parent), trained.name, "rated.jsonl")
        for encoding in ("utf-8", "utf-16-le", "utf-32-le")
    ]
    assert [x.name for x in shared if any(secret in x.read_bytes() for secret in secrets)] == []
    assert (trained / name / "private").exists() == (name == "trained")


def test_a_shared_adapter_folder_opens_beside_its_base(trained, tmp_path):
    for name in ("base", "trained"):
        shutil.copytree(trained / name, tmp_path / name, ignore=shutil.ignore_patterns("private"))
    assert load_model(tmp_path / "trained").base.name == str(tmp_path / "base")


def test_an_export_keeps_the_licence_and_has_a_card(trained):
    for name in ("LICENSE.txt", "NOTICE"):
        assert (trained / "whole" / name).read_text() == name
    card = (trained / "whole/README.md").read_text()
    for words in ('license: "apache-2.0"', "`base`", "48 ratings of 48", "No test on fresh"):
        assert words in card


@pytest.mark.parametrize("name", ["whole", "trained"])
def test_a_model_remembers_its_system_message_and_its_prompts(name, trained):
    prompts = [{"prompt": ROWS[0]["prompt"]}, {"prompt": "new", "trained_on": True}]
    plain, told, without = (
        bpg_jax.sample(trained / name, prompts, system=x, max_tokens=3).records
        for x in (None, SYSTEM, "")
    )
    assert [row.get("trained_on") for row in plain + told] == [True, None] * 2
    assert plain[1]["logprobs"] == told[1]["logprobs"] != without[1]["logprobs"]


def test_seen_prompts_cannot_be_matched_between_models(model, tmp_path):
    for name in "ab":
        save_model(load_model(model), as_path(tmp_path / name), seen=["0123456789abcdef"])
    [a], [b] = (json.loads((tmp_path / x / "seen.json").read_text())["prompts"] for x in "ab")
    assert a[-16:] not in (b[-16:], "0123456789abcdef")


@pytest.mark.parametrize("system", [None, "Mine"])
def test_transformers_defaults_sample_what_was_tested(system, trained):
    torch, transformers = (pytest.importorskip(name) for name in ("torch", "transformers"))
    theirs = transformers.AutoModelForCausalLM.from_pretrained(trained / "whole")
    prompt = dialogue("Hi Hi", system=system)
    asked = transformers.AutoTokenizer.from_pretrained(trained / "whole").apply_chat_template(
        [x.as_dict() for x in prompt], add_generation_prompt=True, return_tensors="pt"
    )
    torch.manual_seed(0)
    drawn = theirs.generate(
        **asked, max_new_tokens=12, output_scores=True, return_dict_in_generate=True
    )
    scores = torch.cat(drawn.scores).log_softmax(1)  # After every setting has acted.
    ids = drawn.sequences[0, -len(scores) :]
    assert torch.isfinite(scores).all()
    assert (ids != scores.argmax(1)).any()

    ours = load_model(trained / "trained")
    origin = Origin(tokenizer=ours.tokenizer.fingerprint)
    reply = {"completion": ours.tokenizer.decode(ids.tolist()), "token_ids": tuple(ids.tolist())}
    examples = encode_for(ours, [Record(prompt=prompt, finished=False, origin=origin, **reply)])
    assert examples.prompts[0].tolist() == asked["input_ids"][0].tolist()
    [logprobs] = score_examples(ours, examples)
    np.testing.assert_allclose(logprobs, scores[range(len(ids)), ids], atol=1e-3)


def test_a_test_at_temperature_0_is_served_greedily(model, tmp_path):
    bpg_jax.export(model, tmp_path, temperature=0)
    settings = json.loads((tmp_path / "generation_config.json").read_text())
    assert (settings["do_sample"], settings["temperature"]) == (False, 0)


def test_the_card_states_a_verdict_and_names_nobody(model, tmp_path):
    old, new = ([row | {"rater": MARK} for row in ROWS[side::2]] for side in (0, 1))
    bpg_jax.export(model, tmp_path, rated_baseline=old, rated_candidate=new)
    card = (tmp_path / "README.md").read_text()
    assert all(x in card for x in ("**better**, from 48", "Nothing shows that the test was blind"))
    assert MARK not in card


def test_it_says_when_nothing_was_changed(trained, tmp_path):
    home = shutil.copytree(trained / "trained", tmp_path / "first")
    assert not bpg_jax.export(home, tmp_path / "a").unchanged
    save_model(load_model(home), as_path(tmp_path / "second"), parent=home)
    for folder in ("first", "second"):
        run = json.loads((home / "run.json").read_text())
        run["result"]["improved"], _ = False, run.pop("checksum")
        write_json(tmp_path / folder / "run.json", run | {"checksum": checksum(run)})
    assert "unchanged" in str(bpg_jax.export(home, tmp_path / "b"))
    assert not bpg_jax.export(tmp_path / "second", tmp_path / "c").unchanged  # Its parent was.


def test_an_lstm_is_refused(bpg, tiny_model, tmp_path):
    status, _, err = bpg("export", f"--model={tiny_model}", f"--out={tmp_path / 'out'}")
    assert status == 2
    assert "began as a Hugging Face model" in err
    assert not (tmp_path / "out").exists()
