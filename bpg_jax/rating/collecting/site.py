"""The pages, and what their forms do."""

import dataclasses
import hashlib
import urllib.parse
from collections.abc import Callable
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from bpg_jax.data.fields.numbers import to_number
from bpg_jax.data.records import Message
from bpg_jax.errors import UserError
from bpg_jax.rating.blind import Scale
from bpg_jax.rating.collecting import rendering, results
from bpg_jax.rating.collecting.chat import Bot, Chats
from bpg_jax.rating.collecting.desk import Desk
from bpg_jax.rating.collecting.round import ORGANISER, Round
from bpg_jax.rating.collecting.wave import Side

MAX_TEXT = 100_000  # Characters.
_MAX_REQUEST = 13 * MAX_TEXT  # Bytes. In a form, a character takes up to 12.
_WINS = {"a": 1.0, "tie": 0.5, "b": 0.0}


@dataclasses.dataclass
class Site:
    round: Round
    bot: Bot | None = None
    result: Callable[[], list[str]] = list  # Lines for the organiser, once no question is open.
    progress: Callable[[], dict[str, Any]] | None = None  # How `improve` stands, in their place.

    def __post_init__(self) -> None:
        self._desk, self._scale = Desk(self.round), self.round.terms.scale or Scale()
        self._chats = Chats(self.round, self.bot) if self.bot else None
        # Looked up by hash, so that the time taken says nothing about a secret.
        self._names = {_digest(secret): name for name, secret in self.round.secrets.items()}
        self._pages = rendering.templates()

    def link(self, name: str) -> str:
        page = "organise" if name == ORGANISER else "rate"
        return f"{self.round.address}/{page}/{self.round.secrets[name]}"

    def app(self) -> Starlette:
        app = Starlette(
            routes=[
                Route("/organise/{secret}", self._organise, methods=["GET", "POST"]),
                Route("/rate/{secret}", self._rate, methods=["GET", "POST"]),
                Mount("/static", StaticFiles(packages=[(rendering.PACKAGE, "static")])),
            ],
            exception_handlers={404: self._dead_link, UserError: self._refusal},
        )
        app.router.redirect_slashes = False  # It would redirect past a proxy.
        return app

    def _name(self, request: Request, *, is_organiser: bool) -> str:
        name = self._names.get(_digest(request.path_params["secret"]))
        if name is None or (name == ORGANISER) != is_organiser:
            raise HTTPException(404)
        return name

    async def _dead_link(self, request: Request, _: Exception) -> Response:
        if request.method == "POST":
            return PlainTextResponse("This link no longer works. Ask for a new one.", 404)
        return self._page("dead", 404, root="../" * (request.url.path.count("/") - 1))

    async def _refusal(self, _: Request, error: Exception) -> Response:
        return PlainTextResponse(str(error), 400)

    async def _organise(self, request: Request) -> Response:
        self._name(request, is_organiser=True)
        if request.method != "POST":
            return await run_in_threadpool(self._organiser_page)
        form = await _form(request)
        if "close" in form:
            self.round.close()
        else:
            self.round.put_aside(form.get("aside") or form.get("back", ""), "aside" in form)
        return RedirectResponse("?", 303)

    async def _rate(self, request: Request) -> Response:
        rater, view = self._name(request, is_organiser=False), request.query_params.get("view")
        if self._chats and (view == "chat" or not self._has_questions):
            view = "chat"
        elif view != "more":
            view = ""
        if request.method != "POST":
            with self.round.lock:
                name, values = self._view(rater, view)
            return await run_in_threadpool(self._page, name, rater=rater, view=view, **values)
        form = await _form(request)
        if "undo" in form:
            self.round.undo(rater, form["undo"])
            self._desk.return_to(rater, form["undo"])
        elif "message" in form and self._chats:
            after, is_fresh = form.get("after", ""), bool(form.get("fresh"))
            await self._chats.say(rater, form["message"], after, is_fresh=is_fresh)
        else:
            key = form.get("task", "")
            value = self._value(rater, key, form.get("answer", ""))
            self.round.answer(rater, key, value, form.get("correction", ""))
        return RedirectResponse(f"?view={view}", 303)

    def _value(self, rater: str, key: str, answer: str) -> float | None:
        wave, turns = self.round.wave_of(key), self.round.turns[rater]
        if not wave and key not in (turn["record"]["sample_id"] for turn in turns):
            raise UserError("That is not a question of this round. Reload the page.")
        if answer == "skip":
            return None
        if wave and len((question := wave.questions[key]).sides) == 2:
            if answer not in _WINS:
                raise UserError("Choose A, B or a tie.")
            return 1 - _WINS[answer] if question.is_swapped(rater) else _WINS[answer]
        value = to_number(answer[:20], decimal_comma=True)
        if value is None or value not in self._scale:
            raise UserError(f"Give a rating {self._scale}.")
        return value

    @property
    def _has_questions(self) -> bool:
        return any(wave.questions for wave in self.round.waves)

    def _view(self, rater: str, view: str) -> tuple[str, dict[str, Any]]:
        """The page that the rater should see now, and its values."""
        current, desk = self.round, self._desk
        is_stopped = not current.can_change(rater, "")
        if view == "chat" and self._chats and not is_stopped:
            return "chat", self._chat_view(rater, self._chats)
        question = desk.show(rater, is_helping=view == "more")
        own = [key for key in current.by_rater[rater] if current.wave_of(key)]
        others = desk.to_help_with(rater) if view == "more" or not question else 0
        values = {
            "done": len(own),
            "left": desk.waiting(rater) + others * bool(question),
            "last": own[-1] if own and current.can_change(rater, own[-1]) else None,
        }
        if not question:
            return "done", values | {"others": others, "is_aside": rater in current.set_aside}
        sides = question.sides[::-1] if question.is_swapped(rater) else question.sides
        return "task", values | self._asked(rater, question.key, question.prompt, sides)

    def _chat_view(self, rater: str, chats: Chats) -> dict[str, Any]:
        turns, said = self.round.turns[rater], [Message(**x) for x in chats.history(rater)]
        record = turns[-1]["record"] if turns else {}
        key, note = record.get("sample_id"), turns[-1]["note"] if turns else ""
        values = {"after": len(turns), "is_full": chats.is_full(rater), "note": note, "last": None}
        if key is None or key in self.round.by_rater[rater]:
            return values | {"task": None, "prompt": said, "last": key}
        side = Side(key, said[-1], record["finish_reason"] != "stop")
        return values | self._asked(rater, key, said[:-1], [side])

    def _asked(self, rater: str, key: str, prompt: Any, sides: Any) -> dict[str, Any]:
        undone = self.round.undone[rater].get(key)
        typed = undone.correction if undone else ""
        return {"task": key, "prompt": prompt, "sides": sides, "correction": typed}

    def _organiser_page(self) -> Response:
        raters = results.standings(self.round)
        left = sum(rater.left for rater in raters)
        done = sum(rater.answered for rater in raters if not rater.is_aside)
        result = [] if left else self.result()
        values: dict[str, Any] = {"result": result, "progress": self.progress and self.progress()}
        return self._page(
            "organiser", raters=raters, done=done, left=left, link=self.link, **values
        )

    def _page(self, name: str, status: int = 200, **values: Any) -> Response:
        shared = {
            "root": "../",
            "rubric": self.round.terms.rubric,
            "scale": self._scale,
            "buttons": _buttons(self._scale),
            "can_chat": bool(self.bot) and not self.round.is_closed,
            "has_questions": self._has_questions,
            "is_closed": self.round.is_closed,
        }
        page = self._pages.get_template(f"{name}.html.jinja").render(shared | values)
        return HTMLResponse(page, status)


def _digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode(errors="replace")).digest()


async def _form(request: Request) -> dict[str, str]:
    """Text stays as it was typed. A form may send its line ends as CRLF."""
    too_long = HTTPException(413, f"Not saved: a text may have {MAX_TEXT:,} characters.")
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > _MAX_REQUEST:
            raise too_long
    fields = urllib.parse.parse_qsl(body.decode(errors="replace"), keep_blank_values=True)
    form = {name: value.replace("\r\n", "\n") for name, value in fields}
    if any(len(value) > MAX_TEXT for value in form.values()):
        raise too_long
    return form


def _buttons(scale: Scale) -> list[int]:
    """The ratings, or none if the scale is too fine for buttons."""
    low, high = int(scale.worst), int(scale.best)
    is_whole = (low, high) == (scale.worst, scale.best)
    return list(range(low, high + 1)) if is_whole and high - low <= 10 else []
