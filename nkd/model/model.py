"""`Model`: a trained student with its metadata, training profile and prototypes."""

import hashlib
import json
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nkd._utils.arrays import Array, Logits
from nkd.model.host_columns import HostColumnAppender, append_subset_columns
from nkd.model.incident_evidence import IncidentEvidence
from nkd.model.metadata import ColumnRoles, HeldOutResults, LabelNames, RecipeRecord, Threshold, Timeouts
from nkd.model.nfstream_check import validate_nfstream_settings
from nkd.model.profile import TrainingProfile
from nkd.model.prototypes import Prototypes
from nkd.model.settings import Settings
from nkd.model.student import Student
from nkd.model.updates import LabelledSamples, UpdateRecord
from nkd.nn import softmax
from nkd.schema import FlowSchema, infer_schema
from nkd.schema.flow_schema import FieldOverrides, validate_override_names
from nkd.table import Columns, assign_training_names
from nkd.table.adapters import TableView

FINGERPRINT_DIGITS = 8  # hexadecimal digits, so that a fingerprint fits in a uint32_t


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """The result of training, and the content of a model file.

    Attributes
    ----------
    student : Student
    columns : ColumnRoles
    labels : LabelNames
    settings : Settings
        The requested settings, which suffice to train again.
    recipe : RecipeRecord
    threshold : Threshold or None
        None if the verdict is the argmax of the trained logits.
    profile : TrainingProfile
    rows : int or None
        The training table's row count. This, `held_out` and `date` are None if a version 1 file did not store them.
    held_out : HeldOutResults or None
    prototypes : Prototypes
    date : str or None
        The training date, such as "2027-01-31".
    labelled_samples : LabelledSamples or None
        The replay buffer of labelled rows from its updates.
    updates : tuple of UpdateRecord
    timeouts : Timeouts or None
        The flow timeouts, if it was trained on a packet capture.
    schema : FlowSchema or None
        The canonical fields of the training table, unless the file predates them.
    evidence : IncidentEvidence or None
        What opens an incident. With None, as for training rows with no times or sources, every alarm does.
    """

    student: Student
    columns: ColumnRoles
    labels: LabelNames
    settings: Settings
    recipe: RecipeRecord
    threshold: Threshold | None
    profile: TrainingProfile
    rows: int | None
    held_out: HeldOutResults | None
    prototypes: Prototypes
    date: str | None
    labelled_samples: LabelledSamples | None = None
    updates: tuple[UpdateRecord, ...] = ()
    timeouts: Timeouts | None = None
    schema: FlowSchema | None = None
    evidence: IncidentEvidence | None = None

    @property
    def is_label_free(self) -> bool:
        """Whether all training rows were treated as normal. False for every version 1 model."""
        return self.held_out is not None and not self.labels.attacks

    @property
    def stored_rows(self) -> list[Prototypes | LabelledSamples]:
        """The prototypes, followed by the labelled samples if there are any."""
        return [rows for rows in (self.prototypes, self.labelled_samples) if rows]

    @property
    def fingerprint(self) -> str:
        """A hash of everything that determines the verdicts, such as 0x5c1f09e2."""
        encoder, network = self.student.encoder, self.student.network
        category_maps = [
            (category_map.name, category_map.values, category_map.match_case) for category_map in encoder.category_maps
        ]
        ramps = [field.tolist() for field in encoder.ramps]
        description = json.dumps(
            [encoder.numeric_columns, ramps, category_maps, network.sizes, self.student.classes, self.timeouts]
        )
        digest = hashlib.sha256(description.encode() + network.parameters.astype("<f4").tobytes())
        return f"0x{digest.hexdigest()[:FINGERPRINT_DIGITS]}"

    def validate_table(self, table: Any) -> TableView:
        """Return a view of any `table` with the training names, or raise `InputError` if it was measured otherwise."""
        view = assign_training_names(table, self.columns.given)
        validate_nfstream_settings(self, view)
        return view

    def prepare_table(self, table: Any) -> TableView:
        """Return `validate_table` of `table` with the host features that the student reads, taking it as one log."""
        view = self.validate_table(table)
        return HostColumnAppender(self).append_to_log(view) if self.student.encoder.host_columns else view

    def prepare_subset(self, table: Any, log: Any) -> TableView:
        """Return `prepare_table` of `table`, except that each row of `log` gets the host features that it has there."""
        view = self.validate_table(table)
        return (
            append_subset_columns(self, view, self.validate_table(log)) if self.student.encoder.host_columns else view
        )

    def infer_schema(self, table: Columns, is_sparse: bool = False) -> FlowSchema:
        """Return the canonical fields of `table`, with the overrides and the columns that this model stores."""
        return infer_schema(table, self.settings.fields, self.schema, self.columns.given, is_sparse)

    def list_field_columns(self) -> list[str]:
        """Return the columns that gave a canonical field in training, or were named for one."""
        schema = (self.schema or FlowSchema(None, {})).with_overrides(self.settings.fields or {})
        return [name for names in schema.columns.values() for name in names]

    def with_fields(self, overrides: FieldOverrides) -> "Model":
        """Return a model that also stores `overrides`, a column by canonical field."""
        validate_override_names(overrides)
        settings = self.settings._replace(fields={**(self.settings.fields or {}), **overrides} or None)
        return replace(self, settings=settings, schema=self.schema and self.schema.with_overrides(overrides))

    def compute_logits(self, table: Any) -> Logits:
        """Return the logits of `table`, of shape (row_count, class_count). An array must have all training columns."""
        return self.student.compute_logits(self.prepare_table(table))

    def compute_probabilities(self, table: Any) -> Array:
        """Return the softmax of the logits of `table`, with `threshold.probability_offset` added to the attacks'."""
        logits = self.compute_logits(table).astype(np.float64)
        if self.threshold and self.threshold.probability_offset is not None:
            logits[:, 1:] += self.threshold.probability_offset
        return softmax(logits)

    def estimate_recall(self, threshold: float = 0.0) -> float | None:
        """Estimate the percentage of training attacks that score above `threshold`; None with no attack prototypes."""
        return self.prototypes.estimate_recall(self.student.shift_threshold(threshold))
