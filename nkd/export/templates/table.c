
/* ---- The flow table ----
 *
 * Each open flow is in two structures: one of three LRU queues, and one of 16 digital search trees. At each tree node
 * that does not match a packet, the next bit of the packet's search key selects the child.
 *
 * A search key starts with a hash, which selects the tree and keeps it shallow, and continues with the protocol, ports
 * and addresses. Keys are unique, so a search visits at most 333 nodes at any table size, even if all hashes collide.
 */
enum { NKD_HASH_BITS = 32, NKD_TREE_BITS = 4, NKD_TREE_SHIFT = NKD_HASH_BITS - NKD_TREE_BITS };

NKD_FUNCTION nkd_flow *nkd_get_flow(const nkd_table *table, unsigned long index)
{
    return &table->flows[index - 1];
}

/* Returns a multiplicative hash of the packet's 5-tuple, which is equal for both directions. */
NKD_FUNCTION uint32_t nkd_hash_packet(const nkd_packet *packet)
{
    const uint32_t multiplier = 0x9E3779B1u; /* 2^32 / golden ratio, as in Fibonacci hashing */
    uint32_t source = packet->src_port, destination = packet->dst_port;
    for (unsigned i = 0; i < packet->address_bytes; i += 4) {
        source = (source ^ source >> 15) * multiplier + nkd_load_word(packet->src_ip + i);
        destination = (destination ^ destination >> 15) * multiplier + nkd_load_word(packet->dst_ip + i);
    }
    return (source + destination + ((source ^ destination) >> 15) + packet->protocol) * multiplier;
}

/* Compares two addresses word by word. Returns -1, 0 or 1 if `left` is less than, equal to or greater than `right`. */
NKD_FUNCTION int nkd_compare_addresses(const uint8_t *left, const uint8_t *right, unsigned address_bytes)
{
    for (unsigned i = 0; i < address_bytes; i += 4) {
        const uint32_t left_word = nkd_load_word(left + i), right_word = nkd_load_word(right + i);
        if (left_word != right_word) return left_word < right_word ? -1 : 1;
    }
    return 0;
}

/* Returns bit number `bit` of the search key, for bit >= NKD_HASH_BITS. The lesser endpoint comes first, so the key is
 * equal for both directions. */
NKD_FUNCTION unsigned nkd_get_key_bit(const nkd_packet *packet, unsigned bit)
{
    const unsigned endpoint_bits = 16 + 8u * packet->address_bytes;
    const int order = nkd_compare_addresses(packet->src_ip, packet->dst_ip, packet->address_bytes);
    int is_source = order < 0 || (order == 0 && packet->src_port <= packet->dst_port);
    bit -= NKD_HASH_BITS;
    if (bit < 16) return (packet->protocol * 256u + packet->ip_version) >> bit & 1u;
    bit -= 16;
    if (bit >= endpoint_bits) bit -= endpoint_bits, is_source = !is_source;
    if (bit < 16) return (unsigned)(is_source ? packet->src_port : packet->dst_port) >> bit & 1u;
    bit -= 16;
    return (unsigned)(is_source ? packet->src_ip : packet->dst_ip)[bit / 8] >> bit % 8 & 1u;
}

/* Returns the counters of `flow` for the direction of `packet`, or NULL if the packet belongs to another flow. */
NKD_FUNCTION nkd_traffic *nkd_match_flow(nkd_flow *flow, const nkd_packet *packet)
{
    const unsigned address_bytes = packet->address_bytes;
    if ((flow->src_port ^ flow->dst_port) != (packet->src_port ^ packet->dst_port)) return NULL; /* fast reject */
    if (flow->protocol != packet->protocol || flow->ip_version != packet->ip_version) return NULL;
    if (flow->src_port == packet->src_port && !nkd_compare_addresses(flow->src_ip, packet->src_ip, address_bytes) &&
        !nkd_compare_addresses(flow->dst_ip, packet->dst_ip, address_bytes))
        return &flow->src2dst;
    if (flow->src_port == packet->dst_port && !nkd_compare_addresses(flow->src_ip, packet->dst_ip, address_bytes) &&
        !nkd_compare_addresses(flow->dst_ip, packet->src_ip, address_bytes))
        return &flow->dst2src;
    return NULL;
}

/* Returns the tree link that holds the index of the packet's flow, or the empty link at which to insert that flow.
 * A caller that knows the flow passes its index as `known_index`. Otherwise that is 0, and `traffic` receives the
 * result of nkd_match_flow if the flow exists. */
