"""Score a log that arrives in parts."""

from collections.abc import Mapping
from typing import Any

from nkd._utils.arrays import Array
from nkd.model.host_columns import HostColumnAppender
from nkd.model.model import Model
from nkd.table.adapters import to_table_view


class DetectorStream:
    """Scores flows in the order of arrival, and keeps the state of their host features in bounded memory.

    Scores do not depend on how the log is divided between calls. If start times strictly increase, they equal those of
    `Detector.score_rows`. Use one stream from one thread at a time.

    Examples
    --------
    >>> import nkd
    >>> stream, table = nkd.load().create_stream(), nkd.data.generate(100)
    >>> stream.score_rows(table[:60]).shape, stream.score_rows(table[60:]).shape
    ((60,), (40,))
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self._appender = HostColumnAppender(model)

    def score_rows(self, features: Any) -> Array:
        """Return the scores of the log's next batch. The argument and errors are as for `Detector.score_rows`."""
        return self._model.student.score_rows(self._appender.append_to_batch(self._model.validate_table(features)))

    def score_record(self, record: Mapping[str, Any]) -> float:
        """Return the score of the log's next flow. The argument and errors are as for `Detector.score_record`.

        With host features a call costs nearly as much as a batch of hundreds of flows.
        """
        student = self._model.student
        if not (student.encoder.host_columns and hasattr(record, "keys")):
            return student.score_record(record)
        view = self._appender.append_to_batch(to_table_view([record]))
        return student.score_record({name: view.get_column(index)[0] for index, name in enumerate(view.names)})
