"""Simulated raters post to `bpg collect`, on loopback, while it is killed again and again.

python -m experiments.benchmark.collecting
"""

import collections
import concurrent.futures
import json
import pathlib
import random
import tempfile
import time
from typing import Any

import numpy as np
from absl import app, flags

from bpg_jax.data.reading import read_records
from bpg_jax.data.writing import write_records
from experiments.study import panel


def run(
    folder: pathlib.Path, *, raters: int, ratings: int, kills: int, pause: float
) -> dict[str, Any]:
    """`pause` is a rater's mean seconds between one answer and the next."""
    data, out = folder / "replies.jsonl", folder / "rated.jsonl"
    write_records(
        data, ({"prompt": f"Question {n}?", "completion": f"Reply {n}."} for n in range(ratings))
    )
    server = panel.Collecting(f"--data={data}", f"--out={out}", f"--raters={raters}", "--overlap=0")
    acknowledged: list[tuple[str, str, float]] = []
    seconds: list[float] = []

    def rate(name: str) -> None:
        link, chance = server.links[name], random.Random(name)
        while task := panel.task_on(page := panel.persist(link)[1]):
            time.sleep(chance.uniform(0, 2 * pause))
            form = {"task": task, "answer": str(chance.randrange(3))}
            for _ in range(1 + (chance.random() < 0.05)):  # Some are sent twice.
                status, _, taken = panel.persist(link, form)
                seconds.append(taken)
            if status == 303:
                acknowledged.append((name, *panel.replies_on(page), float(form["answer"])))  # type: ignore[arg-type]

    began = time.monotonic()
    try:
        with concurrent.futures.ThreadPoolExecutor(raters) as pool:
            working = [pool.submit(rate, name) for name in server.links if name != "organiser"]
            for kill in range(1, kills + 1):
                while len(acknowledged) < kill * ratings / (kills + 1) and not all(
                    x.done() for x in working
                ):
                    time.sleep(0.003)
                server.kill()
                server.start()
            for future in working:
                future.result()
    finally:
        server.stop()
    stored = collections.Counter(
        (x.raters[0], x.completion, x.ratings[0]) for x in read_records(out)
    )
    return {
        "acknowledged": len(acknowledged),
        "lost": (collections.Counter(acknowledged) - stored).total(),  # type: ignore[operator]
        "doubled": stored.total() - len({reply for _, reply, _ in stored}),
        "answers a second": len(acknowledged) / (time.monotonic() - began),
        **{f"{p}th percentile, ms": 1000 * np.percentile(seconds, p) for p in (50, 95, 99)},
    }


def main(_: list[str]) -> None:
    settings: dict[str, Any] = {
        name: flags.FLAGS[name].value for name in ("raters", "ratings", "kills", "pause")
    }
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(run(pathlib.Path(folder), **settings), indent=2))


if __name__ == "__main__":
    flags.DEFINE_integer("raters", 50, "Simulated raters, each in a thread.")
    flags.DEFINE_integer("ratings", 10_000, "Replies to rate.")
    flags.DEFINE_integer("kills", 5, "Times that the server gets SIGKILL.")
    flags.DEFINE_float("pause", 0.25, "A rater's mean seconds between answers.")
    app.run(main)
