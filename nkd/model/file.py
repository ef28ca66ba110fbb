"""Save and load the model file: an `.npz` archive of numeric arrays and one JSON document, with no pickled code."""

import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from nkd._utils.arrays import Array
from nkd._utils.errors import InputError, sanitise_text
from nkd._utils.files import PathLike, write_atomically
from nkd.model import migration
from nkd.model.activation_statistics import COMPONENT_COUNT, ActivationStatistics
from nkd.model.encoder import MAX_CATEGORIES, MAX_MAGNITUDE, CategoryMap, Encoder, Ramps
from nkd.model.metadata_json import from_json, metadata_from_json, metadata_to_json, require_valid
from nkd.model.model import Model
from nkd.model.profile import BIN_COUNT, EDGE_COUNT, MAX_SEEN_CATEGORIES, TrainingProfile
from nkd.model.prototypes import MAX_PROTOTYPES, SCORE_QUANTILE_COUNT, Prototypes
from nkd.model.student import Student
from nkd.model.updates import MAX_LABELLED_SAMPLES, UNSPECIFIED_ATTACK, LabelledSamples
from nkd.nn import Network, parameter_count
from nkd.table import Columns, Text

FORMAT, VERSION = "nkd-model", 3
MAX_FILE_BYTES = 64 * 2**20  # compressed or uncompressed
MAX_ARRAY_HEADER_BYTES = 256  # the archive's overhead per array
MAX_HIDDEN_UNITS = 8192  # over all layers
MAX_INPUTS = 2**16  # allows 500 columns of 100 categories each
MAX_CLUSTER_SIZE = 2**48  # rows per prototype, so that the sum over all prototypes fits in 64 bits
MAX_WEIGHT = 1e6  # far above any trained weight
BUNDLED_MODEL_PATH = Path(__file__).with_name("nsl_kdd_student.npz")


def save_model(model: Model, path: PathLike) -> None:
    """Write a model file atomically.

    Parameters
    ----------
    model : Model
    path : str or path-like

    Raises
    ------
    InputError
        If the model exceeds MAX_INPUTS or MAX_FILE_BYTES, and so could not be loaded.
    """
    student, encoder, profile = model.student, model.student.encoder, model.profile
    metadata = {
        "format": FORMAT,
        "version": VERSION,
        "sizes": [int(size) for size in student.network.sizes],
        "classes": student.classes,
        "numbers": encoder.numeric_columns,
        "texts": [
            {
                "name": category_map.name,
                "values": category_map.values,
                "seen": seen.values,
                "match_case": category_map.match_case,
            }
            for category_map, seen in zip(encoder.category_maps, profile.seen_categories, strict=True)
        ],
        "typical": None if model.prototypes.is_synthetic else _prototypes_to_json(model.prototypes),
        "corrections": _columns_to_json(model.labelled_samples.columns) if model.labelled_samples else None,
        **metadata_to_json(model),
    }
    metadata = migration.lower_version(metadata, bool(encoder.host_columns))
    arrays: dict[str, Any] = {
        "meta": np.frombuffer(json.dumps(metadata).encode(), np.uint8),
        "parameters": student.network.parameters,
        "activity": np.vstack([student.activation_statistics.maxima, student.activation_statistics.components]),
        "ramp_columns": encoder.ramps.column.astype(np.int32),
        "ramps": np.array([encoder.ramps.low, encoder.ramps.scale, encoder.ramps.fill]),
        "number_profile": np.hstack([profile.ranges, profile.edges, profile.numeric_histograms]),
        "text_shares": np.concatenate([np.zeros(0, np.float32), *profile.category_histograms]),
        "sketch": profile.sketch,
    }
    if not model.prototypes.is_synthetic:
        arrays |= _prototypes_to_arrays(model.prototypes)
    if model.labelled_samples:
        arrays["correction_cells"] = _columns_to_array(model.labelled_samples.columns)
        arrays["correction_classes"] = model.labelled_samples.classes.astype(np.int64)
    if encoder.input_count > MAX_INPUTS:
        raise InputError(f"the model has over {MAX_INPUTS:,} inputs; use fewer columns")
    if sum(values.nbytes + MAX_ARRAY_HEADER_BYTES for values in arrays.values()) > MAX_FILE_BYTES:
        raise InputError(f"the model is over {MAX_FILE_BYTES >> 20} MB; use smaller layers or fewer columns")
    archive = io.BytesIO()  # writing a zip archive needs to seek, and `path` may be a pipe
    np.savez_compressed(archive, **arrays)
    write_atomically(path, archive.getvalue())


