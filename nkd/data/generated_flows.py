"""Synthetic traffic in NSL-KDD's schema, for trying nkd without a download.

Rows are sampled from a mixture of templates. Swap noise takes some of each row's values from another template, so
that the classes overlap and no classifier is perfect.
"""

from typing import Any, NamedTuple

import numpy as np

from nkd._utils.arrays import Array
from nkd._utils.errors import InputError, validate_integer, validate_number
from nkd.data.schema import CATEGORIES, CONTENT_FEATURES, FEATURES, ORIGIN_COLUMN

MAX_ROWS = 5_000_000
CATEGORY_TABLE_WIDTH = 4620  # a multiple of the length of every list of categories below, for uniform sampling
NOISY_RATE_FRACTION, RATE_NOISE_SIGMA = 0.3, 0.2  # additive Gaussian noise
COUNT_SIGMA, FLAG_SIGMA = 0.7, 0.2  # multiplicative log-normal noise
RARE_EVENT_PROBABILITY = 0.002  # per row, for an event such as a failed login


class _Template(NamedTuple):
    label: str
    weight: float
    categories: str  # protocol, services and flags; "*" is any
    base_values: str  # "column=value" pairs, before noise


_DEFAULT_VALUES = (
    "count=4 srv_count=6 same_srv_rate=1 dst_host_count=90 dst_host_srv_count=200 dst_host_same_srv_rate=.9"
)
_SYN_ERRORS = "serror_rate=1 srv_serror_rate=1 dst_host_serror_rate=1 dst_host_srv_serror_rate=1"
_REJECTED = "rerror_rate=.8 srv_rerror_rate=.9 dst_host_rerror_rate=.7 dst_host_srv_rerror_rate=.9"
_MANY_SERVICES = "dst_host_count=400 dst_host_srv_count=10 dst_host_same_srv_rate=.05"
_SHELL = "logged_in=1 duration=60 dst_host_srv_count=20 dst_host_same_srv_rate=.4"
_KNOWN_TEMPLATES = (
    _Template("normal", 32, "tcp http SF", "src_bytes=250 dst_bytes=2000 logged_in=1 srv_diff_host_rate=.1"),
    _Template("normal", 9, "tcp smtp,ftp_data SF", "src_bytes=900 dst_bytes=300 logged_in=1 dst_host_same_srv_rate=.6"),
    _Template("normal", 8, "udp domain_u,ntp_u,private SF", "src_bytes=45 dst_bytes=80 count=70 srv_count=90"),
    _Template("normal", 2, "tcp http REJ", _REJECTED),
    _Template("normal", 3, "tcp telnet,ftp SF", f"{_SHELL} src_bytes=300 dst_bytes=3000 hot=.5 num_file_creations=.3"),
    _Template(
        "neptune",
        20,
        "tcp * S0,S0,S0,REJ",
        f"{_SYN_ERRORS} {_MANY_SERVICES} count=170 same_srv_rate=.07 diff_srv_rate=.06",
    ),
    _Template("smurf", 3, "icmp ecr_i SF", "src_bytes=1000 count=400 srv_count=400 dst_host_same_src_port_rate=.7"),
    _Template("teardrop", 1, "udp private SF", f"{_MANY_SERVICES} src_bytes=28 wrong_fragment=3 count=40 srv_count=40"),
    _Template("back", 2, "tcp http SF", "src_bytes=54000 dst_bytes=8000 logged_in=1 hot=2 num_compromised=1"),
    _Template(
        "satan", 6, "tcp * *", f"{_REJECTED} {_MANY_SERVICES} count=150 same_srv_rate=.2 dst_host_diff_srv_rate=.7"
    ),
    _Template("ipsweep", 5, "icmp eco_i SF", "src_bytes=9 count=1 dst_host_count=3 dst_host_same_src_port_rate=1"),
    _Template("warezclient", 3, "tcp ftp_data,ftp SF", f"{_SHELL} src_bytes=400 hot=3 dst_host_same_src_port_rate=.7"),
    _Template("guess_passwd", 1, "tcp telnet SF,RSTO", "src_bytes=125 dst_bytes=180 num_failed_logins=1 count=1"),
    _Template("rootkit", 0.4, "tcp telnet SF", f"{_SHELL} src_bytes=900 dst_bytes=4000 hot=2 root_shell=.8 num_root=2"),
)
_NOVEL_TEMPLATES = (
    _Template("apache2", 4, "tcp http RSTR,S3,SF", "src_bytes=30000 duration=200 rerror_rate=.4 count=30 srv_count=30"),
    _Template(
        "mscan", 5, "tcp * *", f"{_MANY_SERVICES} count=3 rerror_rate=.4 srv_diff_host_rate=.8 dst_host_serror_rate=.3"
    ),
    _Template("snmpguess", 3, "udp private SF", "src_bytes=45 count=3 dst_host_count=400 dst_host_srv_count=400"),
    _Template("xterm", 0.4, "tcp telnet SF", f"{_SHELL} src_bytes=2000 dst_bytes=20000 num_shells=1 root_shell=.8"),
)
_MAX_VALUES = {"dst_host_count": 255, "dst_host_srv_count": 255, "count": 511, "srv_count": 511, "wrong_fragment": 3}
_BINARY_FEATURES = ("land", "logged_in", "root_shell", "is_host_login", "is_guest_login")


