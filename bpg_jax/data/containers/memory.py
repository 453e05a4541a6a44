"""Records that a program holds: dictionaries, a DataFrame, or an earlier call's result."""

import io
import json
from collections.abc import Iterable, Mapping
from typing import Any

from bpg_jax.data.containers.text import Rows, parse_json
from bpg_jax.data.notes import shown
from bpg_jax.errors import UserError

NAME = "the records in memory"


def listed(data: Any) -> list[Any]:
    if hasattr(data, "columns"):  # Iterating over a table would give its columns.
        if hasattr(data, "to_dict") and not hasattr(data, "to_dicts"):
            if not data.columns.is_unique:
                raise UserError("Two of the DataFrame's columns have one name. Rename one.")
            return data.astype(object).where(data.notna(), None).to_dict("records")  # pandas
        return data.to_dicts() if hasattr(data, "to_dicts") else data.to_pylist()  # Polars, Arrow
    if isinstance(data, Mapping):
        raise UserError("The data is one dictionary. Give a list of them, or a DataFrame.")
    items = getattr(data, "records", data)
    if isinstance(items, (bytes, bytearray, io.IOBase)) or not isinstance(items, Iterable):
        raise UserError(
            f"The data is {shown(data)}. Give a file's path, a list of dictionaries or a DataFrame."
        )
    return list(items)


def memory_rows(items: list[Any]) -> Rows:
    """Copies, as a JSON file would hold them. pandas marks an empty cell with NaN."""
    for number, item in enumerate(items):
        place = f"the record at index {number}"
        if not isinstance(item, Mapping):
            raise UserError(f"{place} is {shown(item)}. Give a dictionary for each record.")
        filled = {str(k): None if isinstance(v, float) and v != v else v for k, v in item.items()}
        try:
            line = json.dumps(filled, default=_plain)
        except (RecursionError, TypeError, ValueError) as error:
            raise UserError(f"{place} cannot be held as JSON ({error}). Simplify it.") from None
        yield place, parse_json(line, place)


def _plain(value: Any) -> Any:
    """NumPy's arrays and numbers as Python's, and dates and the like as text."""
    return value.tolist() if hasattr(value, "tolist") else str(value)
