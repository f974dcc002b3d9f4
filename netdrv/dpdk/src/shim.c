/* The parts of DPDK that Rust cannot call: inline functions, and structs that change by release.
 * ffi.rs mirrors the two structs here. A function that can fail returns a negative errno. */
#include <stdbool.h>
#include <stdio.h>

#include <rte_eal.h>
#include <rte_ethdev.h>
#include <rte_flow.h>
#include <rte_mbuf.h>

#define RING_LEN 1024
#define POOL_LEN 4095
#define POOL_CACHE 256
#define MAX_KEY_LEN 64
#define MAX_TABLE_LEN 2048

struct skelf_port {
    uint16_t id;
    uint16_t max_queues;
    uint16_t table_len; /* Of the RSS table. Zero if UDP cannot be hashed. */
    uint8_t mac[6];
    bool offloads_checksum;
    const char *driver;
};

struct skelf_buffer {
    uint8_t *data;
    uint16_t len;
    bool checksum; /* Received: the NIC verified it. Sent: the NIC must finish it. */
};

int skelf_init(int argc, char **argv) { return rte_eal_init(argc, argv) < 0 ? -rte_errno : 0; }

int skelf_find(struct skelf_port *port) {
    struct rte_eth_dev_info info;
    port->id = rte_eth_find_next_owned_by(0, RTE_ETH_DEV_NO_OWNER);
    int error = port->id < RTE_MAX_ETHPORTS ? rte_eth_dev_info_get(port->id, &info) : -ENODEV;
    if (error) return error;
    bool hashes = (info.flow_type_rss_offloads & RTE_ETH_RSS_NONFRAG_IPV4_UDP) &&
                  info.hash_key_size <= MAX_KEY_LEN;
    port->max_queues = RTE_MIN(info.max_rx_queues, info.max_tx_queues);
    port->table_len = hashes && info.reta_size <= MAX_TABLE_LEN ? info.reta_size : 0;
    port->offloads_checksum = info.tx_offload_capa & RTE_ETH_TX_OFFLOAD_UDP_CKSUM;
    port->driver = info.driver_name;
    return rte_eth_macaddr_get(port->id, (struct rte_ether_addr *)port->mac);
}

/* Starts the port, and stores each queue pair's pool in `pools`. */
int skelf_start(const struct skelf_port *port, uint16_t queues, struct rte_mempool **pools) {
    struct rte_eth_dev_info info;
    struct rte_eth_conf conf = {0};
    uint16_t rx_len = RING_LEN, tx_len = RING_LEN;
    int error = rte_eth_dev_info_get(port->id, &info), socket = rte_eth_dev_socket_id(port->id);
    if (error) return error;
    conf.rxmode.offloads = info.rx_offload_capa & RTE_ETH_RX_OFFLOAD_CHECKSUM;
    conf.txmode.offloads = info.tx_offload_capa & RTE_ETH_TX_OFFLOAD_UDP_CKSUM;
    if (queues > 1 && port->table_len) {
        conf.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
        conf.rx_adv_conf.rss_conf.rss_hf = RTE_ETH_RSS_NONFRAG_IPV4_UDP;
    }
    if ((error = rte_eth_dev_configure(port->id, queues, queues, &conf)) ||
        (error = rte_eth_dev_adjust_nb_rx_tx_desc(port->id, &rx_len, &tx_len)))
        return error;
    for (uint16_t queue = 0; queue < queues; queue++) {
        char name[RTE_MEMPOOL_NAMESIZE];
        snprintf(name, sizeof name, "skelf%u", queue);
        pools[queue] = rte_pktmbuf_pool_create(name, POOL_LEN, POOL_CACHE, 0,
                                               RTE_MBUF_DEFAULT_BUF_SIZE, socket);
        if (!pools[queue]) return -rte_errno;
        if ((error = rte_eth_rx_queue_setup(port->id, queue, rx_len, socket, NULL, pools[queue])) ||
            (error = rte_eth_tx_queue_setup(port->id, queue, tx_len, socket, NULL)))
            return error;
    }
    return rte_eth_dev_start(port->id);
}

int skelf_steer_port(uint16_t id, uint16_t udp_port, uint16_t queue) {
    struct rte_flow_attr attr = {.ingress = 1};
    struct rte_flow_item_udp spec = {.hdr.dst_port = rte_cpu_to_be_16(udp_port)},
                             mask = {.hdr.dst_port = 0xffff};
    struct rte_flow_item pattern[] = {
        {.type = RTE_FLOW_ITEM_TYPE_ETH},
        {.type = RTE_FLOW_ITEM_TYPE_IPV4},
        {.type = RTE_FLOW_ITEM_TYPE_UDP, .spec = &spec, .mask = &mask},
        {.type = RTE_FLOW_ITEM_TYPE_END},
    };
    struct rte_flow_action_queue target = {.index = queue};
    struct rte_flow_action actions[] = {
        {.type = RTE_FLOW_ACTION_TYPE_QUEUE, .conf = &target},
        {.type = RTE_FLOW_ACTION_TYPE_END},
    };
    struct rte_flow_error error;
    return rte_flow_create(id, &attr, pattern, actions, &error) ? 0 : -ENOTSUP;
}