NKD_FUNCTION nkd_flow_index *nkd_find_link(nkd_table *table, const nkd_packet *packet, unsigned long known_index,
                                           nkd_traffic **traffic)
{
    const uint32_t hash = packet->hash;
    nkd_flow_index *link = &table->roots[hash >> NKD_TREE_SHIFT];
    for (unsigned bit = NKD_TREE_BITS; *link && *link != known_index; bit++) {
        nkd_flow *const flow = nkd_get_flow(table, *link);
        if (!known_index && (*traffic = nkd_match_flow(flow, packet)) != NULL) break;
        link = &flow->children[bit < NKD_HASH_BITS ? hash << bit >> 31 : nkd_get_key_bit(packet, bit)];
    }
    return link;
}

/* Allocates a flow, and inserts it at the empty `link`. */
NKD_FUNCTION nkd_flow *nkd_add_to_tree(nkd_table *table, nkd_flow_index *link)
{
    const nkd_flow_index index = table->first_free ? table->first_free : ++table->allocated_count;
    nkd_flow *const flow = nkd_get_flow(table, index);
    if (table->first_free) table->first_free = flow->newer;
    *link = index;
    flow->children[0] = flow->children[1] = 0;
    table->open++;
    return flow;
}

/* Replaces `flow` with a leaf of its subtree, which is valid because their keys share a prefix. Returns the flow's
 * hash. */
NKD_FUNCTION uint32_t nkd_remove_from_tree(nkd_table *table, nkd_flow *flow, nkd_flow_index index)
{
    nkd_flow_index *flow_link, *leaf_link;
    nkd_flow *leaf = flow;
    nkd_packet key;
    key.src_ip = flow->src_ip, key.dst_ip = flow->dst_ip;
    key.src_port = flow->src_port, key.dst_port = flow->dst_port;
    key.protocol = flow->protocol, key.ip_version = flow->ip_version;
    key.address_bytes = key.ip_version == 4 ? 4 : 16;
    key.hash = nkd_hash_packet(&key);
    leaf_link = flow_link = nkd_find_link(table, &key, index, NULL);
    while (leaf->children[0] || leaf->children[1]) {
        leaf_link = &leaf->children[!leaf->children[0]];
        leaf = nkd_get_flow(table, *leaf_link);
    }
    *flow_link = *leaf_link;
    *leaf_link = 0;
    leaf->children[0] = flow->children[0], leaf->children[1] = flow->children[1];
    return key.hash;
}

/* ---- Eviction: segmented LRU, with a sampled probation queue ----
 *
 * Established flows are in the protected queue, from which a flow is evicted only while it holds over 3/4 of the table.
 *
 * A flood evicts a new flow from the probation queue before its next packet. So half of the unprotected slots form the
 * sampled queue, whose flows stay NKD_RETENTION_MS longer at any flood rate. The faster the flood, the smaller the
 * fraction of new flows that enter it, but each packet of an evicted flow is another trial.
 */
enum { NKD_SAMPLED_QUEUE, NKD_PROBATION_QUEUE, NKD_PROTECTED_QUEUE, NKD_QUEUE_COUNT };
enum { NKD_ESTABLISHED_PACKETS = 4, NKD_SHORT_CONNECTION_MS = 1000, NKD_RETENTION_MS = 2048 };

/* Returns the queue for a flow that has just counted a packet, and was in `queue_index`. Flows of two or three packets,
 * which may be a flood's, are protected only while that queue holds under 3/8 of the table. */
NKD_FUNCTION unsigned nkd_select_queue(const nkd_table *table, const nkd_flow *flow, unsigned queue_index)
{
    const uint32_t packet_count = flow->src2dst.packets + flow->dst2src.packets;
    const int has_capacity = 8 * (uint32_t)table->queues[NKD_PROTECTED_QUEUE].length < 3 * (uint32_t)table->max_open;
    if ((flow->fin_packets | flow->rst_packets) && flow->duration_ms < NKD_SHORT_CONNECTION_MS)
        return queue_index == NKD_SAMPLED_QUEUE ? NKD_SAMPLED_QUEUE : NKD_PROBATION_QUEUE;
    return packet_count >= NKD_ESTABLISHED_PACKETS || has_capacity ? (unsigned)NKD_PROTECTED_QUEUE : queue_index;
}

NKD_FUNCTION void nkd_enqueue_flow(nkd_table *table, nkd_flow *flow, nkd_flow_index index, unsigned queue_index)
{
    nkd_queue *const queue = &table->queues[queue_index];
    flow->queue = queue_index & 3u;
    flow->older = queue->newest;
    flow->newer = 0;
    if (flow->older) nkd_get_flow(table, flow->older)->newer = index;
    else queue->oldest = index;
    queue->newest = index;
    queue->length++;
}

