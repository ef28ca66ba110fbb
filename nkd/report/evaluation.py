"""Format an evaluation as the text and tables of `nkd evaluate`."""

from typing import Any

from nkd.model import OperatingPoint
from nkd.monitoring.evaluation import Evaluation, UnlabelledEvaluation
from nkd.report.notices import GENERATED_TRAFFIC_WARNING
from nkd.report.rates import tabulate_rates, tabulate_thresholds
from nkd.report.text import Table, format_percent

NO_LABELS_WARNING = (
    "No row has a label, so false alarms cannot be distinguished from true ones. If a column has labels, give --label."
)
MIN_TRAINING_OVERLAP = 0.5  # fraction of a file's distinct rows in the training set that triggers a warning


def format_evaluation(evaluation: Evaluation | UnlabelledEvaluation) -> str:
    """Return the text that `nkd evaluate` prints."""
    metrics, warnings = evaluation.metrics, list_warnings(evaluation)
    if isinstance(evaluation, UnlabelledEvaluation):
        counts = f"{metrics['rows']:,} rows: {metrics['alarms']:,} alarms ({format_percent(metrics['alarm_share'])}%)"
        if metrics["threshold_set_for"] is not None:
            counts += f"; the threshold is set for {metrics['threshold_set_for']:g}% of normal rows"
        return "\n".join([counts, *warnings])

    counts = (
        f"{metrics['normal']:,} normal rows and {metrics['attacks']:,} attacks: {metrics['caught']:,} caught, "
        f"{metrics['missed']:,} missed, {metrics['false_alarms']:,} false alarms"
    )
    paragraphs = ["\n".join([counts, *warnings]), tabulate_model_rates(evaluation).to_text()]
    if metrics["normal"] and metrics["attacks"]:
        paragraphs.append(tabulate_operating_points(evaluation).to_text())
    if len(metrics["by_type"]) > 1:
        paragraphs.append(tabulate_attack_types(evaluation).to_text())
    return "\n\n".join(paragraphs)


def list_warnings(evaluation: Evaluation | UnlabelledEvaluation) -> list[str]:
    """Return a sentence for each property of the data that makes the metrics of `evaluation` misleading."""
    metrics = evaluation.metrics
    warnings = [NO_LABELS_WARNING] if isinstance(evaluation, UnlabelledEvaluation) else []
    if metrics["generated"]:
        warnings.append(GENERATED_TRAFFIC_WARNING)
    if metrics["unfamiliar_warning"]:
        warnings.append(metrics["unfamiliar_warning"])
    if metrics["training_share"] >= MIN_TRAINING_OVERLAP:
        warnings.append(
            f"This is the training file, or overlaps it: about {metrics['training_share']:.0%} of its distinct "
            "rows were there. These metrics are optimistic; evaluate on other traffic."
        )
    if metrics.get("unlabelled"):
        warnings.append(f"{metrics['unlabelled']:,} unlabelled rows are excluded.")
    return warnings


def tabulate_model_rates(evaluation: Evaluation) -> Table:
    """Return the model's rates above those of the baseline that always predicts "attack"."""
    return tabulate_rates({"model": evaluation.metrics, 'always "attack"': evaluation.metrics["always_attack"]})


def tabulate_operating_points(evaluation: Evaluation) -> Table:
    """Return the rates at other thresholds, each of which is set on the evaluated rows themselves."""
    return tabulate_thresholds([OperatingPoint(**point) for point in evaluation.metrics["operating_points"]])


def tabulate_attack_types(evaluation: Evaluation) -> Table:
    """Return each attack type's recall and, for a multiclass model, its classification accuracy."""
    attack_types = sort_attack_types(evaluation)
    headings = {"recall": "recall %"}
    if any("named_right" in metrics for _, metrics in attack_types):
        headings["named_right"] = "correct type %"
    rows = [
        [name, metrics["rows"], *(format_percent(metrics[key]) for key in headings)] for name, metrics in attack_types
    ]
    return Table(["attack type", "rows", *headings.values()], rows)


def sort_attack_types(evaluation: Evaluation) -> list[tuple[str, dict[str, Any]]]:
    """Return each attack type's name and metrics, in descending order of row count."""
    return sorted(evaluation.metrics["by_type"].items(), key=lambda item: -item[1]["rows"])
