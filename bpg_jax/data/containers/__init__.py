"""From bytes to rows: JSON, delimited text, workbooks and Parquet."""
