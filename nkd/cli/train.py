"""`nkd train`: train a teacher, distil it into a student, and save the model."""

import argparse

import numpy as np

from nkd._utils.command import translate_argument_names
from nkd._utils.errors import InputError
from nkd._utils.seeds import Stage, make_rng
from nkd.cli.input import (
    build_read_options,
    has_label_flags,
    prefix_errors_with_input,
    read_input_files,
    split_features_and_labels,
)
from nkd.cli.output import describe_output, print_status
from nkd.losses import AdaptiveLoss
from nkd.model import Settings, save_model
from nkd.monitoring.evaluation import is_generated
from nkd.preprocessing import Dataset, EncodedLabels
from nkd.preprocessing.labels import NoLabelsError
from nkd.readers import LoadedTable
from nkd.report import ProgressLine
from nkd.report.description import format_training_summary
from nkd.report.incident_text import format_evidence, format_slowest_episodes
from nkd.report.notices import GENERATED_TRAFFIC_WARNING, format_label_summary, format_unlabelled_summary
from nkd.report.outliers import format_out_of_range_coverage, format_outlier_clusters
from nkd.schema.flow_schema import validate_override_names
from nkd.teachers import NetworkTeacher
from nkd.training import Balanced, prepare_dataset, resolve_recipe, train_model
from nkd.training.host_units import detach_host_limits
from nkd.training.simulated_episodes import find_slowest_episodes


def run(args: argparse.Namespace) -> None:
    settings = _build_settings(args)
    resolve_recipe(settings)  # validates the settings before any file is read
    validate_override_names(settings.fields)
    if args.unlabelled and has_label_flags(args):
        raise InputError("`unlabelled` uses no labels, so omit either it or the label flags")
    files = read_input_files(args, build_read_options(args)._replace(categorical_columns=args.text))
    with prefix_errors_with_input(args), ProgressLine() as progress:
        dataset, encoded_labels = _prepare_training_data(files, args, settings)
        print_status(
            format_label_summary(encoded_labels) if encoded_labels else format_unlabelled_summary(files.columns),
            args.output,
        )
        model = train_model(dataset, settings, progress)
    save_model(model, args.output)
    print_status(f"\n{format_training_summary(model)}\n", args.output)
    if model.recipe.guarded:
        print_status(f"{format_out_of_range_coverage(model)}\n", args.output)
    if model.is_label_free:
        row_numbers = 1 + (
            np.flatnonzero(encoded_labels.codes >= 0) if encoded_labels else np.arange(len(dataset.labels))
        )
        clusters = format_outlier_clusters(detach_host_limits(model.student), dataset.columns, row_numbers)
        print_status(f"{clusters}\n", args.output)
    if episodes := find_slowest_episodes(dataset, model.student, make_rng(settings.seed, Stage.EPISODES)):
        print_status(f"{format_slowest_episodes(episodes)}\n", args.output)
    if model.evidence:
        print_status(f"{format_evidence(model)}\n", args.output)
    print_status(
        f"wrote {describe_output(args.output)}: {model.student.network.parameters.size:,} parameters", args.output
    )
    if is_generated(files.columns):
        print_status(GENERATED_TRAFFIC_WARNING, args.output)


def _prepare_training_data(
    files: LoadedTable, args: argparse.Namespace, settings: Settings
) -> tuple[Dataset, EncodedLabels | None]:
    """Return the dataset, and the encoded labels of all rows in `files`, or None with `--unlabelled`."""
    if args.unlabelled:
        return prepare_dataset(files.columns, None, settings), None
    try:
        features, encoded_labels = split_features_and_labels(files, args)
        return prepare_dataset(features, encoded_labels, settings), encoded_labels
    except NoLabelsError as error:
        raise InputError(f"{error}, or treat the rows as mostly normal with `unlabelled`") from None


def _build_settings(args: argparse.Namespace) -> Settings:
    return Settings(
        recipe=args.recipe,
        seed=args.seed,
        multiclass=args.multiclass,
        normal=args.normal or None,
        ignore=args.ignore,
        false_alarm_rate=args.false_alarm_rate,
        hidden=args.hidden,
        epochs=args.epochs,
        loss=_build_loss(args),
        teacher=_build_teacher(args),
        use=args.use,
        drop=args.drop,
        only=args.only,
        time_format=args.time_format,
        fields=dict(args.field) or None,
        host_features=args.host_features,
        incidents_per_day=args.incidents_per_day,
    )


def _build_loss(args: argparse.Namespace) -> AdaptiveLoss | Balanced | None:
    """Return the loss that the flags in `args` specify, or None for the recipe's default."""
    flags = {
        "temperature": args.temperature,
        "gamma": args.gamma,
        "weight": args.alpha,
        "through_weight": args.through_weight,
    }
    loss_arguments = {name: value for name, value in flags.items() if value is not None}
    with translate_argument_names({"weight": "--alpha"}):
        loss = AdaptiveLoss(**loss_arguments)
    if args.balanced:
        return Balanced(loss)
    return loss if loss_arguments else None


def _build_teacher(args: argparse.Namespace) -> NetworkTeacher | None:
    if args.teacher_hidden is None and args.teacher_epochs is None:
        return None
    with translate_argument_names({"hidden": "--teacher-hidden", "epochs": "--teacher-epochs"}):
        return NetworkTeacher(args.teacher_hidden or NetworkTeacher.hidden).with_max_epochs(args.teacher_epochs)
