"""Reader for the JSON Lines output of `nkd predict --alarms`."""

from typing import Any

from nkd.readers.json_lines import JsonLinesReader


class AlarmJsonReader(JsonLinesReader):
    """Treats every record as a flow, whichever tool's field names it has, and an empty string as a missing value."""

    def format_value(self, value: Any) -> str:
        return value if value == "" else super().format_value(value)
