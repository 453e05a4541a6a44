"""The pages, and what their forms do. Only the event loop's thread changes the round."""

import asyncio
import dataclasses
import hashlib
import urllib.parse
from collections.abc import Callable
from typing import Any

import jinja2
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from bpg_jax.data.fields.numbers import to_number
from bpg_jax.rating.blind import Scale
from bpg_jax.rating.collecting import results
from bpg_jax.rating.collecting.round import Round
from bpg_jax.rating.collecting.store import ORGANISER
from bpg_jax.terminal import printable

MAX_REQUEST, MAX_TEXT, MAX_TURNS = 200_000, 10_000, 50  # Bytes, characters, and a chat's replies.
_PACKAGE = "bpg_jax.rating.collecting"
_WINS = {"a": 1.0, "tie": 0.5, "b": 0.0}

Bot = Callable[[list[dict[str, str]]], dict[str, Any]]  # From messages to the record of a reply.


@dataclasses.dataclass
class Site:
    round: Round
    scale: Scale
    rubric: str
    address: str
    bot: Bot | None
    verdict: Callable[[], list[str]]  # Lines for the organiser, once the round is complete.

    def __post_init__(self) -> None:
        # Looked up by hash, so that the time taken says nothing about a secret.
        self._names = {_digest(secret): name for name, secret in self.round.secrets.items()}
        self._thinking = asyncio.Lock()
        self._pages = jinja2.Environment(
            loader=jinja2.PackageLoader(_PACKAGE),
            autoescape=True,
            auto_reload=False,
            undefined=jinja2.StrictUndefined,
            finalize=lambda x: printable(x.replace("\r\n", "\n")) if type(x) is str else x,
            trim_blocks=True,
            lstrip_blocks=True,
        )

    def link(self, name: str) -> str:
        page = "organise" if name == ORGANISER else "rate"
        return f"{self.address}/{page}/{self.round.secrets[name]}"

    def app(self) -> Starlette:
        return Starlette(
            routes=[
                Route("/organise/{secret}", self._organise),
                Route("/rate/{secret}", self._rate, methods=["GET", "POST"]),
                Mount("/static", StaticFiles(packages=[(_PACKAGE, "static")])),
            ]
        )

    def _name(self, request: Request, *, is_organiser: bool) -> str:
        name = self._names.get(_digest(request.path_params["secret"]))
        if name is None or (name == ORGANISER) != is_organiser:
            raise HTTPException(404)
        return name

    async def _organise(self, request: Request) -> Response:
        self._name(request, is_organiser=True)
        current = self.round
        reports = await run_in_threadpool(results.rater_reports, current, current.answers())
        return self._page(
            "organiser",
            raters=[results.standing(current, x, reports.get(x)) for x in current.raters],
            needed=sum(len(task.raters) for task in current.tasks.values()),
            left=current.left,
            verdict=[] if current.left else await run_in_threadpool(self.verdict),
            link=self.link,
        )

    async def _rate(self, request: Request) -> Response:
        rater, view = self._name(request, is_organiser=False), request.query_params.get("view")
        view = (
            "chat"
            if self.bot and (view == "chat" or not self.round.tasks)
            else "more"
            if view == "more"
            else ""
        )
        if request.method != "POST":
            return (
                self._chat_page(rater) if view == "chat" else self._task_page(rater, view == "more")
            )
        form = await _form(request)
        if "undo" in form:
            self.round.undo(rater, form["undo"])
        elif "message" in form and view == "chat":
            await self._say(rater, form)
        else:
            self._answer(rater, form)
        return RedirectResponse(f"?view={view}", 303)

    def _answer(self, rater: str, form: dict[str, str]) -> None:
        key, given, current = form.get("task", ""), form.get("answer", ""), self.round
        task = current.tasks.get(key)
        if not task and key not in (turn["sample_id"] for turn in current.turns[rater]):
            raise HTTPException(400, "That is not a question of this round. Reload the page.")
        is_pair = task is not None and len(task.items) == 2
        value = _WINS.get(given) if is_pair else to_number(given[:20], decimal_comma=True)
        if given != "skip" and (value is None or not (is_pair or value in self.scale)):
            raise HTTPException(400, f"Give a rating {self.scale}.")
        if is_pair and value is not None and current.is_swapped(rater, key):
            value = 1 - value
        current.answer(rater, key, value, form.get("correction", ""))

    async def _say(self, rater: str, form: dict[str, str]) -> None:
        async with self._thinking:
            turns = self.round.turns[rater]
            if not form["message"] or form.get("after") != str(len(turns)) or self.bot is None:
                return  # It was sent twice.
            history = [] if form.get("fresh") else _history(turns)
            name = turns[-1]["conversation_id"] if history else None
            record = await run_in_threadpool(
                self.bot, [*history, {"role": "user", "content": form["message"]}]
            )
            self.round.add_turn(rater, record | {"conversation_id": name or record["sample_id"]})

    def _task_page(self, rater: str, others_too: bool) -> Response:
        current = self.round
        waiting = current.waiting(rater, others_too=others_too)
        sides = current.sides(waiting[0]) if waiting else []
        return self._page(
            "task" if waiting else "done",
            rater=rater,
            view="more" * others_too,
            task=waiting[0] if waiting else None,
            sides=sides[::-1] if waiting and current.is_swapped(rater, waiting[0]) else sides,
            done=current.done_by(rater),
            left=len(waiting),
            others=0 if waiting else len(current.waiting(rater, others_too=True)),
            last=next((x for x in reversed(current.by_rater[rater]) if x in current.tasks), None),
        )

    def _chat_page(self, rater: str) -> Response:
        turns = self.round.turns[rater]
        key = turns[-1]["sample_id"] if turns else None
        is_rated = key in self.round.by_rater[rater]
        return self._page(
            "chat",
            rater=rater,
            view="chat",
            messages=_history(turns, most=MAX_TURNS + 1),
            is_cut=bool(turns) and turns[-1]["finish_reason"] != "stop",
            task=None if is_rated else key,
            last=key if is_rated else None,
            after=len(turns),
        )

    def _page(self, name: str, **values: Any) -> Response:
        shared = {"rubric": self.rubric, "scale": self.scale, "buttons": _buttons(self.scale)}
        shared |= {
            "can_chat": bool(self.bot),
            "has_tasks": bool(self.round.tasks),
            "most": MAX_TEXT,
        }
        return HTMLResponse(self._pages.get_template(f"{name}.html.jinja").render(shared | values))


