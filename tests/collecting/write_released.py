"""Writes `af45de7.zip`. Run it with that commit's code on the path, never a later one's.

python write_released.py af45de7
"""

import csv
import io
import json
import os
import pathlib
import shutil
import sys

import openpyxl

import bpg_jax
from experiments.study.panel import Collecting, replies_on, request, task_on

DATA = ["old.jsonl", "new.jsonl"]


def rating(reply):
    return 2 * ("Gladly" in reply)


def answer(link, most, correction=""):
    for _ in range(most):
        if task := task_on(page := request(link)[1]):
            ratings = [rating(reply) for reply in replies_on(page)]
            given = ratings[0] if len(ratings) == 1 else "ab"[ratings[1] > 0]
            request(link, {"task": task, "answer": given, "correction": correction})


def start(name, *flags):
    given = [f"--data={path}" for path in DATA]
    return Collecting(*given, f"--out={name}.jsonl", "--raters=ana,ben", *flags)


def main(out):
    out.mkdir()
    os.chdir(out)
    for path, opening in zip(DATA, ("No.", "Gladly."), strict=True):
        rows = [{"prompt": f"Table {n}?", "completion": f"{opening} ({n})"} for n in range(4)]
        rows.append({"prompt": "Bye", "completion": "Bye."})
        pathlib.Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))

    server = start("killed")  # Its last answers are only in its -wal file.
    answer(server.links["ana"], 2, "Yes, at once.")
    server.stop()
    server.start()
    answer(server.links["ben"], 3)
    while len(pathlib.Path("killed.jsonl").read_text().splitlines()) < 5:
        request(server.links["ben"])
    server.kill()
    pathlib.Path("link.txt").write_text(server.links["ana"].rpartition("/")[2])

    server = start("chosen", "--side_by_side")  # It is complete, with one skip.
    request(
        server.links["ben"], {"task": task_on(request(server.links["ben"])[1]), "answer": "skip"}
    )
    for name in ("ana", "ben"):
        answer(server.links[name], 9)
    server.stop()

    for name in ("sheet.csv", "sheet.xlsx"):
        bpg_jax.rate(DATA, name, worst=-1, best=2)
    with open("sheet.csv", encoding="utf-8-sig", newline="") as stream:
        rows = [row | {"rating": rating(row["reply"])} for row in csv.DictReader(stream)]
    with open("sheet.csv", "w", encoding="utf-8-sig", newline="") as stream:
        writer = csv.DictWriter(stream, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    book = openpyxl.load_workbook("sheet.xlsx")
    for row in book.active.iter_rows(min_row=2):
        row[3].value = rating(row[2].value)
    book.save("sheet.xlsx")

    sys.stdin = io.StringIO("1\n1\n1\n")
    bpg_jax.rate(DATA, "terminal.jsonl", rater="ana")
    for path in [*pathlib.Path().glob("*.lock"), *pathlib.Path().glob("*-shm")]:
        path.unlink()
    shutil.make_archive(str(out), "zip", out)


if __name__ == "__main__":
    main(pathlib.Path(sys.argv[1]).absolute())
