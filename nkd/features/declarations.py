"""The host features. Each is a statistic of one value over the flows that share a key."""

from enum import Enum, auto
from typing import NamedTuple

MINUTE, HOUR, DAY = 60, 3600, 86_400  # seconds


class IncidentKind(str, Enum):
    """What an incident looks like. The value is its name in reports."""

    PORT_SCAN = "port scan"
    HOST_SCAN = "host scan"
    REPEATED_ATTEMPTS = "repeated attempts"
    FLOOD = "flood"
    BEACON = "beacon"
    UPLOAD = "upload"
    UNUSUAL_FLOW = "unusual flow"


class FlowKey(Enum):
    """Which flows share state. The value names the attributes of `Flows` that they have in common."""

    TARGET = ("source", "destination", "service")
    DESTINATION = ("source", "destination")
    SERVICE = ("source", "service")
    SOURCE = ("source",)


class FlowValue(Enum):
    """What one flow contributes. A target is a destination with a protocol and a port."""

    FLOW = auto()  # 1
    BYTES = auto()  # sent by the source
    UNANSWERED = auto()
    NEW_TARGET = auto()  # 1 if the source has not contacted the target for an hour
    NEW_UNANSWERED_TARGET = auto()
    REGULAR_INTERVAL = auto()  # 1 if the interval between bursts to the target is within 1/8 of the previous one
    LONG_REGULAR_INTERVAL = auto()  # 1 if it is also at least 32.768 seconds
    JITTERED_INTERVAL = auto()  # 1 if those intervals are similar, -1 if nearly equal, and a reset if dissimilar


class WindowSum(NamedTuple):
    """A sliding-window counter of the earlier flows' values, which saturates at `maximum`."""

    seconds: int
    maximum: int = 2**16 - 1


class Cusum(NamedTuple):
    """A cumulative sum of the values, this flow's included, which never falls below 0."""


class HostFeature(NamedTuple):
    """The declaration of one host feature.

    Attributes
    ----------
    name : str
        Its column. A saved model refers to it by this name, so a changed definition needs a new name.
    key : FlowKey
    value : FlowValue
    statistic : WindowSum or Cusum
    kind : IncidentKind
        What a high value indicates.
    wording : str
        What it counts, in words.
    """

    name: str
    key: FlowKey
    value: FlowValue
    statistic: WindowSum | Cusum
    kind: IncidentKind
    wording: str

    @property
    def window_seconds(self) -> int | None:
        """The length of the window, or None for a CUSUM."""
        return self.statistic.seconds if isinstance(self.statistic, WindowSum) else None

    def format_value(self, value: float) -> str:
        """Return `value` in words, with its unit and its window.

        Examples
        --------
        >>> HOST_FEATURES[0].format_value(1200)
        '1,200 flows in a minute'
        """
        period = {MINUTE: "in a minute", HOUR: "in an hour", DAY: "in a day", None: "in a row"}[self.window_seconds]
        amount = f"{value / 1e6:,.1f} MB" if self.value is FlowValue.BYTES else f"{value:,.0f}"
        return f"{amount} {self.wording} {period}"


def _declare_sums(
    name: str,
    key: FlowKey,
    value: FlowValue,
    windows: tuple[int, ...],
    kind: IncidentKind,
    wording: str,
    bit_count: int = 16,
) -> list[HostFeature]:
    """Return a feature for each of `windows`, whose counter has `bit_count` bits."""
    suffixes = {MINUTE: "1m", HOUR: "1h", DAY: "1d"}
    return [
        HostFeature(f"host_{name}_{suffixes[seconds]}", key, value, WindowSum(seconds, 2**bit_count - 1), kind, wording)
        for seconds in windows
    ]


_Key, _Value, _Kind = FlowKey, FlowValue, IncidentKind
# fmt: off
HOST_FEATURES = (
    *_declare_sums("flows", _Key.SOURCE, _Value.FLOW, (MINUTE,),
                   _Kind.FLOOD, "flows", bit_count=32),
    *_declare_sums("new_hosts", _Key.SERVICE, _Value.NEW_TARGET, (MINUTE, HOUR),
                   _Kind.HOST_SCAN, "new hosts on this port"),
    *_declare_sums("new_ports", _Key.DESTINATION, _Value.NEW_TARGET, (MINUTE, HOUR),
                   _Kind.PORT_SCAN, "new ports on this host"),
    *_declare_sums("unanswered_targets", _Key.SOURCE, _Value.NEW_UNANSWERED_TARGET, (HOUR,),
                   _Kind.HOST_SCAN, "new unanswered targets"),
    *_declare_sums("target_flows", _Key.TARGET, _Value.FLOW, (MINUTE, HOUR),
                   _Kind.REPEATED_ATTEMPTS, "flows to this host and port"),
    *_declare_sums("target_unanswered", _Key.TARGET, _Value.UNANSWERED, (HOUR,),
                   _Kind.REPEATED_ATTEMPTS, "unanswered flows to this host and port"),
    *_declare_sums("target_bytes", _Key.TARGET, _Value.BYTES, (HOUR,),
                   _Kind.UPLOAD, "sent to this host and port", bit_count=32),
    *_declare_sums("regular_intervals", _Key.TARGET, _Value.REGULAR_INTERVAL, (HOUR,),
                   _Kind.BEACON, "regular intervals to this host and port"),
    *_declare_sums("long_intervals", _Key.TARGET, _Value.LONG_REGULAR_INTERVAL, (HOUR,),
                   _Kind.BEACON, "regular intervals over 32 s to this host and port"),
    HostFeature("host_jittered_intervals", _Key.TARGET, _Value.JITTERED_INTERVAL, Cusum(),
                _Kind.BEACON, "similar intervals with jitter to this host and port"),
)
# fmt: on
HOST_FEATURE_NAMES = tuple(feature.name for feature in HOST_FEATURES)