def load_model(path: PathLike = BUNDLED_MODEL_PATH) -> Model:
    """Read and validate a model file of the current or any earlier format version.

    Parameters
    ----------
    path : str or path-like
        The default is the bundled NSL-KDD model.

    Returns
    -------
    Model

    Raises
    ------
    InputError
        If the file is not a model, is truncated, damaged or too large, or has a newer format version.
    OSError
        If the file cannot be opened.

    Examples
    --------
    >>> load_model().student.classes
    ('normal', 'attack')
    """
    with Path(path).open("rb") as stream:
        try:
            return _read_model(stream)
        except InputError as error:
            raise InputError(f"{path} {error}") from None
        except MemoryError:
            raise
        except Exception as error:  # zipfile, zlib, json and NumPy raise many exception types for corrupt input
            reason = sanitise_text(error) or type(error).__name__
            raise InputError(f"{path} is truncated or damaged ({reason}); copy or train it again") from None


def _read_model(stream: BinaryIO) -> Model:
    if stream.read(2) != b"PK":  # the zip signature
        raise InputError("is not an nkd model; give a file written by nkd train")
    _validate_size(stream.seek(0, 2))
    stream.seek(0)
    with np.load(stream, allow_pickle=False) as archive:
        _validate_size(sum(member.file_size for member in archive.zip.infolist()))
        metadata = _read_metadata(archive)
        student = _read_student(metadata, archive)
        labelled_samples = (
            None
            if metadata["corrections"] is None
            else _read_labelled_samples(metadata["corrections"], archive, student)
        )
        profile = _read_profile(metadata, archive)
        if metadata["typical"] is None:  # a version 1 model, possibly saved again as version 2
            prototypes = migration.synthesise_prototypes(student.encoder, profile)
        else:
            prototypes = _read_prototypes(metadata["typical"], archive, student)
    model = Model(
        student=student,
        profile=profile,
        prototypes=prototypes,
        labelled_samples=labelled_samples,
        **metadata_from_json(metadata),
    )
    require_valid(len(model.labels.verdicts) == len(student.classes), "labels")
    return model


def _validate_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(f"is over {MAX_FILE_BYTES >> 20} MB, too large to be an nkd model")


def _read_metadata(archive: Mapping[str, Array]) -> dict[str, Any]:
    """Return the JSON document of `archive`, migrated to the current format version."""
    has_json = "meta" in archive and archive["meta"].dtype == np.uint8
    metadata = json.loads(archive["meta"].tobytes()) if has_json else None
    if not isinstance(metadata, dict) or metadata.get("format") != FORMAT:
        raise InputError("is an archive, but not an nkd model; give a file written by nkd train")
    if metadata["version"] > VERSION:
        raise InputError(
            f"has format version {sanitise_text(metadata['version'])}, newer than this nkd's {VERSION}; upgrade nkd"
        )
    return migration.migrate_metadata(metadata) if metadata["version"] == 1 else metadata