NKD_FUNCTION void nkd_dequeue_flow(nkd_table *table, const nkd_flow *flow)
{
    nkd_queue *const queue = &table->queues[flow->queue];
    if (flow->older) nkd_get_flow(table, flow->older)->newer = flow->newer;
    else queue->oldest = flow->newer;
    if (flow->newer) nkd_get_flow(table, flow->newer)->older = flow->older;
    else queue->newest = flow->older;
    queue->length--;
}

/* Returns the index of the least recently used flow if its idle timeout has passed at the monotonic `time_ms`. Failing
 * that, if `must_evict`, it marks a flow as evicted and returns its index. Otherwise it returns 0. */
NKD_FUNCTION nkd_flow_index nkd_select_flow_to_end(nkd_table *table, uint32_t time_ms, int must_evict)
{
    const uint32_t idle_bonus_ms = NKD_QUEUE_COUNT * NKD_RETENTION_MS; /* exceeds every queue's bonus */
    nkd_flow_index index = 0;
    uint32_t max_rank = 0;
    for (unsigned i = 0; i < NKD_QUEUE_COUNT; i++) {
        const nkd_queue *const queue = &table->queues[i];
        uint32_t rank; /* the idle time plus a bonus, in milliseconds */
        if (!queue->oldest) continue;
        rank = time_ms - nkd_get_flow(table, queue->oldest)->last_packet_ms;
        if (rank >= NKD_IDLE_MS) rank += idle_bonus_ms;
        else if (!must_evict || (i == NKD_PROTECTED_QUEUE && 4 * (uint32_t)queue->length <= 3 * table->open)) continue;
        else rank += i * NKD_RETENTION_MS;
        if (rank >= max_rank) max_rank = rank, index = queue->oldest;
    }
    if (index && max_rank < NKD_IDLE_MS + idle_bonus_ms) {
        nkd_get_flow(table, index)->evicted = 1;
        table->evicted = nkd_add_saturating(table->evicted, 1);
    }
    return index;
}

NKD_FUNCTION void nkd_report_flow(const nkd_flow *flow, nkd_ended *ended, void *user)
{
    nkd_record record;
    nkd_write_record(&record, flow);
    ended(flow, &record, user);
}

/* Removes a flow from the table, and passes it to `ended`. Returns its hash. */
NKD_FUNCTION uint32_t nkd_end_flow(nkd_table *table, nkd_flow_index index, nkd_ended *ended, void *user)
{
    nkd_flow *const flow = nkd_get_flow(table, index);
    const uint32_t hash = nkd_remove_from_tree(table, flow, index);
    nkd_dequeue_flow(table, flow);
    flow->newer = table->first_free;
    table->first_free = index;
    table->open--;
    nkd_report_flow(flow, ended, user);
    return hash;
}

/* Counts `table->packet` in its flow at `table->flow_time_ms`. It ends at most one flow. */
NKD_FUNCTION void nkd_add_packet(nkd_table *table, uint64_t timestamp_ms, nkd_ended *ended, void *user)
{
    const nkd_packet *const packet = &table->packet;
    nkd_traffic *traffic = NULL;
    nkd_flow_index *link = nkd_find_link(table, packet, 0, &traffic), index = *link, ending_index = 0;
    nkd_flow *flow = NULL;
    uint32_t gap_ms = 0;
    unsigned queue_index = NKD_PROBATION_QUEUE;
    if (index) {
        flow = nkd_get_flow(table, index);
        queue_index = flow->queue;
        gap_ms = table->flow_time_ms - flow->last_packet_ms;
        if (gap_ms >= NKD_IDLE_MS || flow->duration_ms + gap_ms >= NKD_ACTIVE_MS) ending_index = index, index = 0;
    }
    if (!ending_index)
        ending_index = nkd_select_flow_to_end(table, table->flow_time_ms, !index && table->open == table->max_open);
    /* Removing a flow from the packet's own tree may invalidate `link`. */
    if (ending_index && !((nkd_end_flow(table, ending_index, ended, user) ^ packet->hash) >> NKD_TREE_SHIFT))
        link = nkd_find_link(table, packet, 0, &traffic);

    if (index) {
        nkd_dequeue_flow(table, flow);
    } else {
        if (!flow && table->queues[NKD_SAMPLED_QUEUE].length < table->queues[NKD_PROBATION_QUEUE].length)
            queue_index = NKD_SAMPLED_QUEUE;
        flow = nkd_add_to_tree(table, link);
        nkd_start_flow(flow, packet, timestamp_ms);
        traffic = &flow->src2dst, gap_ms = 0;
    }
    nkd_count_packet(flow, traffic, packet, (uint16_t)gap_ms);
    flow->last_packet_ms = table->flow_time_ms;
    if (index) queue_index = nkd_select_queue(table, flow, queue_index);
    nkd_enqueue_flow(table, flow, *link, queue_index);
}
