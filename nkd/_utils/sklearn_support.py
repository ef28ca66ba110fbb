"""The scikit-learn types that `Detector` needs. This module is imported only if scikit-learn is in use."""

from typing import Any

from sklearn import exceptions

from nkd._utils import errors


class SklearnNotFittedError(errors.NotFittedError, exceptions.NotFittedError):  # type: ignore[misc]
    """An error that is both nkd's and scikit-learn's `NotFittedError`."""


def make_estimator_tags(is_multiclass: bool) -> Any:
    """Return the value of `Detector.__sklearn_tags__`."""
    from sklearn.utils import ClassifierTags, InputTags, Tags, TargetTags  # new in 1.6

    return Tags(
        estimator_type="classifier",
        target_tags=TargetTags(required=False),
        classifier_tags=ClassifierTags(multi_class=is_multiclass),
        input_tags=InputTags(allow_nan=True, string=True, categorical=True),
    )
