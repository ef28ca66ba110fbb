"""`nkd calibrate`: tune a model's threshold to a false alarm rate on normal traffic."""

import argparse

from nkd.cli.input import find_optional_labels, load_input_model, prefix_errors_with_input, read_model_input
from nkd.cli.output import describe_output, print_status
from nkd.model import save_model
from nkd.monitoring.drift import DriftMonitor
from nkd.report.description import format_calibration_summary
from nkd.training import calibrate
from nkd.training.threshold import validate_false_alarm_rate


def run(args: argparse.Namespace) -> None:
    validate_false_alarm_rate(args.false_alarm_rate)
    model = load_input_model(args)
    files = read_model_input(model, args)
    with prefix_errors_with_input(args):
        encoded_labels = find_optional_labels(files, args, model)
        calibration = calibrate(model, files.columns, args.false_alarm_rate, encoded_labels)
    save_model(calibration.model, args.output)
    print_status(f"{format_calibration_summary(calibration)}\nwrote {describe_output(args.output)}", args.output)
    if warning := DriftMonitor.from_table(model, files.columns).get_warning():
        print_status(warning, args.output)
