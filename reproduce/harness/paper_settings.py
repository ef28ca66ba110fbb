"""The hyperparameters of the paper's method, and their command-line flags."""

import argparse
from dataclasses import dataclass, field, replace

from nkd._utils.command import parse_layer_sizes, translate_argument_names
from nkd.losses import AdaptiveLoss
from nkd.preprocessing import Holdout
from nkd.teachers import NetworkTeacher
from nkd.training import PAPER, Recipe, Schedule

HOLDOUT = Holdout(validation=0.1, test=0)  # no test split, because metrics are reported on the task's test rows
SAMPLE_TEACHER_EPOCHS = 10


@dataclass(frozen=True)
class PaperSettings:
    """The layer sizes that the paper specifies, and the hyperparameters that it leaves unspecified."""

    temperature: float = 4.0
    gamma: float = 2.0
    alpha: float = 0.5  # the baselines' fixed weight
    hidden: tuple[int, ...] = PAPER.hidden
    schedule: Schedule = PAPER.schedule
    teacher: NetworkTeacher = field(default_factory=NetworkTeacher)

    def __post_init__(self) -> None:
        """Validate the values before any training, by constructing the loss and the recipe."""
        AdaptiveLoss(self.temperature, self.gamma, weight=self.alpha)
        self.to_recipe()

    def to_recipe(self) -> Recipe:
        """Return the paper's recipe with these layer sizes and schedules. The loss is set per student."""
        return replace(PAPER, holdout=HOLDOUT, teacher=self.teacher, hidden=self.hidden, schedule=self.schedule)

    @classmethod
    def from_defaults(cls, sample: bool) -> "PaperSettings":
        """Return the default settings, with fewer teacher epochs if `sample` is set."""
        return cls(teacher=NetworkTeacher().with_max_epochs(SAMPLE_TEACHER_EPOCHS if sample else None))

    @staticmethod
    def add_arguments(parser: argparse.ArgumentParser, defaults: "PaperSettings | None" = None) -> None:
        """Add the flags that `from_arguments` reads to `parser`. `defaults` replaces the default layer sizes."""
        add, defaults = parser.add_argument, defaults or PaperSettings()
        add("--temperature", type=float, default=defaults.temperature, metavar="T", help="(default: %(default)s)")
        add("--gamma", type=float, default=defaults.gamma, help="the focal exponent (default: %(default)s)")
        add("--alpha", type=float, default=defaults.alpha, help="the baselines' fixed weight (default: %(default)s)")
        add("--hidden", type=parse_layer_sizes, default=defaults.hidden, metavar="32,16", help="student layer sizes")
        add("--epochs", type=int, default=defaults.schedule.epochs, metavar="N", help="student epochs (default: 20)")
        add(
            "--teacher-hidden",
            type=parse_layer_sizes,
            default=defaults.teacher.hidden,
            metavar="A,B",
            help="teacher layer sizes",
        )
        add("--teacher-epochs", type=int, metavar="N", help="maximum teacher epochs (default: 40; sample: 10)")

    @classmethod
    def from_arguments(cls, args: argparse.Namespace) -> "PaperSettings":
        """Return the settings that the parsed flags `args` specify."""
        defaults = cls.from_defaults(args.sample)
        with translate_argument_names({"hidden": "--teacher-hidden", "epochs": "--teacher-epochs"}):
            teacher = replace(defaults.teacher, hidden=args.teacher_hidden).with_max_epochs(args.teacher_epochs)
        schedule = replace(defaults.schedule, epochs=args.epochs)
        with translate_argument_names({"weight": "--alpha"}):
            return cls(args.temperature, args.gamma, args.alpha, args.hidden, schedule, teacher)