/* `key` has 40 bytes, and `table` has `port->table_len` entries. */
int skelf_steer_hash(const struct skelf_port *port, const uint8_t *key, const uint16_t *table) {
    struct rte_eth_dev_info info;
    struct rte_eth_rss_reta_entry64 groups[MAX_TABLE_LEN / RTE_ETH_RETA_GROUP_SIZE] = {0};
    uint8_t padded[MAX_KEY_LEN] = {0};
    int error = rte_eth_dev_info_get(port->id, &info);
    if (error) return error;
    memcpy(padded, key, 40);
    for (int entry = 0; entry < port->table_len; entry++) {
        groups[entry / RTE_ETH_RETA_GROUP_SIZE].mask |= 1ull << entry % RTE_ETH_RETA_GROUP_SIZE;
        groups[entry / RTE_ETH_RETA_GROUP_SIZE].reta[entry % RTE_ETH_RETA_GROUP_SIZE] =
            table[entry];
    }
    struct rte_eth_rss_conf conf = {.rss_key = padded,
                                    .rss_key_len = info.hash_key_size,
                                    .rss_hf = RTE_ETH_RSS_NONFRAG_IPV4_UDP};
    error = rte_eth_dev_rss_hash_update(port->id, &conf);
    return error ? error : rte_eth_dev_rss_reta_update(port->id, groups, port->table_len);
}

bool skelf_link_up(uint16_t id) {
    struct rte_eth_link link;
    return rte_eth_link_get_nowait(id, &link) == 0 && link.link_status == RTE_ETH_LINK_UP;
}

/* A thread needs an lcore id to get a cache in each pool. Without one it is only slower. */
static inline void join(void) {
    static __thread bool joined;
    if (unlikely(!joined)) {
        joined = true;
        rte_thread_register();
    }
}

/* Frees the first `spent` of `mbufs`, and receives up to `max` in their place. */
uint16_t skelf_receive(uint16_t id, uint16_t queue, struct rte_mbuf **mbufs,
                       struct skelf_buffer *buffers, uint16_t spent, uint16_t max) {
    join();
    if (spent) rte_pktmbuf_free_bulk(mbufs, spent);
    uint16_t count = rte_eth_rx_burst(id, queue, mbufs, max);
    for (uint16_t i = 0; i < count; i++) {
        struct rte_mbuf *mbuf = mbufs[i];
        uint64_t verdict = mbuf->ol_flags & RTE_MBUF_F_RX_L4_CKSUM_MASK;
        buffers[i].data = rte_pktmbuf_mtod(mbuf, uint8_t *);
        buffers[i].len = mbuf->nb_segs == 1 ? mbuf->data_len : 0;
        buffers[i].checksum =
            verdict == RTE_MBUF_F_RX_L4_CKSUM_GOOD || verdict == RTE_MBUF_F_RX_L4_CKSUM_NONE;
        rte_prefetch0(buffers[i].data);
    }
    return count;
}

/* Allocates all `count` or none. Each has room for a whole frame. */
int skelf_allocate(struct rte_mempool *pool, struct rte_mbuf **mbufs, struct skelf_buffer *buffers,
                   uint16_t count) {
    join();
    int error = rte_pktmbuf_alloc_bulk(pool, mbufs, count);
    for (uint16_t i = 0; !error && i < count; i++)
        buffers[i].data = rte_pktmbuf_mtod(mbufs[i], uint8_t *);
    return error;
}

/* Returns how many leading mbufs the NIC took. */
uint16_t skelf_send(uint16_t id, uint16_t queue, struct rte_mbuf **mbufs,
                    const struct skelf_buffer *buffers, uint16_t count) {
    for (uint16_t i = 0; i < count; i++) {
        struct rte_mbuf *mbuf = mbufs[i];
        mbuf->pkt_len = mbuf->data_len = buffers[i].len;
        if (buffers[i].checksum) {
            mbuf->ol_flags |= RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_UDP_CKSUM;
            mbuf->l2_len = sizeof(struct rte_ether_hdr);
            mbuf->l3_len = sizeof(struct rte_ipv4_hdr);
        }
    }
    return rte_eth_tx_burst(id, queue, mbufs, count);
}