def _digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode(errors="replace")).digest()


async def _form(request: Request) -> dict[str, str]:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_REQUEST:
            raise HTTPException(413, "That is too long.")
    fields = urllib.parse.parse_qsl(body.decode(errors="replace"), keep_blank_values=True)
    form = {name: value.replace("\r\n", "\n").strip() for name, value in fields}
    if any(len(value) > MAX_TEXT for value in form.values()):
        raise HTTPException(413, f"A text may have {MAX_TEXT:,} characters.")
    return form


def _history(turns: list[dict[str, Any]], most: int = MAX_TURNS) -> list[dict[str, str]]:
    """The latest conversation or, once that has `most` replies, none."""
    messages = [*turns[-1]["prompt"], *turns[-1]["completion"]] if turns else []
    messages = [message for message in messages if message["role"] != "system"]
    return messages if len(messages) < 2 * most else []


def _buttons(scale: Scale) -> list[tuple[int, str]]:
    """Each rating with its key, or none if the scale is too fine for buttons."""
    low, high = int(scale.worst), int(scale.best)
    if (low, high) != (scale.worst, scale.best) or high - low > 10:
        return []
    keys = "0123456789x"[low:] if low >= 0 and high <= 10 else "1234567890x"
    return list(zip(range(low, high + 1), keys, strict=False))
