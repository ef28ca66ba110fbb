"""Template rendering and escaping. User text enters generated code only through the escaping functions here."""

import re
import textwrap
from collections.abc import Iterable
from pathlib import Path
from string import Template

from nkd import __version__
from nkd.model import Model

MAX_STEM_LENGTH = 48  # C99 guarantees only 63 significant characters in an identifier
LINE_WIDTH = 100  # for generated arrays
TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")

# Keywords of C and C++, and names that some compiler or standard header defines as a macro.
_RESERVED_NAMES = frozenset(
    """alignas alignof and and_eq asm assert auto bitand bitor bool break case catch char class co_await
    co_return co_yield compl complex concept const const_cast consteval constexpr constinit continue
    decltype default delete do double dynamic_cast else enum errno explicit export extern false far
    float for friend goto i386 if imaginary inline int interface linux long math_errhandling mips
    mutable namespace near new noexcept noreturn not not_eq nullptr offsetof operator or or_eq private
    protected public register reinterpret_cast requires restrict return short signed sizeof small sparc
    static static_assert static_cast stderr stdin stdout struct sun switch template this thread_local
    throw true try typedef typeid typename typeof typeof_unqual union unix unsigned using virtual void
    volatile while xor xor_eq""".split()
)


def render_template(template: str, prefix: str, **substitutions: object) -> str:
    """Return the file `template` with `prefix` replacing its `nkd_` prefixes, and its placeholders substituted.

    Substitution is a single pass, so the values in `substitutions` are never expanded.
    """
    text = (TEMPLATE_DIRECTORY / template).read_text(encoding="utf-8")
    replacements = {"nkd_": f"{prefix}_", "NKD_": f"{prefix.upper()}_"}
    text = re.sub(r"\b(nkd|NKD)_", lambda match: replacements[match.group()], text)
    return Template(text).substitute(substitutions)


def find_template_macros(prefix: str) -> set[str]:
    """Return the uppercase names that the C templates use, with `prefix` in place of NKD."""
    texts = [path.read_text(encoding="utf-8") for path in TEMPLATE_DIRECTORY.glob("*.[ch]")]
    return {prefix.upper() + suffix for text in texts for suffix in re.findall(r"\bNKD(_\w+)", text)}


def to_c_identifiers(names: Iterable[str], prefix: str) -> list[str]:
    """Return a unique C and C++ identifier for each of `names`: `Flow Bytes/s` is `flow_bytes_s`, `int` is `int_`."""
    result: dict[str, None] = {}  # an ordered set
    for name in names:
        stem = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")[:MAX_STEM_LENGTH] or "column"
        if stem[0].isdigit():
            stem = f"column_{stem}"
        is_reserved = stem in _RESERVED_NAMES or stem.endswith("_t") or stem == f"{prefix}_record"
        candidate = f"{stem}_" if is_reserved else stem
        suffix_number = 1
        while candidate in result:
            suffix_number += 1
            candidate = f"{stem}_{suffix_number}"
        result[candidate] = None
    return list(result)


def to_c_string(text: str) -> str:
    """Return a C string literal that is also safe inside a comment: no `*/`, no trigraph, only ASCII."""
    byte_string = text.encode(errors="backslashreplace").decode("latin-1")
    unsafe_pattern = r"""[^ -~]|["\\?*]"""
    escaped = re.sub(unsafe_pattern, lambda match: f"\\{ord(match.group()):03o}", byte_string)
    return f'"{escaped}"'


def format_array_items(items: Iterable[object], indent: int = 4) -> str:
    """Return `items`, which must contain no spaces, separated by commas and wrapped into indented lines."""
    text = ", ".join(map(str, items)) + ","
    margin = " " * indent
    return textwrap.fill(text, LINE_WIDTH, initial_indent=margin, subsequent_indent=margin, break_on_hyphens=False)


def describe_origin(model: Model) -> str:
    """Return the version, recipe, seed, layer sizes and fingerprint of `model`, as text that is safe in a comment."""
    network = model.student.network
    recipe = _sanitise_word(model.recipe.name)
    seed = _sanitise_word(model.settings.seed)
    sizes = "-".join(map(str, network.sizes))
    return f"nkd {__version__}, recipe {recipe}, seed {seed}, layers {sizes}, fingerprint {model.fingerprint}"


def _sanitise_word(value: object) -> str:
    return re.sub(r"[^\w-]", "", str(value), flags=re.ASCII)
