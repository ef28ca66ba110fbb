"""Format the descriptions of a model that `nkd info`, `nkd train` and `nkd calibrate` print."""

import textwrap
from collections.abc import Sequence
from itertools import starmap
from typing import Any

from nkd._utils.errors import format_list, pluralise, sanitise_text
from nkd.model import DetectionMetrics, Encoder, HeldOutResults, Model, Threshold, Timeouts, UpdateRecord
from nkd.model.flow_definition import NOT_TRACKED
from nkd.model.metadata import CALIBRATED, CROSS_FITTED
from nkd.monitoring.evaluation import compute_always_attack_rates
from nkd.report.incident_text import format_evidence, format_host_limits, list_limit_changes
from nkd.report.rates import tabulate_rates, tabulate_thresholds
from nkd.report.text import MAX_LISTED_COLUMNS, MAX_VALUE_LENGTH, Table
from nkd.schema import FlowSchema
from nkd.schema.fields import DST_IP, DST_PORT, DURATION, SRC_IP, TIMESTAMP
from nkd.training import Calibration
from nkd.training.host_units import read_host_limits
from nkd.training.synthetic import create_anomalies, estimate_anomaly_recall
from nkd.training.threshold_limits import MAX_UNLABELLED_RECALL_LOSS

CARD_WIDTH, CARD_INDENT = 100, 11  # characters
MAX_CARD_NAMES = 100  # in each list on the model card
MAX_LISTED_ATTACK_TYPES = 10  # in the table of recall changes after calibration


def describe_model(model: Model) -> dict[str, Any]:
    """Return the JSON object that `nkd info --json` prints."""
    student, recipe, threshold = model.student, model.recipe, model.threshold
    return {
        "parameters": student.network.parameters.size,
        "layers": list(student.network.sizes),
        "classes": list(student.classes),
        "columns": list(student.encoder.columns),
        "categories": {category_map.name: list(category_map.values) for category_map in student.encoder.category_maps},
        "settings": {
            "recipe": recipe.name,
            "seed": model.settings.seed,
            "rows": model.rows,
            "teacher": repr(recipe.teacher),
            "inputs": repr(recipe.inputs),
            "transfer": repr(recipe.transfer),
            "loss": repr(recipe.loss),
            "schedule": repr(recipe.schedule),
            "false_alarm_rate": threshold.false_alarm_rate if threshold else None,
            "threshold_rows": threshold.rows if threshold else None,
            "features": list(model.columns.given),
            "left_out": model.columns.left_out,
            "label": model.labels.column,
            "normal": (model.labels.normal or model.labels.verdicts)[0],
            "labels": list(model.labels.verdicts),
            "attack_names": list(model.labels.attacks),
        },
        "date": model.date,
        "fingerprint": model.fingerprint,
        "timeouts": model.timeouts._asdict() if model.timeouts else None,
        "schema": model.schema._asdict() if model.schema else None,
        "host_limits": read_host_limits(student.encoder),
        "evidence": model.evidence._asdict() if model.evidence else None,
        "typical_rows": 0 if model.prototypes.is_synthetic else len(model.prototypes.types),
        "updates": [update._asdict() | {"new_classes": list(update.new_classes)} for update in model.updates],
        "remembered_labels": len(model.labelled_samples.classes) if model.labelled_samples else 0,
        "held_out": model.held_out.to_dict() if model.held_out else None,
    }


def format_model_info(model: Model) -> str:
    """Return the text that `nkd info` prints: the model card, held-out results and update history."""
    paragraphs = [
        "\n".join([*starmap(_format_card_line, _build_model_card(model).items()), _format_threshold(model.threshold)])
    ]
    if model.held_out:
        qualifier = " before calibration" if model.threshold and model.threshold.method == CALIBRATED else ""
        paragraphs.append(
            _format_held_out_results(model, model.held_out, " before any update" if model.updates else qualifier)
        )
    if model.evidence:
        paragraphs.append(format_evidence(model))
    if model.labelled_samples:
        paragraphs.append(_format_updates(model.updates, len(model.labelled_samples.classes)))
    return "\n\n".join(paragraphs)


def format_training_summary(model: Model) -> str:
    """Return the text that `nkd train` prints after training."""
    encoder = model.student.encoder
    excluded = _summarise_excluded_columns(model)
    paragraphs = [_format_card_line("fields", _format_schema(model.schema))] if model.schema else []
    if excluded:
        paragraphs.append(Table(["excluded (--use keeps one)", "reason"], list(excluded.items())).to_text())
    categories = format_list(encoder.categorical_columns, MAX_LISTED_COLUMNS) or "none"
    numeric_summary = pluralise(len(_list_flow_numbers(encoder)), "number")
    if encoder.host_columns:
        numeric_summary += f" and {len(encoder.host_columns)} host features"
    input_summary = f"the student reads {numeric_summary}; as categories: {categories}"
    if unused_names := [name for name in model.columns.included if name not in encoder.columns]:
        input_summary += (
            f"\nit has no input for these uninformative columns: {format_list(unused_names, MAX_LISTED_COLUMNS)}"
        )
    paragraphs.append(f"{input_summary}\n{_format_threshold(model.threshold)}")
    if model.held_out:
        paragraphs.append(_format_held_out_results(model, model.held_out))
    return "\n\n".join(paragraphs)


