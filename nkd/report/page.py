"""Render an evaluation as one self-contained HTML page. User text appears only as escaped HTML, never in a plot."""

from html import escape
from pathlib import Path
from string import Template

from nkd.model import Model, logits_to_scores
from nkd.model.out_of_distribution import OOD_DESCRIPTION
from nkd.monitoring.evaluation import Evaluation, UnlabelledEvaluation
from nkd.monitoring.reasons import compute_mean_alarm_attributions
from nkd.monitoring.scored_batch import ScoredBatch
from nkd.report.alarm_sections import render_alarm_sections
from nkd.report.evaluation import (
    list_warnings,
    sort_attack_types,
    tabulate_attack_types,
    tabulate_model_rates,
    tabulate_operating_points,
)
from nkd.report.html import render_grid, render_image, render_paragraph, render_ranking, render_section, render_table
from nkd.report.notices import format_unusual_values
from nkd.report.plots import plot_roc_curve, plot_threshold_trade_off
from nkd.report.text import Table, format_percent
from nkd.training.metrics import RocCurve

MIN_REPORTED_DRIFT = 0.01  # a fraction of rows


def render_report_page(
    evaluation: Evaluation | UnlabelledEvaluation, model: Model, batch: ScoredBatch, time_format: str | None = None
) -> str:
    """Return the HTML page for `evaluation` of `batch`. It starts with the rates, or without labels with the alarms."""
    metrics = evaluation.metrics
    common_sections = [
        *render_alarm_sections(model, batch, time_format),
        *_render_column_sections(model, batch, metrics["unfamiliar_share"]),
    ]
    if isinstance(evaluation, Evaluation):
        counts = f"{metrics['normal']:,} normal rows and {metrics['attacks']:,} attacks"
        sections = [
            render_section("Rates", render_table(tabulate_model_rates(evaluation))),
            render_grid([*_render_label_sections(evaluation), *common_sections]),
        ]
    else:
        counts = (
            f"{metrics['rows']:,} rows with {metrics['alarms']:,} alarms ({format_percent(metrics['alarm_share'])}%)"
        )
        sections = [render_grid(common_sections)]
    student = f"a student of {metrics['parameters']:,} parameters (recipe {metrics['method']})"
    return Template(Path(__file__).with_name("page.html").read_text(encoding="utf-8")).substitute(
        source=escape(batch.file),
        summary=escape(f"{counts}, scored by {student}."),
        notes="".join(render_paragraph(warning, ' class="note"') for warning in list_warnings(evaluation)),
        sections="\n".join(sections),
    )


def _render_label_sections(evaluation: Evaluation) -> list[str]:
    """Return the sections that need labels: ROC curve, threshold trade-off, confusion matrix and recall by type."""
    curve = RocCurve.from_scores(evaluation.is_attack, evaluation.scores)
    confusion = evaluation.confusion_matrix
    confusion_rows = [
        ["normal", confusion.true_negatives, confusion.false_positives],
        ["attack", confusion.false_negatives, confusion.true_positives],
    ]
    recall_fractions = [metrics["recall"] / 100 for _, metrics in sort_attack_types(evaluation)]
    roc = trade_off = render_paragraph("This needs both normal and attack rows.")
    if curve.has_both_classes:
        roc = render_image(plot_roc_curve(curve, confusion), "Recall against false alarms")
        trade_off = render_image(plot_threshold_trade_off(curve), "Rates at each threshold") + render_table(
            tabulate_operating_points(evaluation)
        )
    return [
        render_section("ROC curve", roc),
        render_section("Threshold trade-off", trade_off),
        render_section(
            "Confusion matrix",
            render_table(Table(["true class", "predicted normal", "predicted attack"], confusion_rows)),
        ),
        render_section("Recall by attack type", render_table(tabulate_attack_types(evaluation), recall_fractions)),
    ]


def _render_column_sections(model: Model, batch: ScoredBatch, ood_fraction: float) -> list[str]:
    """Return the sections that rank the columns by mean attribution and by drift."""
    encoder, profile = model.student.encoder, model.profile
    attributions = compute_mean_alarm_attributions(model, batch.columns, logits_to_scores(batch.logits))
    drift_percents = {
        name: 100 * fraction
        for name, fraction in profile.compute_drift(encoder, batch.columns).items()
        if fraction >= MIN_REPORTED_DRIFT
    }
    ood_summary = f"{ood_fraction:.1%} of the rows {OOD_DESCRIPTION}."
    return [
        render_section(
            "Columns that drive the alarms",
            render_paragraph("Each column's mean attribution in the alarms, relative to the nearest normal prototype."),
            render_ranking(attributions, "mean attribution")
            if attributions
            else render_paragraph("No row raised an alarm."),
        ),
        render_section(
            "Unfamiliar rows, and columns that have drifted",
            render_paragraph(ood_summary),
            render_paragraph("A column's drift is the fraction of rows that would have to move to match training."),
            render_ranking(drift_percents, "rows moved, %", full_scale=100)
            if drift_percents
            else render_paragraph("No column has moved by 1%."),
            *map(render_paragraph, format_unusual_values(profile.count_unexpected_values(encoder, batch.columns))),
        ),
    ]
