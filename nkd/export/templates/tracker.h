
/* ---- The flow tracker: from IP packets to records ----
 *
 *     static nkd_tracker tracker;
 *     static void ended(const nkd_flow *flow, const nkd_record *record, void *user)
 *     {
 *         if (nkd_score(record) > 0) alarm(flow);
 *     }
 *
 *     nkd_track(&tracker, ip_packet, captured_length, milliseconds, ended, user);   for each packet
 *     nkd_expire(&tracker, milliseconds, ended, user);                              about once a second
 *
 * Use one tracker from one thread at a time, and not from within `ended`.
 */
#ifndef NKD_FLOWS
#define NKD_FLOWS ${default_flows} /* the maximum number of open flows; define it before including this file */
#endif
#define NKD_IDLE_MS ${idle_ms}u   /* idle timeout: a flow ends after this time with no packet */
#define NKD_ACTIVE_MS ${active_ms}u /* active timeout: a flow ends at its first packet after this duration */

/* A flow's 1-based index in the table. 0 is the null index. */
#if SIZE_MAX > 0xFFFFFFFF
typedef uint32_t nkd_flow_index;
#define NKD_MAX_FLOWS ${max_flows}
#else
typedef uint16_t nkd_flow_index;
#define NKD_MAX_FLOWS 65000
#endif
#if NKD_FLOWS < 1 || NKD_FLOWS > NKD_MAX_FLOWS
#error "NKD_FLOWS must be from 1 to 65000, or to ${max_flows} on a 64-bit machine"
#endif

typedef struct {
    uint32_t packets, bytes;
    uint16_t min_ps, max_ps; /* the minimum and maximum IP packet size */
} nkd_traffic;

/* The source is the endpoint that sent the first packet. */
typedef struct {
    nkd_flow_index children[2];              /* private: the links of the tree */
    nkd_flow_index older, newer;             /* private: the links of the queue */
    uint32_t last_packet_ms;                 /* private: on the monotonic clock */
    uint16_t src_port, dst_port;             /* 0 unless the protocol is TCP or UDP */
    uint8_t protocol;
    uint8_t ip_version : 4;
    uint8_t evicted : 1;                     /* 1 if it was evicted from a full table */
    uint8_t queue : 2;                       /* private: an index into the table's queues */
    uint16_t duration_ms;
    uint16_t min_piat_ms, max_piat_ms;       /* packet inter-arrival times */
    uint64_t first_seen_ms;                  /* the timestamp given to nkd_track */
    nkd_traffic src2dst, dst2src;
    uint32_t fin_packets, syn_packets, rst_packets, psh_packets, ack_packets, urg_packets;
    uint8_t src_ip[16], dst_ip[16];          /* in network byte order; IPv4 is padded with zeros */
} nkd_flow;

/* The callback for each flow that ends. `flow` and `record` are valid only until it returns. */
typedef void nkd_ended(const nkd_flow *flow, const nkd_record *record, void *user);

/* Private: the header fields of one packet. */
typedef struct {
    const uint8_t *src_ip, *dst_ip;
    uint32_t hash;
    uint32_t size, header_bytes; /* the lengths of the IP packet and of its IP headers */
    uint32_t original_length;    /* on the wire; set by the caller before the packet is parsed */
    uint16_t src_port, dst_port;
    uint8_t protocol, ip_version, address_bytes, tcp_flags;
} nkd_packet;

/* Private: a doubly linked list of flows, from least to most recently used. */
typedef struct {
    nkd_flow_index oldest, newest, length;
} nkd_queue;

/* The members after `skipped` are private. */
typedef struct {
    uint32_t open;        /* open flows */
    uint32_t evicted;     /* flows evicted from a full table */
    uint32_t clock_steps; /* clock steps and outlier timestamps */
    uint32_t skipped;     /* packets in no flow: not IP, malformed, or a fragment other than the first */
    uint8_t has_timestamp, has_deferred_packet;
    uint16_t step_timeout_ms; /* the remaining time in which the last backward step can be undone */
    nkd_packet packet;        /* the last one given to nkd_track */
    nkd_queue queues[3];
    nkd_flow_index first_free, allocated_count, max_open;
    nkd_flow *flows;
    uint32_t monotonic_ms;    /* the monotonic clock at now_ms; it wraps around */
    uint32_t flow_time_ms;    /* the monotonic clock at the last packet that was counted in a flow */
    uint64_t now_ms;          /* the maximum timestamp since the last step */
    uint64_t step_ms;         /* the size of the last backward step */
    uint64_t deferred_ms;     /* the timestamp of the deferred packet */
    uint8_t addresses[32];    /* of `packet`, source first, aligned to a word */
    nkd_flow_index roots[16];
} nkd_table;

/* Must be zero-initialised. */
typedef struct {
    nkd_table table;
    nkd_flow flows[NKD_FLOWS];
} nkd_tracker;

NKD_PUBLIC void nkd_table_track(nkd_table *table, uint32_t max_open, const uint8_t *ip_packet, size_t captured,
                                uint64_t milliseconds, nkd_ended *ended, void *user);
NKD_PUBLIC void nkd_table_expire(nkd_table *table, uint64_t milliseconds, nkd_ended *ended, void *user);

/* As nkd_track, for a packet of `original_length` bytes from its IP header on, of which `captured_length` were
 * captured. The original length is used only if the header's length field is 0, as with segmentation offload. */
NKD_FUNCTION void nkd_track_truncated(nkd_tracker *tracker, const void *ip_packet, size_t captured_length,
                                      uint32_t original_length, uint64_t milliseconds, nkd_ended *ended, void *user)
{
    tracker->table.flows = tracker->flows;
    tracker->table.packet.original_length = original_length;
    nkd_table_track(&tracker->table, NKD_FLOWS, (const uint8_t *)ip_packet, captured_length, milliseconds, ended, user);
}

/* Counts one IPv4 or IPv6 packet, of which only the headers need have been captured. It ends at most two flows.
 * `milliseconds` may step in either direction. A packet that is over ${reorder_tolerance_ms} ms ahead is
 * deferred until a later call of nkd_track or nkd_expire, whose timestamp shows whether it was an outlier. */
NKD_FUNCTION void nkd_track(nkd_tracker *tracker, const void *ip_packet, size_t captured_length,
                            uint64_t milliseconds, nkd_ended *ended, void *user)
{
    nkd_track_truncated(tracker, ip_packet, captured_length, (uint32_t)captured_length, milliseconds, ended, user);
}

/* Ends the flows whose idle timeout has passed at `milliseconds`, which is on the same clock as nkd_track's.
 * UINT64_MAX ends every flow, and the clock may start again. */
NKD_FUNCTION void nkd_expire(nkd_tracker *tracker, uint64_t milliseconds, nkd_ended *ended, void *user)
{
    tracker->table.flows = tracker->flows;
    nkd_table_expire(&tracker->table, milliseconds, ended, user);
}

/* Link types, with their pcap numbers. */
enum {
    NKD_LINK_NULL = 0, NKD_LINK_ETHERNET = 1, NKD_LINK_RAW = 101, NKD_LINK_LINUX = 113,
    NKD_LINK_IPV4 = 228, NKD_LINK_IPV6 = 229, NKD_LINK_LINUX_2 = 276
};
NKD_PUBLIC int nkd_knows_link(uint32_t link_type);

/* Returns the offset of the IP packet in `frame`, after any VLAN tags and PPPoE header, or `captured` if none. */
NKD_PUBLIC size_t nkd_ip_start(uint32_t link_type, const void *frame, size_t captured);
