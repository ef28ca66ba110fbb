"""`nkd evaluate`: report a model's metrics on labelled rows, or its alarm rate on unlabelled rows."""

import argparse
import json
from pathlib import Path

import numpy as np

from nkd._utils.command import print_stderr
from nkd._utils.files import write_atomically
from nkd.cli.input import (
    describe_input,
    find_optional_labels,
    load_input_model,
    prefix_errors_with_input,
    read_model_input,
)
from nkd.cli.output import print_status
from nkd.export import quantise
from nkd.monitoring.evaluation import Evaluation, UnlabelledEvaluation, evaluate_labelled, evaluate_unlabelled
from nkd.monitoring.scored_batch import ScoredBatch
from nkd.report.evaluation import format_evaluation, list_warnings
from nkd.report.notices import format_unusual_values


def run(args: argparse.Namespace) -> None:
    model = load_input_model(args)
    files = read_model_input(model, args)
    if args.int8:
        quantised = quantise(model.student)
        logits = quantised.compute_logits(files.columns) / quantised.scale
    else:
        logits = model.student.compute_logits(files.columns)
    with prefix_errors_with_input(args):
        encoded_labels = find_optional_labels(files, args, model)
        evaluation: Evaluation | UnlabelledEvaluation
        if encoded_labels and (encoded_labels.codes >= 0).any():
            evaluation = evaluate_labelled(model, files.columns, encoded_labels, logits)
        else:
            evaluation = evaluate_unlabelled(model, files.columns, logits)
    if args.report:
        from nkd.report.page import render_report_page  # matplotlib is slow to import

        row_numbers = 1 + np.arange(len(logits))
        scored_batch = ScoredBatch(
            model.student.encoder.read_columns(files.columns),
            files.columns,
            model.infer_schema(files.columns),
            logits,
            Path(describe_input(args)).name,
            row_numbers,
        )
        with prefix_errors_with_input(args):
            page = render_report_page(evaluation, model, scored_batch, args.time_format)
        write_atomically(args.report, page)
    if args.json:
        text = json.dumps(evaluation.metrics, indent=2)
        for warning in list_warnings(evaluation):
            print_stderr(warning)
    else:
        text = format_evaluation(evaluation)
        unexpected_counts = model.profile.count_unexpected_values(model.student.encoder, files.columns)
        if unusual_lines := format_unusual_values(unexpected_counts):
            text += "\n\n" + "\n".join(unusual_lines)
    if args.output == "-":
        print_status(text, args.report)
    else:
        write_atomically(args.output, text + "\n")
