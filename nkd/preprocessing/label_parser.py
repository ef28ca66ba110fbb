"""A rule-based parser, with negation scopes, that classifies a label as normal, attack, unlabelled or ambiguous."""

import re
import unicodedata
from collections.abc import Iterator
from difflib import get_close_matches
from enum import Enum, auto
from functools import lru_cache

from nkd.table.names import to_alphanumeric

TYPO_TARGETS = ("normal", "benign", "legitimate", "falsepositive", "falsealarm", "whitelisted", "notanattack")
MIN_TYPO_SIMILARITY = 0.75  # one wrong letter in six gives 0.83
MAX_TYPO_LENGTH_DIFFERENCE = 2
MAX_LABEL_LENGTH = 500  # characters that are parsed


class LabelParse(Enum):
    """The result of parsing a label."""

    NORMAL = auto()
    ATTACK = auto()
    UNLABELLED = auto()
    NAME = auto()  # no known word, as in `neptune`: the name of an attack
    ANSWER = auto()  # `yes` or `non-Tor`: an attack once the user has said which labels are normal
    AMBIGUOUS = auto()  # `ok`, `nromal` or `benign malware`: it may mean normal


# The regular expression of each token, over lower-case words joined by spaces. Earlier tokens take priority.
_TOKENS = {
    "doubt": r"maybe|perhaps|possibl[ey]|probabl[ey]|potential(ly)?|(un)?likely|suspected|might|could be"
    r"|i (think|guess)|un(sure|certain|clear|decided|confirmed|verified|reviewed|determined)|inconclusive|doubt(ful)?"
    r"|dunno|idk|no (idea|clue)|not (\w+ )?(sure|certain|clear|know|confirmed|checked|reviewed|verified|tell)"
    r"|not known$|tbd|tbc|to ?do|pending|(to|needs?|under) (be )?(check|review|verif|investigat)\w*"
    r"|investigat(e|ing)",
    "unknown": r"unknown|unlabell?ed|unclassified|undefined",
    "background": r"background",
    "normal": r"(normal|benign|legitimate)(traffic|flows?|data)?|legit|harmless|(white|allow|safe) ?listed"
    r"|false ?(positive|pos|alarm|alert)s?|true ?negatives?|(^|(?<=\| )|(?<=not )|(?<=not an ))(fps?|tn)",
    "attack": r"(attack|anomal|malicious|malware|botnet|intrusion|threat|ab ?normal)\w*"
    r"|true ?positives?|false ?negatives?|^(tp|fn)|suspicious|bad|harmful|hostile|incident",
    "attack_type": r"d? ?do ?s|(port ?)?scan(s|ning)?|flood(ing)?|exploits?|worms?|trojan|brute ?force|injection"
    r"|man in the middle",
    "approval": r"safe|clean|trusted|authori[sz]ed|approved|expected|usual|known good",  # normal if it stands alone
    "vague": r"ok(ay)?|fine|good|norm|allow(ed)?|(white|allow) ?list|skip|ignored?|fps?",
    "negation": r"not?|none|never|nothing|without",  # governs the rest of its clause
    "prefix": r"non",  # governs one word
    "filler": r"an?|the|any|this|that|it|is|was|are|s|really|actually|real|definitely|just|at all|of|signs?|evidence"
    r"|part|considered|traffic|flows?|activity",
    "clause_end": r"\||but",
    "other": r"\w+",
}
_TOKEN = re.compile("|".join(rf"(?P<{name}>(?:{pattern})(?!\S))" for name, pattern in _TOKENS.items()))
_NEGATED = {"normal": "attack", "approval": "attack", "attack": "not_attack", "attack_type": "not_attack_type"}
_CLASS_WORD = re.compile(r"normal|benign|legitimate|attack|anomal|malicious|malware|botnet|intrusion|threat", re.I)
_QUESTION = re.compile(r"\S\?(\s|$)|^\?|\?$|\(\?\)")  # but not the damaged dash in `Web Attack ? XSS`
_ANSWER = re.compile(r"|y|yes|n|no|t|f|right|correct|wrong|incorrect|pos(itive)?|neg(ative)?")
_TRAILING_DENIAL = re.compile(r"\b(not?|false|none|ruled out|(not|never) (found|seen|present))[ |]*$")


