"""Reader for Weka's ARFF format."""

import re

from nkd._utils.errors import InputError
from nkd.readers.batch import ReadOptions
from nkd.readers.line_reader import BLANK_CHARACTERS, LineReader, ParseError
from nkd.readers.source import TextSource

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\w*)", re.IGNORECASE)
_TOKEN = re.compile(rf"(?P<value>{_QUOTED}|[^\s,%{{]+)|(?P<comma>,)|(?P<end>%|\{{[\d.\s]+\}}\s*(%|$))|(?P<brace>\{{)")
_ESCAPES = {"t": "\t", "n": "\n", "r": "\r"}
_NUMERIC_TYPES = ("numeric", "real", "integer")


class ArffReader(LineReader):
    """Reads `@attribute` lines, then `@data`. `?` is a missing value, `%` starts a comment, `{2}` is a row weight."""

    def __init__(self, text_source: TextSource, options: ReadOptions) -> None:
        super().__init__(text_source, options)
        self.attributes: list[tuple[str, str]] = []  # (name, type)

    def has_only_data_rows(self, text: str) -> bool:
        return not any(character in text for character in "'\"?%{@")

    def parse_line(self, line: str) -> list[str] | None:
        line = line.strip(BLANK_CHARACTERS)
        if line.startswith("@"):
            self._parse_declaration(line)
            return None
        if not self.names or line.startswith("%"):
            return None
        if line.startswith("{"):
            raise ParseError("nkd cannot read sparse ARFF; save the file in the dense form")

        token_groups: list[list[str]] = [[]]  # split at commas
        for token in _TOKEN.finditer(line):
            if token["end"]:
                break
            if token["comma"]:
                token_groups.append([])
            else:
                token_groups[-1].append("" if token[0] == "?" else _unquote_field(token[0]))
        if len(token_groups) >= len(self.names):  # commas separate all fields, so spaces are part of the values
            return [" ".join(group) for group in token_groups]
        return [value for group in token_groups for value in group]

    def _parse_declaration(self, line: str) -> None:
        """Record an `@attribute` line, or set the header at the `@data` line."""
        if line.lower().startswith("@data"):
            categorical_indices = [
                index for index, (_, type_name) in enumerate(self.attributes) if type_name not in _NUMERIC_TYPES
            ]
            self.set_header([name for name, _ in self.attributes], categorical_indices)
            self.attributes = []
        elif match := _ATTRIBUTE.match(line):
            if match[2].lower() == "relational":
                message = "nkd cannot read relational attributes; flatten them"
                raise InputError(self.batch.format_error(self.line_number, message))
            self.attributes.append((_unquote_field(match[1]), match[2].lower()))


def _unquote_field(field: str) -> str:
    """Remove the quotes around `field`, if it has any, and decode its backslash escapes."""
    if not re.fullmatch(_QUOTED, field):
        return field
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), field[1:-1])
