
/* ---- The monotonic clock, and the entry points ----
 *
 * Timeouts and durations use a monotonic clock that follows the timestamps and does not advance across a step.
 * nkd/readers/clock.py applies the same rules to a capture for nfstream.
 */
#define NKD_REORDER_TOLERANCE_MS ${reorder_tolerance_ms}u /* up to this far behind is a reordered packet */
#define NKD_STEP_TIMEOUT_MS ${step_timeout_ms}u /* a backward step can be undone for this long */
#define NKD_MAX_GAP_MS ${max_gap_ms}u /* a timestamp further ahead is a forward step */

NKD_FUNCTION void nkd_count_step(nkd_table *table)
{
    table->clock_steps = nkd_add_saturating(table->clock_steps, 1);
    table->flow_time_ms = table->monotonic_ms;
}

/* Moves `now_ms` across a step, if `timestamp_ms` shows one, and returns how far `timestamp_ms` is ahead of it.
 * A gap that exceeds every timeout is clamped, so that 32 bits hold the age of any flow. */
NKD_FUNCTION int32_t nkd_measure_gap(nkd_table *table, uint64_t timestamp_ms)
{
    const uint32_t clamp_ms = (uint32_t)NKD_IDLE_MS + NKD_STEP_TIMEOUT_MS + NKD_REORDER_TOLERANCE_MS;
    uint64_t offset_ms = timestamp_ms + NKD_REORDER_TOLERANCE_MS - table->now_ms; /* wraps around at a backward step */
    if (offset_ms > 2 * NKD_REORDER_TOLERANCE_MS) {
        if (table->step_timeout_ms && (int64_t)offset_ms >= (int64_t)table->step_ms) {
            table->now_ms += table->step_ms; /* the step is undone: it was an outlier, or a second clock */
            offset_ms -= table->step_ms;
            table->step_timeout_ms = 0;
            table->flow_time_ms = table->monotonic_ms;
        }
        if (offset_ms > NKD_MAX_GAP_MS + NKD_REORDER_TOLERANCE_MS) {
            table->step_ms = table->now_ms - timestamp_ms;
            table->step_timeout_ms = offset_ms >> 63 ? NKD_STEP_TIMEOUT_MS : 0;
            table->now_ms = timestamp_ms;
            nkd_count_step(table);
            return 0;
        }
        if (offset_ms > clamp_ms) offset_ms = clamp_ms;
    }
    return (int32_t)offset_ms - (int32_t)NKD_REORDER_TOLERANCE_MS;
}

/* Advances the clock to `timestamp_ms` unless that is an outlier, and counts `table->packet`. */
NKD_FUNCTION void nkd_process_packet(nkd_table *table, uint64_t timestamp_ms, int is_outlier, nkd_ended *ended,
                                     void *user)
{
    const int32_t gap_ms = is_outlier ? 0 : nkd_measure_gap(table, timestamp_ms);
    const uint32_t time_ms = table->monotonic_ms + (uint32_t)gap_ms;
    const uint32_t reordered_ms = table->flow_time_ms - time_ms;
    table->has_deferred_packet = 0;
    if (is_outlier) nkd_count_step(table);
    if (gap_ms > 0) {
        table->now_ms = timestamp_ms;
        table->monotonic_ms = time_ms;
        table->step_timeout_ms = (uint16_t)(gap_ms < table->step_timeout_ms ? table->step_timeout_ms - gap_ms : 0);
    }
    if (!table->packet.ip_version) return;
    table->packet.src_ip = table->addresses, table->packet.dst_ip = table->addresses + table->packet.address_bytes;
    table->packet.hash = nkd_hash_packet(&table->packet);
    if (reordered_ms <= NKD_REORDER_TOLERANCE_MS) timestamp_ms += reordered_ms; /* as in nfstream */
    else table->flow_time_ms = time_ms;
    nkd_add_packet(table, timestamp_ms, ended, user);
}

/* Returns whether the deferred packet's timestamp is an outlier: `next_ms` returns over halfway to `now_ms`. */
NKD_FUNCTION int nkd_is_outlier(const nkd_table *table, uint64_t next_ms)
{
    const uint64_t ahead_ms = table->deferred_ms - table->now_ms, back_ms = table->deferred_ms - next_ms;
    return back_ms > NKD_REORDER_TOLERANCE_MS && back_ms > ahead_ms / 2 &&
           back_ms - NKD_REORDER_TOLERANCE_MS <= ahead_ms;
}

NKD_PUBLIC void nkd_table_track(nkd_table *table, uint32_t max_open, const uint8_t *ip_packet, size_t captured,
                                uint64_t milliseconds, nkd_ended *ended, void *user)
{
    nkd_packet *const packet = &table->packet;
    table->max_open = (nkd_flow_index)max_open;
    if (!table->has_timestamp) {
        table->has_timestamp = 1;
        table->now_ms = milliseconds;
        table->flow_time_ms = table->monotonic_ms - NKD_REORDER_TOLERANCE_MS;
    }
    if (table->has_deferred_packet)
        nkd_process_packet(table, table->deferred_ms, nkd_is_outlier(table, milliseconds), ended, user);
    if (nkd_read_packet(packet, ip_packet, captured)) {
        const uint8_t *const addresses = packet->src_ip;
        for (unsigned i = 2u * packet->address_bytes; i;) { /* unrolled twice */
            i -= 2;
            table->addresses[i] = addresses[i];
            table->addresses[i + 1] = addresses[i + 1];
        }
    } else {
        table->skipped = nkd_add_saturating(table->skipped, 1);
        packet->ip_version = 0; /* only its timestamp counts */
    }
    if ((int64_t)(milliseconds - table->now_ms) <= (int32_t)NKD_REORDER_TOLERANCE_MS) {
        nkd_process_packet(table, milliseconds, 0, ended, user);
        return;
    }
    table->has_deferred_packet = 1;
    table->deferred_ms = milliseconds;
}

NKD_PUBLIC void nkd_table_expire(nkd_table *table, uint64_t milliseconds, nkd_ended *ended, void *user)
{
    int32_t gap_ms = 0;
    nkd_flow_index index;
    if (milliseconds == UINT64_MAX) {
        if (table->has_deferred_packet) nkd_process_packet(table, table->deferred_ms, 0, ended, user);
        table->has_timestamp = 0, table->step_timeout_ms = 0;
        gap_ms = NKD_IDLE_MS;
    } else if (table->has_timestamp) {
        /* A time within the tolerance of the deferred packet's may come from the same outlier. */
        const uint64_t distance_ms = milliseconds - table->deferred_ms + NKD_REORDER_TOLERANCE_MS;
        if (table->has_deferred_packet && distance_ms > 2 * NKD_REORDER_TOLERANCE_MS)
            nkd_process_packet(table, table->deferred_ms, nkd_is_outlier(table, milliseconds), ended, user);
        if (!table->has_deferred_packet) gap_ms = nkd_measure_gap(table, milliseconds);
    }
    while ((index = nkd_select_flow_to_end(table, table->monotonic_ms + (uint32_t)(gap_ms > 0 ? gap_ms : 0), 0)) != 0)
        nkd_end_flow(table, index, ended, user);
}
