"""The canonical fields of a flow, and the roles of columns that are not measurements of traffic."""

from enum import Enum

TIMESTAMP, END_TIME, DURATION, FLOW_ID = "timestamp", "end_time", "duration", "flow_id"
SRC_IP, SRC_PORT, DST_IP, DST_PORT, PROTOCOL = "src_ip", "src_port", "dst_ip", "dst_port", "protocol"
COUNTER_FIELDS = SRC_PACKETS, DST_PACKETS, SRC_BYTES, DST_BYTES = "src_packets", "dst_packets", "src_bytes", "dst_bytes"
ENDPOINT_FIELDS = (SRC_IP, SRC_PORT, DST_IP, DST_PORT)
IDENTIFYING_FIELDS = (TIMESTAMP, FLOW_ID, *ENDPOINT_FIELDS)  # in the order of an alarm list's columns
FIELDS = (TIMESTAMP, END_TIME, DURATION, FLOW_ID, *ENDPOINT_FIELDS, PROTOCOL, *COUNTER_FIELDS)

# What a tool's byte counts include.
LINK_LAYER, IP_LAYER, TRANSPORT_LAYER, PAYLOAD = "link-layer", "IP", "transport-layer", "payload"


class ColumnRole(Enum):
    """What a column holds. The value of any role but MEASUREMENT is the exclusion reason that a model stores."""

    MEASUREMENT = "measurement"
    TIMESTAMP = "timestamp"
    ELAPSED_TIME = "time since the capture began"
    MONOTONIC = "a clock or a counter: nearly monotonic"
    ADDRESS = "address"
    ADDRESS_ATTRIBUTE = "derived from an address"
    SOURCE_PORT = "source port"
    ID = "row or flow id"
    ROW_COUNTER = "row or flow id: it counts the rows"
    SEQUENCE_NUMBER = "sequence number or packet id"
    LOCATION = "recording location or instance"
    BOOKKEEPING = "the exporter's bookkeeping"
    DETECTOR_OUTPUT = "another detector's output"
    DIFFICULTY = "classification difficulty"


FIELD_ROLES = dict.fromkeys(FIELDS, ColumnRole.MEASUREMENT) | {
    TIMESTAMP: ColumnRole.TIMESTAMP,
    END_TIME: ColumnRole.TIMESTAMP,
    FLOW_ID: ColumnRole.ID,
    SRC_IP: ColumnRole.ADDRESS,
    DST_IP: ColumnRole.ADDRESS,
    SRC_PORT: ColumnRole.SOURCE_PORT,
}
