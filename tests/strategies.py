"""Shared test helpers: random students with adversarial column names, random tables, and subprocess utilities."""

import shutil
import subprocess

import numpy as np
import pytest
from hypothesis import strategies as st

from nkd import model
from nkd.model import ActivationStatistics, CategoryMap, Encoder, Ramps, Student, TrainingProfile
from nkd.model.migration import synthesise_prototypes
from nkd.nn import Network
from nkd.table import to_categorical

COLUMN_NAMES = [
    "Flow Bytes/s",
    "flow_bytes/s",
    "id.orig_p",
    "int",
    'a "quote"',
    "*/ x /*",
    "größe",
    "大小",
    "9lives",
    "score",
    "a\\",
    "what??/",
    "${ramps}",
    "nkd_record",
    "errno",
    "uint8_t",
    "'''",
    "record",
    "class",
    "name",
]
CATEGORY_VALUES = ["tcp", "UDP", "-", "None", 'say "hi"', "*/", "é", "a\\n", "??/", "6", "ShAd", "%s", "$x", "a b"]
EXTREME_VALUES = [np.nan, np.inf, -np.inf, 1e39, -1e39, 3e38, 0.0, -0.0, 1e-42]
STRICT_FLAGS = ["-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-pedantic", "-Werror"]
SANITISED_COMPILER = ["gcc", "-std=c99", *STRICT_FLAGS, "-fsanitize=undefined,address", "-fno-sanitize-recover=all"]


def run_subprocess(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr + result.stdout
    return result.stdout


def require_tools(*tools):
    missing = [tool for tool in tools if not shutil.which(tool)]
    return pytest.mark.skipif(bool(missing), reason=f"{', '.join(missing)} is not installed")


def create_random_case(seed, numeric_count, categorical_count, hidden_sizes, class_count, row_count=200):
    """Return a random student, and a table with extreme, missing and unseen values for it."""
    rng = np.random.default_rng(seed)
    names = rng.permutation(COLUMN_NAMES).tolist()
    table, intervals, category_maps = {}, [], []
    for index, name in enumerate(names[:numeric_count]):
        centre, width = rng.choice([0, -5, 1e3, 1e9]), 10.0 ** rng.integers(-2, 8)
        width = max(width, abs(centre) * 1e-6)
        table[name] = centre + width * rng.normal(size=row_count)
        intervals += [(index, *np.sort(centre + width * rng.normal(size=2))) for _ in range(rng.integers(1, 4))]
        table[name][rng.integers(row_count, size=20)] = rng.choice(EXTREME_VALUES[index % 2 :], 20)
    ramps = Ramps.from_intervals(intervals, list(table.values()))
    for name in names[numeric_count : numeric_count + categorical_count]:
        category_maps.append(
            CategoryMap(name, rng.permutation(CATEGORY_VALUES)[: rng.integers(1, 9)].tolist(), bool(rng.integers(2)))
        )
        table[name] = to_categorical(
            rng.choice(np.array([*CATEGORY_VALUES, "TCP", "udp", "new", None], object), row_count)
        )
    encoder = Encoder(names[:numeric_count], ramps, category_maps)
    network = Network.random((encoder.input_count, *hidden_sizes, class_count), rng)
    network.parameters *= 3
    statistics = ActivationStatistics.from_network(network, encoder.encode(table))
    return Student(encoder, network, ["normal", *CATEGORY_VALUES[4 : 3 + class_count]], statistics), table


def create_model(student, table):
    """Wrap `student` in a model with placeholder metadata and the profile of `table`."""
    component, profile = model.ComponentSpec("none"), TrainingProfile.from_columns(student.encoder, table)
    return model.Model(
        student=student,
        columns=model.ColumnRoles(tuple(table), {}),
        labels=model.LabelNames(None, student.classes, (), (), (), ()),
        settings=model.Settings(),
        recipe=model.RecipeRecord("random */", component, component, None, component, component, False),
        threshold=None,
        profile=profile,
        rows=None,
        held_out=None,
        prototypes=synthesise_prototypes(student.encoder, profile),
        date=None,
    )


@st.composite
def student_cases(draw):
    numeric_count = draw(st.integers(0, 12))
    hidden_sizes = draw(st.lists(st.integers(1, 20), min_size=1, max_size=3))
    return create_random_case(
        draw(st.integers(0, 10**6)),
        numeric_count,
        draw(st.integers(int(not numeric_count), 4)),
        hidden_sizes,
        draw(st.integers(2, 5)),
    )


def table_to_records(table):
    columns = [
        column.map_values(column.values, None, object) if hasattr(column, "codes") else column
        for column in table.values()
    ]
    return [dict(zip(table, row, strict=True)) for row in zip(*(column.tolist() for column in columns), strict=True)]


def assert_close(scores, expected):
    assert np.max(np.abs(scores - expected) / np.maximum(np.abs(expected), 1)) <= 1e-4
