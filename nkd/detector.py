"""The Python interface. It follows scikit-learn's estimator conventions, and does not require scikit-learn."""

import copy
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nkd._utils.arrays import Array
from nkd._utils.errors import InputError, NotFittedError, format_list
from nkd._utils.files import PathLike
from nkd._utils.underflow import ignore_underflow
from nkd.model import (
    BUNDLED_MODEL_PATH,
    ComponentSpec,
    Model,
    Settings,
    Student,
    load_model,
    logits_to_classes,
    logits_to_scores,
    save_model,
)
from nkd.model.stream import DetectorStream
from nkd.table.names import deduplicate_names

if TYPE_CHECKING:  # training is imported when it is needed, so that loading and scoring start quickly
    from nkd.losses import Loss
    from nkd.training import Balanced, Recipe
    from nkd.updating import TrafficReservoir


class Detector:
    """A network-intrusion detector: it trains a large teacher, and keeps only the student distilled from it.

    Parameters
    ----------
    recipe : "robust", "paper" or nkd.training.Recipe
        The teacher, inputs, transfer set, loss and schedule.
    seed : int
        The seed of every random choice.
    multiclass : bool
        Whether to predict the attack's type too.
    normal, ignore : label or sequence of labels
        Further labels that mean normal, and labels whose rows are excluded. `*` matches any text.
    false_alarm_rate : float in (0, 1), optional
        The fraction of normal rows that may raise an alarm. For this and the next four, None keeps the recipe's.
    hidden : sequence of int, optional
        The sizes of the student's hidden layers.
    epochs : int, optional
        The student's number of epochs.
    loss : nkd.losses.Loss or nkd.training.Balanced, optional
        The student's loss.
    teacher : optional
        A fitted classifier with `predict_proba`, or a teacher to train, such as `NetworkTeacher()`.
    use, drop, only : sequence of str
        Columns to include despite the exclusion rules; to exclude; to include with no others.
    time_format : str, optional
        "day-first", "month-first" or a `strptime` format, for dates whose order is ambiguous.
    fields : mapping from str to str or None, optional
        The column of any canonical field, as in `{"src_ip": "client"}`, where the detected one is wrong or missing.
    host_features : bool, optional
        Whether the student also reads what each flow's source did recently. By default it does if there are no
        labelled attacks and the rows have times and addresses, unless they come from a packet capture.
    incidents_per_day : float
        The number of false incidents a day for which the evidence that opens an incident is set.

    Attributes
    ----------
    model_ : nkd.model.Model
        The fitted or loaded model. The other attributes that end in `_` are views of it.

    Examples
    --------
    >>> import nkd
    >>> table = nkd.data.generate(1000)
    >>> detector = nkd.Detector(epochs=2).fit(table.drop(columns="label"), table["label"])
    >>> detector.classes_.tolist()
    ['attack', 'normal']
    >>> detector.score_rows(table).shape
    (1000,)
    """

    _estimator_type = "classifier"

    def __init__(
        self,
        recipe: "str | Recipe" = "robust",
        seed: int = 0,
        *,
        multiclass: bool = False,
        normal: Any = None,
        ignore: Any = (),
        false_alarm_rate: float | None = None,
        hidden: Sequence[int] | None = None,
        epochs: int | None = None,
        loss: "Loss | Balanced | None" = None,
        teacher: Any = None,
        use: Sequence[str] = (),
        drop: Sequence[str] = (),
        only: Sequence[str] = (),
        time_format: str | None = None,
        fields: Mapping[str, str | None] | None = None,
        host_features: bool | None = None,
        incidents_per_day: float = 1.0,
    ) -> None:
        self.recipe = recipe
        self.seed = seed
        self.multiclass = multiclass
        self.normal = normal
        self.ignore = ignore
        self.false_alarm_rate = false_alarm_rate
        self.hidden = hidden
        self.epochs = epochs
        self.loss = loss
        self.teacher = teacher
        self.use = use
        self.drop = drop
        self.only = only
        self.time_format = time_format
        self.fields = fields
        self.host_features = host_features
        self.incidents_per_day = incidents_per_day

    @ignore_underflow
    def fit(self, X: Any, y: Any = None, progress: Callable[[str, int, int], None] | None = None) -> "Detector":
        """Train the teacher and the student, and set the threshold.

        Parameters
        ----------
        X : table of shape (row_count, column_count)
            A table with named columns, or a 2-D array.
        y : array-like of shape (row_count,), optional
            The labels. With none, or only normal ones, the detector learns to score novelty.
        progress : callable, optional
            Called with the stage's name, the completed steps and the total steps.

        Returns
        -------
        Detector
            This detector.

        Raises
        ------
        InputError
            If a setting is invalid, a label is ambiguous, or there are too few rows.
        """
        from nkd.teachers import ignore_progress
        from nkd.training import prepare_dataset, train_model

        settings = Settings(**self.get_params())
        self.model_ = train_model(prepare_dataset(X, y, settings), settings, progress or ignore_progress)
        return self

    def score_rows(self, features: Any) -> Array:
        """Return each row's score, which is above 0 exactly when the verdict is an attack.

        For host features the table is one log, in any order. Those that it has as columns are used as they are.

        Parameters
        ----------
        features : table of shape (row_count, column_count)
            A table with named columns, or an array with the training table's columns in order.

        Returns
        -------
        array of shape (row_count,)

        Raises
        ------
        InputError
            If a column that the student reads is absent, or a numeric column holds text.
        """
        return logits_to_scores(self._model.compute_logits(features))

    def score_record(self, record: Mapping[str, Any]) -> float:
        """Return the score of one record, whose source has no history unless the record has host features.

        Parameters
        ----------
        record : mapping from column name to value
            None is a missing value.

        Returns
        -------
        float

        Raises
        ------
        InputError
            If a column that the student reads is absent, or a numeric column holds text.
        """
        return self._model.student.score_record(record)

    def create_stream(self) -> DetectorStream:
        """Return a scorer for a log that arrives in parts, which keeps each source's history between its calls.

        Returns
        -------
        DetectorStream
            It uses the present model, even after a later `fit`, `calibrate` or `update`.
        """
        return DetectorStream(self._model)

    def predict(self, X: Any) -> Array:
        """Return each row's verdict at the threshold.

        Parameters
        ----------
        X : table of shape (row_count, column_count)
            A table with named columns, or an array with the training table's columns in order.

        Returns
        -------
        array of shape (row_count,)
            Elements of `classes_`.

        Raises
        ------
        InputError
            If a column that the student reads is absent, or a numeric column holds text.
        """
        return np.array(self._model.labels.verdicts).take(logits_to_classes(self._model.compute_logits(X)))

    @ignore_underflow
    def predict_proba(self, X: Any) -> Array:
        """Return each row's class probabilities.

        After `fit` with labels they do not depend on the threshold, so their argmax can differ from `predict`.

        Parameters
        ----------
        X : table of shape (row_count, column_count)
            A table with named columns, or an array with the training table's columns in order.

        Returns
        -------
        array of shape (row_count, class_count)
            In the order of `classes_`.

        Raises
        ------
        InputError
            If a column that the student reads is absent, or a numeric column holds text.
        """
        return self._model.compute_probabilities(X)[:, np.argsort(self._model.labels.verdicts)]

    def score(self, X: Any, y: Any) -> float:
        """Return the accuracy, as scikit-learn's classifiers do. For attack scores, see `score_rows`.

        Parameters
        ----------
        X : table of shape (row_count, column_count)
            A table with named columns, or an array with the training table's columns in order.
        y : array-like of shape (row_count,)
            The labels. For a two-class model, the verdict "attack" matches any attack label.

        Returns
        -------
        float in [0, 1]

        Raises
        ------
        InputError
            If `X` cannot be scored, or a label is ambiguous.
        """
        from nkd.monitoring.evaluation import compute_accuracy

        return compute_accuracy(self._model, X, y)

    @ignore_underflow
    def explain(self, features: Any) -> Any:
        """Attribute each row's score to its columns, by integrated gradients from the nearest normal prototype.

        Parameters
        ----------
        features : table of shape (row_count, column_count)
            A table with named columns, or an array with the training table's columns in order.

        Returns
        -------
        pandas.DataFrame
            The student's columns, then "baseline", the prototype's score. Each row sums to its score.

        Raises
        ------
        InputError
            If a column that the student reads is absent, or a numeric column holds text.
        """
        import pandas as pd

        from nkd.monitoring.attributions import explain_table

        attributions, baseline_scores, rows, _ = explain_table(self._model, self._model.prepare_table(features))
        index = features.index if hasattr(features, "iloc") else None
        return pd.DataFrame(
            np.column_stack([attributions, baseline_scores]), index, deduplicate_names([*rows, "baseline"])
        )

    @ignore_underflow
    def unfamiliar(self, features: Any) -> Array:
        """Mark the out-of-distribution rows: those further from every prototype than 99% of the training rows.

        Parameters
        ----------
        features : table of shape (row_count, column_count)
            A table with named columns, or an array with the training table's columns in order.

        Returns
        -------
        boolean array of shape (row_count,)

        Raises
        ------
        InputError
            If a column that the student reads is absent, or a numeric column holds text.
        """
        from nkd.model.out_of_distribution import OodDetector

        return OodDetector(self._model)(self._model.prepare_table(features)).is_ood

    @ignore_underflow
    def calibrate(self, normal_features: Any, false_alarm_rate: float = 0.01, labels: Any = None) -> "Detector":
        """Set the threshold so that at most `false_alarm_rate` of the normal rows raise an alarm.

        Parameters
        ----------
        normal_features : table of shape (row_count, column_count)
            A table with named columns, or an array with the training table's columns in order.
        false_alarm_rate : float in (0, 1)
        labels : array-like of shape (row_count,), optional
            By default the table's label column, if any. Attack rows are excluded, and unlabelled rows count as normal.

        Returns
        -------
        Detector
            This detector.

        Raises
        ------
        InputError
            If there are under 1 / `false_alarm_rate` normal rows, or the threshold would cost too much recall. The
            limit is stricter for unlabelled rows, and the message names the lowest rate that is accepted.
        """
        from nkd.preprocessing import encode_labels, extract_optional_labels
        from nkd.table import to_columns
        from nkd.training import calibrate

        table = self._model.prepare_table(normal_features)
        encoded_labels = (
            extract_optional_labels(to_columns(normal_features), self._model)
            if labels is None
            else encode_labels(labels, known_labels=self._model.labels)
        )
        self.model_ = calibrate(self._model, table, false_alarm_rate, encoded_labels).model
        return self

    @ignore_underflow
    def pick(self, features: Any, count: int = 50) -> Array:
        """Select the rows that are most informative to label.

        Parameters
        ----------
        features : table of shape (row_count, column_count)
            A table with named columns, or an array with the training table's columns in order.
        count : int
            The maximum number of rows. Duplicates of a selected or already labelled row are never selected.

        Returns
        -------
        integer array of shape (at most count,)
            Row indices, the most informative first.

        Raises
        ------
        InputError
            If `features` cannot be scored, or `count` is not between 1 and 1,000.
        """
        from nkd.updating import select_rows_to_label

        return select_rows_to_label(self._model, self._sample_traffic(features), count, self.seed).indices

    @ignore_underflow
    def update(self, features: Any, labels: Any, traffic: Any = None) -> "Detector":
        """Fine-tune the student on labelled rows, with rehearsal of its prototypes.

        Parameters
        ----------
        features : table of shape (row_count, column_count)
            A table with named columns, or an array with the training table's columns in order.
        labels : array-like of shape (row_count,)
            Rows with a blank label are skipped. Conflicting labels give a warning.
        traffic : table, optional
            Recent unlabelled rows. Each label then generalises to the similar rows among them. A labelled row
            that is among them, as those of `pick` are, gets the host features that it has there.

        Returns
        -------
        Detector
            This detector.

        Raises
        ------
        InputError
            If no row has a label, or a label is ambiguous.
        """
        from nkd.preprocessing.update_labels import encode_update_labels
        from nkd.report.update_summary import format_label_conflicts
        from nkd.updating import update_model

        model = self._model
        encoded_labels = encode_update_labels(labels, self.normal, self.ignore, model.labels)
        reservoir = None if traffic is None else self._sample_traffic(traffic)
        table = model.prepare_table(features) if traffic is None else model.prepare_subset(features, traffic)
        result = update_model(model, table, encoded_labels, reservoir, self.seed)
        for line in format_label_conflicts(result, np.arange(len(encoded_labels.codes))):
            warnings.warn(line, stacklevel=3)
        self.model_ = result.model
        return self

    def save(self, path: PathLike) -> None:
        """Write the model atomically to one `.npz` file.

        Parameters
        ----------
        path : str or path-like

        Raises
        ------
        InputError
            If the model exceeds the file format's limits.
        """
        save_model(self._model, path)

    @property
    def student_(self) -> Student:
        """The encoder and the network."""
        return self._model.student

    @property
    def classes_(self) -> Array:
        """The labels that `predict` gives, sorted."""
        return np.sort(self._model.labels.verdicts)

    @property
    def left_out_(self) -> dict[str, str]:
        """The exclusion reason of each column that was not used in training."""
        return dict(self._model.columns.left_out)

    @property
    def fields_(self) -> dict[str, str]:
        """The training table's column for each canonical field that it had. Older model files store none."""
        schema = self._model.schema
        return {field: names[0] for field, names in schema.columns.items()} if schema else {}

    @property
    def held_out_(self) -> dict[str, Any] | None:
        """The teacher's and the student's rates on held-out rows, as trained. A version 1 file has none."""
        return self._model.held_out.to_dict() if self._model.held_out else None

    @property
    def remembered_recall_(self) -> float | None:
        """The recall on the training attacks in percent, estimated from the prototypes; None if there are none."""
        return self._model.estimate_recall()

    @property
    def feature_names_in_(self) -> Array:
        """The names of the training table's columns."""
        return np.array(self._model.columns.given, object)

    @property
    def n_features_in_(self) -> int:
        """The number of the training table's columns."""
        return len(self._model.columns.given)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's arguments by name. `deep` is accepted for scikit-learn, and has no effect."""
        return {name: getattr(self, name) for name in Settings._fields}

    def set_params(self, **params: Any) -> "Detector":
        """Set the constructor's arguments in `params`, and return this detector. An unknown name is an `InputError`."""
        if unknown := params.keys() - set(Settings._fields):
            raise InputError(
                f"Detector has no setting {format_list(sorted(unknown))}; it has {format_list(Settings._fields, 20)}"
            )
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        defaults = Settings()._asdict()
        changed = [
            f"{name}={value!r}" for name, value in self.get_params().items() if repr(value) != repr(defaults[name])
        ]
        return f"Detector({', '.join(changed)})"

    def __sklearn_clone__(self) -> "Detector":
        """Return an unfitted copy that shares `teacher`, so that a fitted teacher stays fitted."""
        params = self.get_params()
        teacher = params.pop("teacher")
        return type(self)(**copy.deepcopy(params), teacher=teacher)

    def __sklearn_tags__(self) -> Any:
        from nkd._utils.sklearn_support import make_estimator_tags

        return make_estimator_tags(bool(self.multiclass))

    def _sample_traffic(self, features: Any) -> "TrafficReservoir":
        from nkd.updating import TrafficReservoir

        reservoir = TrafficReservoir(self._model.student, self.seed)
        reservoir.add_batch(self._model.prepare_table(features))
        return reservoir

    @property
    def _model(self) -> Model:
        try:
            return self.model_
        except AttributeError:
            error = NotFittedError
            if "sklearn" in sys.modules:
                from nkd._utils.sklearn_support import SklearnNotFittedError as error
            raise error("this Detector is not fitted yet; call fit, or use nkd.load") from None


def load(path: PathLike | None = None) -> Detector:
    """Read a saved detector.

    Parameters
    ----------
    path : str or path-like, optional
        A model file of any released version. By default the bundled student, which was trained on NSL-KDD.

    Returns
    -------
    Detector

    Raises
    ------
    InputError
        If the file is damaged, is no nkd model, or has a newer format.

    Examples
    --------
    >>> load().student_.network.sizes
    (121, 32, 16, 2)
    """
    model = load_model(BUNDLED_MODEL_PATH if path is None else path)
    arguments = model.settings._asdict()
    if any(isinstance(value, ComponentSpec) for value in arguments.values()):
        from nkd.training.component_specs import from_spec

        arguments = {name: from_spec(value) for name, value in arguments.items()}
    detector = Detector(**arguments)
    detector.model_ = model
    return detector
