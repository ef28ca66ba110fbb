"""Host features: what a flow's source did recently, as a stateful transform of a log. It imports only NumPy."""

from nkd.features.declarations import HOST_FEATURE_NAMES, HOST_FEATURES, HostFeature, IncidentKind
from nkd.features.log_order import compute_host_features, compute_log_features
from nkd.features.transform import HostFeatureTransform

__all__ = [
    "HOST_FEATURES",
    "HOST_FEATURE_NAMES",
    "HostFeature",
    "HostFeatureTransform",
    "IncidentKind",
    "compute_host_features",
    "compute_log_features",
]