def format_calibration_summary(calibration: Calibration) -> str:
    """Return the false-alarm rate and the estimated recall before and after `calibration`."""
    normal_count, prototypes = int(calibration.is_normal.sum()), calibration.previous_model.prototypes
    lines = [f"read the labels from {format_list([calibration.label_column])}"] if calibration.label_column else []
    if normal_count < len(calibration.is_normal):
        lines.append(f"excluded {len(calibration.is_normal) - normal_count:,} rows labelled as attacks or as unknown")
    if calibration.unlabelled_count:
        lines.append(f"treated {calibration.unlabelled_count:,} unlabelled rows as normal")
    lines.append(
        f"false alarms on {normal_count:,} normal rows: {calibration.previous_false_alarm_percent:.2f}% before, "
        f"{calibration.false_alarm_percent:.2f}% now"
    )
    lines += list_limit_changes(calibration.previous_model, calibration.model)
    if calibration.previous_model.is_label_free:
        return "\n".join([*lines, *_describe_anomaly_recall(calibration)])
    if not prototypes.attack_types:
        lines.append("the recall loss is unknown: this model has no attack prototypes; check it with nkd evaluate")
        return "\n".join(lines)

    def estimate_recalls(attack_type: str | None) -> list[float]:
        students = (calibration.previous_model.student, calibration.model.student)
        return [prototypes.estimate_recall(student, attack_type) or 0.0 for student in students]

    before, after = estimate_recalls(None)
    lines.append(f"recall on attack prototypes: {before:.1f}% before, {after:.1f}% now")
    recalls_by_type = {name: estimate_recalls(name) for name in prototypes.attack_types}
    changes = {name: after - before for name, (before, after) in recalls_by_type.items() if after != before}
    if changes and len(recalls_by_type) > 1:
        largest_losses = sorted(changes, key=lambda name: changes[name])[:MAX_LISTED_ATTACK_TYPES]
        rows = [[name, *(f"{recall:.0f}" for recall in recalls_by_type[name])] for name in largest_losses]
        lines.append(Table(["attack type", "recall before %", "now %"], rows).to_text())
    return "\n".join(lines)


def _format_updates(updates: Sequence[UpdateRecord], stored_count: int) -> str:
    rows = [
        [update.date, update.normal, update.attacks, update.traffic, ", ".join(update.new_classes)]
        for update in updates
    ]
    table = Table(["updated on", "labelled normal", "labelled attack", "rows of traffic", "new classes"], rows)
    note = f"The model stores {stored_count:,} labelled rows. An update can change the false-alarm rate."
    return f"{table.to_text()}\n{note}"


def _describe_anomaly_recall(calibration: Calibration) -> list[str]:
    anomalies = create_anomalies(calibration.previous_model)
    models = calibration.previous_model, calibration.model
    before, after = (estimate_anomaly_recall(model.student, anomalies) for model in models)
    lines = [f"recall on synthetic anomalies, as the model knows no attacks: {before:.1f}% before, {after:.1f}% now"]
    if before - after > MAX_UNLABELLED_RECALL_LOSS:
        lines.append("this traffic is unlike the model's; a model trained on it with --unlabelled would detect more")
    return lines


def _format_threshold(threshold: Threshold | None) -> str:
    if threshold is None:
        return "threshold: as trained, with no false-alarm rate set"
    rate, min_rate = f"{100 * threshold.false_alarm_rate:g}%", f"{100 * threshold.min_false_alarm_rate:.2g}%"
    line = (
        f"threshold: for {rate} false alarms, from {threshold.rows:,} normal rows ({sanitise_text(threshold.method)})"
    )
    if threshold.alarm_percent is not None:
        line += (
            "\nlowered so that rare groups of rows, which may be attacks, raise alarms: "
            f"{threshold.alarm_percent:.1f}% of these rows do;\nif the traffic has no attacks, "
            "nkd calibrate --normal-file restores the rate"
        )
    if threshold.min_false_alarm_rate > threshold.false_alarm_rate:
        return (
            f"{line}\nthe lowest rate that this row count supports is {min_rate}; for {rate}, give more normal traffic"
        )
    if threshold.method == CROSS_FITTED:
        return f"{line}\nthey support rates down to {min_rate}"
    return line


def _format_held_out_results(model: Model, held_out: HeldOutResults, qualifier: str = "") -> str:
    return (
        _format_held_out_alarms(held_out.student, qualifier)
        if model.is_label_free
        else _format_held_out_rates(held_out, qualifier)
    )


def _format_held_out_alarms(results: DetectionMetrics, qualifier: str) -> str:
    not_measured = "Detection was not measured, as no row is a known attack; nkd evaluate does it on a labelled file."
    if results.false_alarm_rate is None:
        return not_measured
    return (
        f"alarms on {results.normal:,} other rows, which were held out{qualifier}: "
        f"{results.false_alarms:,} ({results.false_alarm_rate:.2f}%)\n{not_measured}"
    )


