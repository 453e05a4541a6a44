"""A Parquet file as rows, nested fields included."""

import json
from typing import IO, Any

from bpg_jax.data.containers.limits import MAX_LINE, Allowance, unpacking
from bpg_jax.data.containers.text import Rows, parse_json
from bpg_jax.errors import UserError

SUFFIXES = (".parquet", ".pq")


def parquet_rows(stream: IO[bytes], name: str, size: int) -> Rows:
    from pyarrow import parquet  # Slow to import.

    with unpacking(name, "a Parquet file"):
        metadata = parquet.read_metadata(stream)
        stated, allowance = Allowance(name, size), Allowance(name, size)
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            for chunk in map(group.column, range(group.num_columns)):
                stated.spend(chunk.total_uncompressed_size + chunk.num_values)
        # Texts stay in their dictionaries until it is known how long they are when repeated.
        texts = [x.path for x in metadata.schema if x.physical_type == "BYTE_ARRAY"]
        number, reader = 0, parquet.ParquetFile(stream, read_dictionary=texts)
        for group in range(metadata.num_row_groups):
            for batch in reader.iter_batches(batch_size=1024, row_groups=[group]):
                allowance.spend(sum(map(_text_size, batch.columns)))
                for row in batch.to_pylist():
                    place = f"{name}, row {(number := number + 1)}"
                    if len(line := json.dumps(row, default=_plain, ensure_ascii=False)) > MAX_LINE:
                        raise UserError(f"{place} has over {MAX_LINE:,} characters. Remove it.")
                    yield place, parse_json(line, place)


def _text_size(array: Any) -> int:
    from pyarrow import compute, types

    if types.is_dictionary(array.type) and not types.is_primitive(array.type.value_type):
        lengths = compute.binary_length(array.dictionary).take(array.indices)
        return compute.sum(lengths).as_py() or 0
    if types.is_struct(array.type):
        return sum(map(_text_size, array.flatten()))
    return _text_size(array.values) if types.is_nested(array.type) else 0


def _plain(value: Any) -> str:
    """Dates, decimals and bytes as the text that JSON can hold."""
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
