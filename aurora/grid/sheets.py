"""Tables as CSV that a spreadsheet can open safely."""

import re
from pathlib import Path
from typing import Any

# A spreadsheet would take such text for a formula, unless it has an apostrophe in front.
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"


def write_csv(table: Any, path: Path) -> None:
    import pyarrow as pa
    import pyarrow.compute
    import pyarrow.csv

    columns = [
        pyarrow.compute.replace_substring_regex(column, _FORMULA, r"'\1")
        if pa.types.is_string(column.type)
        else column
        for column in table.columns
    ]
    with path.open("wb") as file:
        pyarrow.csv.write_csv(
            pa.table(columns, [re.sub(_FORMULA, r"'\1", n) for n in table.column_names]), file
        )
