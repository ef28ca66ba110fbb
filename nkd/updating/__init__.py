"""Select rows for labelling, and fine-tune a model on those labels. Neither step needs the training data."""

from nkd.updating.active_learning import SelectedRows, select_rows_to_label
from nkd.updating.fine_tuning import FineTuneConfig
from nkd.updating.reservoir import TrafficReservoir
from nkd.updating.update import UpdateResult, update_model

__all__ = ["FineTuneConfig", "SelectedRows", "TrafficReservoir", "UpdateResult", "select_rows_to_label", "update_model"]