def generate(rows: int = 10_000, seed: int = 0, *, novel: bool = False, overlap: float = 0.12) -> Any:
    """Return synthetic labelled traffic in NSL-KDD's schema.

    Parameters
    ----------
    rows : int
        The row count, from 1 to 5,000,000.
    seed : int
    novel : bool
        Whether to add four attack types that are otherwise absent.
    overlap : float
        The mean fraction of a row's values that come from another row's template, in (0, 1).

    Returns
    -------
    pandas.DataFrame of shape (rows, 43)
        The 41 features, `label` and `origin`.

    Raises
    ------
    InputError
        If `rows` or `seed` is out of range.

    Examples
    --------
    >>> generate(100).shape
    (100, 43)
    """
    import pandas as pd  # Imported here, because the rest of this package must need only NumPy.

    if not 0 < overlap < 1:
        raise InputError(f"`overlap` must be above 0 and below 1, not {overlap!r}")
    validate_integer("rows", rows)
    validate_number("rows", rows, maximum=MAX_ROWS)
    validate_integer("seed", seed, minimum=0)
    rng = np.random.default_rng(seed)
    templates = (*_KNOWN_TEMPLATES, *_NOVEL_TEMPLATES) if novel else _KNOWN_TEMPLATES
    weights = np.array([template.weight for template in templates])
    template_indices = rng.choice(len(templates), rows, p=weights / weights.sum())
    donor_indices = rng.permutation(template_indices)
    swap_probabilities = rng.beta(0.5, 0.5 / overlap - 0.5, rows)  # mean `overlap`, mode 0
    template_values = [
        dict(pair.split("=") for pair in f"{_DEFAULT_VALUES} {template.base_values}".split()) for template in templates
    ]

    table: dict[str, Any] = {}
    for name in FEATURES:
        source_indices = np.where(rng.random(rows) < swap_probabilities, donor_indices, template_indices)
        if name in CATEGORIES:
            codes = _build_category_table(name, templates)[
                source_indices, rng.integers(CATEGORY_TABLE_WIDTH, size=rows)
            ]
            table[name] = pd.Categorical.from_codes(codes, CATEGORIES[name])
        else:
            base_values = np.array([float(values.get(name, 0)) for values in template_values])[source_indices]
            table[name] = (
                _sample_rates(base_values, rng) if name.endswith("_rate") else _sample_counts(name, base_values, rng)
            )
    table["label"] = pd.Categorical([template.label for template in templates]).take(template_indices)
    table[ORIGIN_COLUMN] = pd.Categorical(["generated"]).repeat(rows)
    return pd.DataFrame(table, copy=False)


def _build_category_table(name: str, templates: tuple[_Template, ...]) -> Array:
    """Return each template's category codes for the column `name`, tiled to (template_count, CATEGORY_TABLE_WIDTH)."""
    categories, field_index = CATEGORIES[name], list(CATEGORIES).index(name)
    choices = []
    for template in templates:
        field = template.categories.split()[field_index]
        values = categories if field == "*" else field.split(",")
        choices.append(np.resize([categories.index(value) for value in values], CATEGORY_TABLE_WIDTH))
    return np.array(choices)


def _sample_rates(base_values: Array, rng: np.random.Generator) -> Array:
    noise = rng.normal(0, RATE_NOISE_SIGMA, len(base_values))
    noise[rng.random(len(base_values)) >= NOISY_RATE_FRACTION] = 0
    rates: Array = (base_values + noise).clip(0, 1).round(2)
    return rates


def _sample_counts(name: str, base_values: Array, rng: np.random.Generator) -> Array:
    is_rare_event = name in (*CONTENT_FEATURES, "land", "urgent") and name != "num_outbound_cmds"
    rare_events = rng.random(len(base_values)) < (RARE_EVENT_PROBABILITY if is_rare_event else 0)
    sigma, maximum = (FLAG_SIGMA, 1) if name in _BINARY_FEATURES else (COUNT_SIGMA, _MAX_VALUES.get(name))
    counts: Array = (base_values * rng.lognormal(0, sigma, len(base_values)) + rare_events).round().clip(0, maximum)
    return counts.astype(np.int64)
