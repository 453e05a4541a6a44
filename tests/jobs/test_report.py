import json
import re
import shutil
from html.parser import HTMLParser

import pytest

import bpg_jax
from bpg_jax import files
from tests.evaluation.logs import HOSTILE


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(source := path.read_text(encoding="utf-8"))
        self.tone, self.headline = re.search('<h1 class="(.*?)">(.*?)</h1>', source).groups()

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("src", "href"))]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def folder(trained_model, tmp_path):
    """A copy of a real run, without its curves, which are slow to draw."""
    shutil.copytree(trained_model, copy := tmp_path / "run")
    (copy / "metrics.jsonl").unlink()
    return copy


@pytest.fixture
def page_of(tmp_path):
    def write(model=None, **given):
        bpg_jax.report(model, tmp_path / "report.html", overwrite=True, **given)
        return Page(tmp_path / "report.html")

    return write


def edit(folder, name, change):
    [path] = folder.rglob(name)
    stored = json.loads(path.read_text())
    is_sealed = stored.pop("checksum", None)
    change(stored)
    stored |= {"checksum": files.checksum(stored)} if is_sealed else {}
    path.write_text(json.dumps(stored))


def sides(gain=1, old=None, new=None, column="rating", **fields):
    """Two bots' rated replies. The first of each was skipped."""
    return {
        f"rated_{side}": [
            {"prompt": f"ask {n}", "completion": f"{side} says {n}", **fields, **(own or {})}
            | ({column: 2 + shift + n % 2} if n else {})
            for n in range(21)
        ]
        for side, shift, own in (("baseline", 0, old), ("candidate", gain, new))
    }


def written_by(folder):
    stored = json.loads((folder / "model.json").read_text())
    return {"model": stored["name"], "tokenizer": stored["tokenizer"]}


def test_a_trained_model_gets_one_page_with_examples_before_charts(bpg, trained_model, tmp_path):
    status, _, _ = bpg("report", f"--model={trained_model}", f"--out={tmp_path / 'report.html'}")
    page = Page(tmp_path / "report.html")
    assert status == 0
    assert all(link.startswith("#") for link in page.links)
    order = ["no blind test", "Before and after", "that rose", "“here”", "Expected gain"]
    places = [page.text.index(words) for words in order]
    assert places == sorted(places)
    assert page.tags.index("details") < page.tags.index("svg")


def test_a_pretrained_model_gets_its_perplexity(tiny_model, page_of):
    perplexity = json.loads((tiny_model / "run.json").read_text())["result"]["held_out_perplexity"]
    text = page_of(tiny_model).text
    assert "used no ratings" in text
    assert f"{perplexity:.2f}" in text


def test_a_shared_folder_gets_a_page_without_text(folder, page_of):
    shutil.rmtree(folder / "private")
    assert "wants" not in page_of(folder).text


@pytest.mark.parametrize(
    ("given", "sentence"),
    [
        (sides(blinded_by="bpg"), "In a blind test, people preferred the candidate"),
        (sides(), "Raters preferred the candidate"),
        (sides(-1), "Raters preferred the baseline"),
        (sides(0), "These ratings could not tell"),
        (sides(simulated=True), "A simulated rater preferred"),
        (sides(labelled_by="model"), "A model or program preferred"),
        (sides(old={"rater": "harsh"}, new={"rater": "kind"}), "These ratings can give no verdict"),
        (sides(column="stars") | {"rating_column": "stars"}, "Raters preferred the candidate"),
    ],
)
def test_two_outside_bots_get_only_what_the_files_show(given, sentence, page_of):
    page = page_of(**given)
    assert page.headline.startswith(sentence)
    assert "new bot" not in page.text
    assert "candidate says" in page.text


def test_the_evidence_says_who_rated_how_much_and_on_what_scale(page_of):
    text = " ".join(
        page_of(**sides(rater="ana", scale="1 to 5", new={"model": "x-2"})).text.split()
    )
    for words in ("Ratings40", "unrated2", "raters: ana", "Scale1 to 5", "written by x-2"):
        assert words in text


def test_only_the_model_s_own_replies_are_the_new_bot_s(folder, page_of):
    own, other = written_by(folder), {"model": "other", "tokenizer": "t"}
    assert "the new bot" in page_of(folder, **sides(new=own)).headline
    assert "do not show that the candidate is run" in page_of(folder, **sides()).text
    both = [row for side in sides(old=other, new=own).values() for row in side]
    for given, message in [
        (sides(new=other), "did not write"),
        (sides(old=own), "did not write"),
        ({"rated_baseline": both, "rated_candidate": both}, "several bots"),
    ]:
        with pytest.raises(bpg_jax.UserError, match=message):
            page_of(folder, **given)


def test_a_forecast_never_stands_beside_a_test(folder, page_of):
    assert "Gain forecast" in page_of(folder).text
    text = page_of(folder, **sides(-1, new=written_by(folder))).text
    assert "Do not release the new bot" in text
    assert "forecast" not in text


@pytest.mark.parametrize(("after", "tone"), [(10, "better"), (50, "inconclusive")])
def test_it_is_never_green_over_stock_replies(after, tone, folder, page_of):
    def change(review):
        review.update(prompts=64, opening={"word": "What", "before": 3, "after": after})
        review["after"]["distinct"] = review["before"]["distinct"]

    edit(folder, "review.json", change)
    page = page_of(folder, **sides())
    assert (page.tone, "of 64 replies now begin" in page.text) == (tone, after == 50)


def test_an_unchanged_model_is_called_so(folder, page_of):
    edit(folder, "run.json", lambda run: run["result"].update(improved=False))
    assert "unchanged" in page_of(folder).headline


def test_hostile_text_stays_text(folder, page_of):
    marked = {"pieces": [(text, 1.0) for text in HOSTILE], "end": None}
    example = {"prompt": [("user", text) for text in HOSTILE], "before": marked, "after": marked}
    words = [{"word": HOSTILE[0], "before": 0.0, "after": 1.0}]
    edit(folder, "review.json", lambda review: review.update(examples=[example], rose=words))
    edit(folder, "judge.json", lambda judge: judge.update(punished={HOSTILE[0]: -1}))
    new = dict.fromkeys(("completion", "model"), HOSTILE[0])
    page = page_of(folder, **sides(rater=HOSTILE[0], new=new))
    assert "script" not in page.tags
    assert page.text.count(HOSTILE[0]) >= 13
    assert "{{ 7 * 7 }}" in page.text
    assert not set(page.text) & set("\x1b\u202e")


def test_an_estimate_can_open_the_page(folder, tiny_model, rated_log, page_of):
    text = page_of(folder, baseline=tiny_model, data=rated_log).text
    assert "An estimate from logs: inconclusive" in text
    assert "trained or selected on" in text


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("run.json", lambda run: run.pop("result"), "has not finished"),
        ("run.json", lambda run: run["result"].pop("replies"), "damaged"),
        ("review.json", lambda review: review.update(before=None), "damaged"),
    ],
)
def test_a_broken_folder_is_named(folder, tmp_path, name, change, message, page_of):
    edit(folder, name, change)
    with pytest.raises(bpg_jax.UserError, match=message):
        page_of(folder)
    assert not (tmp_path / "report.html").exists()


def test_mistakes_are_named(folder, page_of):
    for model, given, message in [
        (folder / "weights", {}, "holds no run"),
        (folder, {"baseline": folder}, "both --baseline and --data"),
        (None, {}, "Give --model"),
        (None, {"rated_candidate": []}, "needs both"),
    ]:
        with pytest.raises(bpg_jax.UserError, match=message):
            page_of(model, **given)
