"""The step from a file's own names to the standard ones."""

from bpg_jax.data.containers.limits import MAX_COLUMNS
from bpg_jax.data.containers.text import Row, decoded, nested
from bpg_jax.data.fields.layout import Plan
from bpg_jax.data.fields.names import column_of
from bpg_jax.data.formats import envelopes
from bpg_jax.data.formats.adapter import Context, Placed


class Naming:
    def __init__(self, context: Context) -> None:
        self.header: dict[str, None] = {}  # The names that the column flags can choose from,
        self.example: Row = {}  # and a value of each.
        self.read_as: dict[str, str] = {}  # Those that stand for another, standard name.
        self.latest: Row = {}  # The row that is being read, under its own names.
        # Beside a prompt that is to be answered anew, an `answer` is passed on like any field.
        self._keeps_answers = context.wants_prompts and "completion" not in context.layout.named
        self._inner = [column for column in context.layout.wanted.values() if "." in column]

    @property
    def has_ratings(self) -> bool:
        return "rating" in self.read_as.values()

    def items(self, place: str, row: Row, context: Context) -> list[Placed]:
        """The row's items, with their texts out of any envelope and their ratings gathered."""
        for path in self._inner:  # "a.b" is the field b inside a.
            outer = column_of(row, path.partition(".")[0])
            if path not in row and outer and isinstance(decoded(row[outer]), (dict, list)):
                row[path] = nested(row[outer], path.partition(".")[2])
            elif path not in row and (outer or nested(row, path) is not None):
                row[path] = nested(row, path)
        plan = context.layout.plan(tuple(row))
        self.latest = row.copy() if plan.rated_by else row  # Those columns are used up.
        context.renamed = plan.renamed
        if not self.header.keys() >= row.keys() and len(self.header) < MAX_COLUMNS:
            self.header |= dict.fromkeys(row)
            self.example = row | self.example
            self.read_as |= {column: name for name, column in plan.renamed.items()}
            self.read_as |= dict.fromkeys(plan.rated_by if context.scores.guesses else (), "rating")
        if plan.items is None:
            return [(place, self._opened(place, row, plan, context))]
        if not (items := plan.unfold(row)):
            context.notes.skip("with every item empty", place)
        places = [f"{place}, item {number}" if number else place for number, _ in items]
        opened = (self._opened(place, item, plan, context) for _, item in items)
        return list(zip(places, opened, strict=True))

    def _opened(self, place: str, item: Row, plan: Plan, context: Context) -> Row:
        if self._keeps_answers and (own := plan.renamed.get("completion")):
            item[own] = item["completion"]
        is_plain = type(item.get("prompt")) is str and type(item.get("completion")) is str
        if plan.renamed or not is_plain:
            envelopes.opened(place, item, context)
        context.scores.read(item, place, plan)
        return item