@lru_cache(maxsize=4096)
def parse_label(text: str) -> LabelParse:
    """Tokenise and classify the non-blank label `text`.

    >>> [parse_label(text).name for text in ("not an attack", "maybe a scan", "neptune", "ok")]
    ['NORMAL', 'UNLABELLED', 'NAME', 'AMBIGUOUS']
    """
    text = unicodedata.normalize("NFKC", text[:MAX_LABEL_LENGTH])
    if _ANSWER.fullmatch(to_alphanumeric(text)):
        return LabelParse.ANSWER
    words = _normalise_words(text)
    tokens = [str(match.lastgroup) for match in _TOKEN.finditer(words)]
    if "doubt" in tokens or _QUESTION.search(text):
        return LabelParse.UNLABELLED
    token_types = set(_apply_negations(tokens))
    if token_types & {"normal", "attack", "attack_type"} and _TRAILING_DENIAL.search(words):
        return LabelParse.AMBIGUOUS
    parse = _classify_tokens(token_types)
    is_typo = parse is LabelParse.NAME and any(map(_is_typo, {to_alphanumeric(text), *words.split()}))
    return LabelParse.AMBIGUOUS if is_typo else parse


def has_class_word(text: str) -> bool:
    """Return whether `text` contains a word such as `benign` or `attack`, which an ordinary category does not."""
    return bool(_CLASS_WORD.search(unicodedata.normalize("NFKC", text)))


def _normalise_words(text: str) -> str:
    """Return lower-case words joined by spaces, with `|` between clauses and each negation as a word of its own."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold()
    text = re.sub(r"\b(is|was|are|do|does|ca)n(['’]?t|not)\b", r"\1 not", text)
    text = re.sub(r"(?<![a-z])(no[nt]?|un)[-_]?(?=normal|benign|legit|attack|malicious|anomal)", "non ", text)
    return " ".join(re.findall(r"[^\W\d_]+|\|", re.sub(r"[,;:()\[\]/=]|\s[-–—]+\s|\.\s", " | ", text)))


def _apply_negations(tokens: list[str]) -> Iterator[str]:
    """Yield the significant tokens, with each one that a negation governs replaced by its opposite."""
    scope: list[str] = []  # the open negation, and the tokens since
    for token in [*tokens, "clause_end"]:
        if token == "clause_end" or (scope[:1] == ["prefix"] and len(scope) > 1):
            if scope and _NEGATED.keys().isdisjoint(scope):
                yield "negated_name"
            scope = []
        if scope and token in _NEGATED:  # it is unclear what is negated in `not blocked attack`
            yield "unclear_scope" if scope[1:2] == ["other"] else _NEGATED[token]
        if scope or token in ("negation", "prefix"):
            scope.append(token)
        elif token not in ("filler", "clause_end"):
            yield token


def _classify_tokens(token_types: set[str]) -> LabelParse:
    if "unclear_scope" in token_types or ("attack" in token_types and token_types & {"normal", "not_attack"}):
        return LabelParse.AMBIGUOUS
    if "attack" in token_types:
        return LabelParse.ATTACK
    if "normal" in token_types or token_types in ({"approval"}, {"not_attack_type"}):
        return LabelParse.NORMAL
    if "not_attack" in token_types:
        return LabelParse.AMBIGUOUS if "attack_type" in token_types else LabelParse.NORMAL
    if "background" in token_types or ("unknown" in token_types and "attack_type" not in token_types):
        return LabelParse.UNLABELLED  # in `Unknown DDoS` only the subtype is unknown
    if token_types & {"approval", "vague", "not_attack_type"}:
        return LabelParse.AMBIGUOUS
    if "attack_type" in token_types:
        return LabelParse.ATTACK
    return LabelParse.ANSWER if "negated_name" in token_types else LabelParse.NAME


def _is_typo(word: str) -> bool:
    targets = [target for target in TYPO_TARGETS if abs(len(target) - len(word)) <= MAX_TYPO_LENGTH_DIFFERENCE]
    return bool(get_close_matches(word, targets, cutoff=MIN_TYPO_SIMILARITY))