def _read_student(metadata: dict[str, Any], archive: Mapping[str, Array]) -> Student:
    encoder = _read_encoder(metadata, archive)
    sizes = from_json(tuple[int, ...], metadata["sizes"], "sizes")
    classes = from_json(tuple[str, ...], metadata["classes"], "classes")
    input_count, *hidden_sizes, output_count = sizes
    require_valid(input_count == encoder.input_count and output_count == len(classes) > 1, "sizes")
    require_valid(
        min(hidden_sizes, default=0) > 0 and sum(hidden_sizes) <= MAX_HIDDEN_UNITS and input_count <= MAX_INPUTS,
        "sizes",
    )
    parameters = _read_array(archive, "parameters", np.float32, parameter_count(sizes))
    network = Network(sizes, parameters)
    require_valid(bool(np.abs(parameters).max() < MAX_WEIGHT) and not _has_logit_overflow(network), "parameters")
    statistics = _read_array(archive, "activity", np.float32, 1 + COMPONENT_COUNT, input_count + sum(hidden_sizes))
    require_valid(bool(np.abs(statistics).max() < MAX_MAGNITUDE), "activity")
    return Student(encoder, network, classes, ActivationStatistics(statistics[0], statistics[1:]))


def _has_logit_overflow(network: Network) -> bool:
    """Return whether all-0 or all-1 inputs overflow the logits of `network`. A NaN score would raise no alarm."""
    extreme_inputs = np.array([[0], [1]], np.float32).repeat(network.sizes[0], axis=1)
    with np.errstate(all="ignore"):
        return not (np.abs(network.logits(extreme_inputs)) < MAX_MAGNITUDE).all()


def _read_encoder(metadata: dict[str, Any], archive: Mapping[str, Array]) -> Encoder:
    numeric_columns = from_json(tuple[str, ...], metadata["numbers"], "numbers")
    category_maps = [_read_category_map(stored, "values", MAX_CATEGORIES) for stored in metadata["texts"]]
    require_valid(
        all(
            category_map.values and len(category_map.codes_by_key) == len(category_map.values)
            for category_map in category_maps
        ),
        "values",
    )
    column = _read_array(archive, "ramp_columns", np.int32, None).astype(np.intp)
    require_valid(set(column.tolist()) == set(range(len(numeric_columns))), "ramp_columns")
    low, scale, fill = _read_array(archive, "ramps", np.float32, 3, len(column))
    require_valid(bool(((scale > 0) & (np.abs(low) <= 2 * MAX_MAGNITUDE) & (np.abs(fill) <= 1)).all()), "ramps")
    encoder = Encoder(numeric_columns, Ramps(column, low, scale, fill), category_maps)
    require_valid(len(set(encoder.columns)) == len(encoder.columns) > 0, "names")
    return encoder


def _read_profile(metadata: dict[str, Any], archive: Mapping[str, Array]) -> TrainingProfile:
    seen_categories = [_read_category_map(stored, "seen", MAX_SEEN_CATEGORIES) for stored in metadata["texts"]]
    numeric_profile = _read_array(
        archive, "number_profile", np.float32, len(metadata["numbers"]), 2 + EDGE_COUNT + BIN_COUNT
    )
    ranges, edges, numeric_histograms = np.hsplit(numeric_profile, [2, 2 + EDGE_COUNT])
    offsets = np.cumsum([1 + len(category_map.values) for category_map in seen_categories], dtype=int)
    concatenated = _read_array(archive, "text_shares", np.float32, int(offsets.max(initial=0)))
    category_histograms = np.split(concatenated, offsets)[:-1]
    return TrainingProfile(
        ranges,
        edges,
        numeric_histograms,
        seen_categories,
        category_histograms,
        _read_array(archive, "sketch", np.uint64, None),
    )


def _columns_to_json(columns: Columns) -> dict[str, Any]:
    categories = {name: column.values for name, column in columns.items() if isinstance(column, Text)}
    return {"columns": list(columns), "categories": categories}


def _columns_to_array(columns: Columns) -> Array:
    return np.array([column.codes if isinstance(column, Text) else column for column in columns.values()], np.float32)


def _prototypes_to_json(prototypes: Prototypes) -> dict[str, Any]:
    return _columns_to_json(prototypes.columns) | {"types": prototypes.types, "reach": prototypes.ood_radius}


