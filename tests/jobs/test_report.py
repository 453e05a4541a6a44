import json
import shutil
from html.parser import HTMLParser

import pytest

import bpg_jax
from tests.evaluation.logs import HOSTILE


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("src", "href"))]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def folder(trained_on_log, tmp_path):
    """A copy of a real run, without its curves, which are slow to draw."""
    shutil.copytree(trained_on_log, copy := tmp_path / "run")
    (copy / "metrics.jsonl").unlink()
    return copy


def edit(path, change):
    stored = json.loads(path.read_text())
    change(stored)
    path.write_text(json.dumps(stored))


def page_of(model, tmp_path, **options):
    bpg_jax.report(model, tmp_path / "report.html", **options)
    return Page(tmp_path / "report.html")


def test_a_trained_model_gets_a_self_contained_page(bpg, rehearsed_model, tmp_path):
    status, _, _ = bpg("report", f"--model={rehearsed_model}", f"--out={tmp_path / 'report.html'}")
    page = Page(tmp_path / "report.html")
    assert (status, page.tags.count("svg")) == (0, 7)
    assert all(link.startswith("#") for link in page.links)
    for words in (
        "Ratios that were capped",
        "Repeat a phrase",
        "that rose",
        "Score against distance",
    ):
        assert words in page.text
    for words in ("No rater has confirmed it", "The judge and one rater", "“here”"):
        assert words in page.text


def test_a_pretrained_model_gets_its_perplexity(tiny_model, tmp_path):
    page = page_of(tiny_model, tmp_path)
    perplexity = json.loads((tiny_model / "run.json").read_text())["result"]["held_out_perplexity"]
    assert "used no ratings" in page.text
    assert f"{perplexity:.2f}" in page.text


@pytest.mark.parametrize(
    ("result", "headline"),
    [
        ({"selected_epoch": 2, "held_out_gain": 0.1}, "Held-out ratings favour"),
        ({"selected_epoch": 0, "held_out_gain": 0.001}, "Nothing was learned"),
        ({"selected_epoch": 2, "held_out_gain": None, "held_out_z": None}, "not checked"),
    ],
)
def test_the_headline_claims_no_more_than_the_run_showed(folder, tmp_path, result, headline):
    edit(folder / "run.json", lambda run: run["result"].update(result))
    assert headline in page_of(folder, tmp_path).text


def test_hostile_text_stays_text(folder, tmp_path):
    marked = {"pieces": [(text, 1.0) for text in HOSTILE], "end": None}
    example = {"prompt": [("user", text) for text in HOSTILE], "before": marked, "after": marked}
    words = [{"word": HOSTILE[0], "before": 0.0, "after": 1.0}]
    edit(folder / "review.json", lambda review: review.update(examples=[example], rose=words))
    edit(folder / "run.json", lambda run: run["data"].update(path=HOSTILE[0]))
    page = page_of(folder, tmp_path)
    assert "script" not in page.tags
    assert page.text.count(HOSTILE[0]) == 5
    assert "{{ 7 * 7 }}" in page.text
    assert not set(page.text) & set("\x1b\u202e")


def test_an_estimate_can_open_the_page(folder, tiny_model, rated_log, tmp_path):
    page = page_of(folder, tmp_path, baseline=tiny_model, data=rated_log)
    assert "Against the baseline: inconclusive" in page.text
    assert "trained or selected on" in page.text


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("run.json", lambda run: run.pop("result"), "has not finished"),
        ("run.json", lambda run: run["result"].pop("replies"), "damaged"),
        ("review.json", lambda review: review.update(before=None), "damaged"),
    ],
)
def test_a_broken_folder_is_named(folder, tmp_path, name, change, message):
    edit(folder / name, change)
    with pytest.raises(bpg_jax.UserError, match=message):
        page_of(folder, tmp_path)
    assert not (tmp_path / "report.html").exists()


def test_hostile_words_of_the_judge_stay_text(trained_model, tmp_path):
    shutil.copytree(trained_model, folder := tmp_path / "run")
    (folder / "metrics.jsonl").unlink()
    edit(folder / "run.json", lambda run: run["result"]["judge"].update(punished={HOSTILE[0]: -1}))
    page = page_of(folder, tmp_path)
    assert "script" not in page.tags
    assert HOSTILE[0] in page.text


def test_mistakes_are_named(folder, tmp_path):
    with pytest.raises(bpg_jax.UserError, match="holds no run"):
        page_of(tmp_path, tmp_path)
    with pytest.raises(bpg_jax.UserError, match="both --baseline and --data"):
        page_of(folder, tmp_path, baseline=folder)
    (tmp_path / "report.html").write_text("other work")
    with pytest.raises(bpg_jax.UserError, match="already exists"):
        page_of(folder, tmp_path)


def test_it_opens_with_a_blind_round_and_is_never_green_over_stock_replies(
    trained_on_log, tmp_path
):
    model = shutil.copytree(trained_on_log, tmp_path / "model")
    old, new = (
        [{"prompt": f"{n}", "completion": "c", "rating": x + n % 2} for n in range(9)]
        for x in (0, 1)
    )
    review = json.loads((model / "review.json").read_text())

    def page(after):
        review.update(prompts=64, opening={"word": "What", "before": 3, "after": after})
        review["after"]["distinct"] = review["before"]["distinct"]
        (model / "review.json").write_text(json.dumps(review))
        bpg_jax.report(
            model, tmp_path / "r.html", rated_baseline=old, rated_candidate=new, overwrite=True
        )
        return (tmp_path / "r.html").read_text()

    assert '<h1 class="better">In a blind test, people preferred the new bot' in page(10)
    assert "50 of 64 replies now begin" in page(50)
    assert '<h1 class="inconclusive">' in page(50)