def _format_held_out_rates(held_out: HeldOutResults, qualifier: str) -> str:
    student, deduplicated = held_out.student, held_out.student_on_new_rows
    rows: dict[str, dict[str, Any]] = {
        "teacher": held_out.teacher._asdict(),
        "student": student._asdict(),
        "  95% interval": student.intervals,
    }
    has_duplicates = (deduplicated.normal, deduplicated.attacks) != (student.normal, student.attacks)
    if has_duplicates:
        rows["  on new rows"] = deduplicated._asdict()
    rows['always "attack"'] = compute_always_attack_rates(student.normal, student.attacks)

    lines = [
        f"{student.normal:,} normal rows and {student.attacks:,} attacks, drawn at random and held out{qualifier}:"
    ]
    lines.append(tabulate_rates(rows).to_text())
    if has_duplicates:
        lines.append(
            f"{deduplicated.normal:,} of the normal rows and {deduplicated.attacks:,} of the attacks are new: "
            "not duplicated in training."
        )
    lines += held_out.describe_unmeasured()
    if held_out.operating_points:
        lines += ["", tabulate_thresholds(held_out.operating_points).to_text()]
    return "\n".join(lines)


def _list_flow_numbers(encoder: Encoder) -> list[str]:
    return [name for name in encoder.numeric_columns if name not in encoder.host_columns]


def _build_model_card(model: Model) -> dict[str, str]:
    """Return the model's main properties, by title. `describe_model` returns every setting."""
    student, labels = model.student, model.labels
    parameter_count = student.network.parameters.size
    input_count, *hidden_sizes, _ = student.network.sizes
    trained = f"on {model.date}, " if model.date else ""
    trained += "from rows" if model.rows is None else f"from {model.rows:,} rows"
    if model.is_label_free:
        trained += " that were taken as mostly normal"
    else:
        trained += f' labelled in "{labels.column}"' if labels.column else " with labels"
    card = {
        "student": f"{parameter_count:,} parameters; {input_count} inputs, hidden layers {_format_names(hidden_sizes)}",
        "trained": f"{trained}; recipe {model.recipe.name}, seed {model.settings.seed}",
        "flows": _format_timeouts(model.timeouts) if model.timeouts else "",
        "fields": _format_schema(model.schema) if model.schema else "",
        "hash": f"{model.fingerprint}, the fingerprint that its exports carry",
        "attacks": _format_names(labels.attacks),
        "verdicts": _format_names(student.classes),
        "numbers": _format_names(_list_flow_numbers(student.encoder)),
        "limits": format_host_limits(model),
        "text": _format_names(student.encoder.categorical_columns),
        "excluded": _format_names(
            [f"{name} ({reason})" for name, reason in _summarise_excluded_columns(model).items()]
        ),
    }
    if model.prototypes.is_synthetic:
        card["note"] = "synthetic prototypes, so reasons, updates and the test for unfamiliar traffic are less accurate"
    return {title: text for title, text in card.items() if text}


def _summarise_excluded_columns(model: Model) -> dict[str, str]:
    """Return each excluded column's reason. The many capture columns that the C tracker lacks share one entry."""
    excluded = {name: reason for name, reason in model.columns.left_out.items() if reason != NOT_TRACKED}
    if untracked_count := len(model.columns.left_out) - len(excluded):
        excluded[f"{untracked_count} more; see nkd info --json"] = NOT_TRACKED
    return excluded


def _format_schema(schema: FlowSchema) -> str:
    """Return the tool, each canonical field's columns as `--field` takes them, and the main fields not found."""
    pairs = [
        f"{field}={' or '.join(sanitise_text(name, MAX_VALUE_LENGTH) for name in names)}"
        + (f" (in {schema.duration_unit})" if field == DURATION else "")
        for field, names in schema.columns.items()
    ]
    properties = [schema.tool, "one-way" * schema.is_one_way, schema.byte_layer and f"{schema.byte_layer} bytes"]
    missing = [field for field in (TIMESTAMP, SRC_IP, DST_IP, DST_PORT) if field not in schema.columns]
    clauses = [
        ", ".join(filter(None, properties)),
        ", ".join(pairs),
        f"not found: {', '.join(missing)} (--field NAME=COLUMN sets one)" if missing else "",
    ]
    return "; ".join(filter(None, clauses))


def _format_timeouts(timeouts: Timeouts) -> str:
    return f"assembled from packets; idle timeout {timeouts.idle} s, active timeout {timeouts.active} s"


def _format_names(names: Sequence[object]) -> str:
    return format_list(names, MAX_CARD_NAMES, lambda name: sanitise_text(name, MAX_VALUE_LENGTH))


def _format_card_line(title: str, text: str) -> str:
    first_indent, indent = f"{title}:".ljust(CARD_INDENT), " " * CARD_INDENT
    return textwrap.fill(
        sanitise_text(text, len(text)), CARD_WIDTH, initial_indent=first_indent, subsequent_indent=indent
    )