def _prototypes_to_arrays(prototypes: Prototypes) -> dict[str, Array]:
    return {
        "typical_cells": _columns_to_array(prototypes.columns),
        "typical_groups": np.array([prototypes.classes, prototypes.cluster_sizes], np.int64),
        "typical_spread": prototypes.score_offsets,
    }


def _read_prototypes(stored: dict[str, Any], archive: Mapping[str, Array], student: Student) -> Prototypes:
    types = from_json(tuple[str, ...], stored["types"], "typical")
    classes, cluster_sizes = _read_array(archive, "typical_groups", np.int64, 2, len(types))
    require_valid(bool(((classes >= 0) & (classes < len(student.classes))).all()), "typical_groups")
    require_valid(bool(((cluster_sizes > 0) & (cluster_sizes <= MAX_CLUSTER_SIZE)).all()), "typical_groups")
    columns = _read_columns(stored, archive, "typical_cells", len(types), student.encoder)
    score_offsets = _read_array(archive, "typical_spread", np.float32, len(types), SCORE_QUANTILE_COUNT)
    ood_radius = from_json(float, stored["reach"], "typical")
    require_valid(0 < len(types) <= MAX_PROTOTYPES and 0 < ood_radius < MAX_MAGNITUDE, "typical")
    return Prototypes(columns, classes, types, cluster_sizes, score_offsets, ood_radius)


def _read_labelled_samples(stored: dict[str, Any], archive: Mapping[str, Array], student: Student) -> LabelledSamples:
    classes = _read_array(archive, "correction_classes", np.int64, None)
    require_valid(0 < len(classes) <= MAX_LABELLED_SAMPLES, "correction_classes")
    require_valid(
        bool(((classes >= UNSPECIFIED_ATTACK) & (classes < len(student.classes))).all()), "correction_classes"
    )
    columns = _read_columns(stored, archive, "correction_cells", len(classes), student.encoder)
    require_valid(tuple(columns) == student.encoder.columns, "correction_cells")
    return LabelledSamples(columns, classes)


def _read_columns(
    stored: dict[str, Any], archive: Mapping[str, Array], array_name: str, row_count: int, encoder: Encoder
) -> Columns:
    """Invert `_columns_to_json` and `_columns_to_array`. The result must include `encoder.flow_columns`."""
    names = from_json(tuple[str, ...], stored["columns"], array_name)
    matrix = _read_array(archive, array_name, np.float32, len(names), row_count, allow_non_finite=True)
    columns: dict[str, Any] = dict(zip(names, matrix, strict=True))
    for name, categories in stored["categories"].items():
        values = from_json(tuple[str, ...], categories, array_name)
        require_valid(bool(np.isin(columns[name], range(-1, len(values))).all()), array_name)
        columns[name] = Text(columns[name].astype(np.intp), values)
    numeric_names = [name for name in encoder.numeric_columns if name in columns or name not in encoder.host_columns]
    require_valid(all(isinstance(columns[name], Text) for name in encoder.categorical_columns), array_name)
    require_valid(all(isinstance(columns[name], np.ndarray) for name in numeric_names), array_name)
    return columns


def _read_category_map(stored: dict[str, Any], key: str, max_categories: int) -> CategoryMap:
    values = from_json(tuple[str, ...], stored[key], key)
    require_valid(len(values) <= max_categories, key)
    return CategoryMap(from_json(str, stored["name"], "names"), values, stored["match_case"] is True)


def _read_array(
    archive: Mapping[str, Array], name: str, dtype: Any, *shape: int | None, allow_non_finite: bool = False
) -> Array:
    """Return the array `name`, validated against `dtype` and `shape`, in which None matches any length."""
    values = archive[name]
    require_valid(values.dtype.newbyteorder("=") == dtype and values.ndim == len(shape), name)
    require_valid(all(expected in (None, length) for expected, length in zip(shape, values.shape, strict=True)), name)
    require_valid(allow_non_finite or bool(np.isfinite(values).all()), name)
    return values.astype(dtype)
