/* What is special to a job that meets in etcd. views.c runs there too. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "cluster/etcd.h"
#include "cluster/split.h"
#include "control/store.h"

#define SWAP_MS   10000
#define OK        "HTTP/1.0 200 OK\r\n\r\n"
#define NO_KEY    OK "{\"responses\":[{\"response_range\":{}}]}"
#define LOOPBACK  "127.0.0.1"
#define TEXT(...) text_of((char[256]){0}, __VA_ARGS__)

__attribute__((format(printf, 2, 3))) static const char *text_of(char *buf, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    vsnprintf(buf, 256, format, args);
    va_end(args);
    return buf;
}

static struct plan plan_in(const char *address, uint32_t memory_nodes, uint32_t compute_nodes)
{
    struct plan plan = new_plan(memory_nodes, compute_nodes);

    snprintf(plan.etcd, sizeof(plan.etcd), "%s", address);
    return plan;
}

static int join_at(const char *address, uint64_t timeout_us)
{
    struct plan plan = plan_in(address, 1, 1);

    return rdmx_cluster_join(new_node(&plan, RDMX_MEMORY | RDMX_COMPUTE, 0), timeout_us);
}

static struct job_store store_at(const char *address)
{
    struct job_store store = {.key = "key"};

    assert_ok(rdmxi_store_in_etcd(&store, address));
    return store;
}

static void put_blob(void *blob)
{
    rdmxi_blob_put(blob);
}

static struct blob *new_blob(const void *data, size_t len)
{
    return own(rdmxi_blob_new(data, len), put_blob);
}

static void expect_swap(struct job_store *store, const struct blob *expect,
                        const struct blob *value, const struct blob *result)
{
    struct blob *found;

    assert_ok(rdmxi_store_swap(store, expect, value, SWAP_MS, &found));
    assert_true(blobs_equal(found, result));
    rdmxi_blob_put(found);
}

/* A server that gives its callers these replies in turn. An empty one hangs up. */
struct script {
    int listener;
    const char *replies[2];
};

static void follow_script(void *state UNUSED, void *arg)
{
    const struct script *script = arg;
    char request[4096];

    for (size_t i = 0; i < COUNT_OF(script->replies) && script->replies[i]; i++) {
        int fd = accept(script->listener, NULL, NULL);

        assert_true(recv(fd, request, sizeof(request), 0) > 0);
        send(fd, script->replies[i], strlen(script->replies[i]), MSG_NOSIGNAL);
        shutdown(fd, SHUT_WR);
    }
}

static void finish_script(void *peer)
{
    peer_finish(peer, &(struct script){0}, sizeof(struct script));
}

static unsigned scripted_port(const char *first, const char *second)
{
    unsigned port;
    struct script script = {bind_free_port(LOOPBACK, &port), {first, second}};

    assert_return_code(listen(script.listener, 4), errno);

    struct peer *peer = peer_fork();

    close(script.listener);
    peer_start(peer, follow_script, &script, sizeof(script));
    own(peer, finish_script);
    return port;
}

static void values_of_every_length_are_swapped_only_from_what_is_expected(void **state UNUSED)
{
    struct job_store store = store_at(new_etcd(1)->address);
    struct blob *held = NULL, *other = new_blob("other", 5);

    expect_swap(&store, other, other, NULL);
    for (size_t len = 0; len < 1000000; len = len < 4 ? len + 1 : len * 60) {
        struct blob *next = new_blob(NULL, len);

        for (size_t i = 0; i < len; i++)
            next->bytes[i] = (uint8_t)(i * 251);
        expect_swap(&store, held, next, next);
        expect_swap(&store, held, other, next);
        held = next;
    }
    expect_swap(&store, held, other, other);
    rdmxi_store_withdraw(&store, held);
    expect_swap(&store, NULL, NULL, other);
    for (uint64_t since = clock_us(); held; keep_waiting(since)) {
        rdmxi_store_withdraw(&store, other);
        assert_ok(rdmxi_store_swap(&store, NULL, NULL, SWAP_MS, &held));
        rdmxi_blob_put(held);
    }
}

#define RIVALS 4

struct rival {
    char address[80];
    uint8_t id;
    unsigned wins;
};

static void count_up(void *state UNUSED, void *arg)
{
    struct rival *rival = arg;
    struct job_store store = store_at(rival->address);
    struct blob *seen = NULL, *found;

    while (!seen || seen->bytes[0] < 30) {
        struct blob *next = new_blob((uint8_t[]){seen ? seen->bytes[0] + 1 : 1, rival->id}, 2);

        assert_ok(rdmxi_store_swap(&store, seen, next, SWAP_MS, &found));
        rival->wins += blobs_equal(found, next);
        blob_replace(&seen, found);
    }
    rdmxi_blob_put(seen);
}

static void of_rivals_one_wins_each_swap(void **state UNUSED)
{
    struct etcd *etcd = new_etcd(1);
    struct peer *peers[RIVALS];
    struct rival rival = {0};
    unsigned wins = 0;

    memcpy(rival.address, etcd->address, sizeof(rival.address));
    for (int i = 0; i < RIVALS; i++)
        peers[i] = peer_fork();
    for (; rival.id < RIVALS; rival.id++)
        peer_start(peers[rival.id], count_up, &rival, sizeof(rival));
    for (int i = 0; i < RIVALS; i++) {
        peer_finish(peers[i], &rival, sizeof(rival));
        wins += rival.wins;
    }
    assert_int_equal(wins, 30);
}

static void a_write_that_had_no_answer_is_not_repeated_elsewhere(void **state UNUSED)
{
    struct etcd *etcd = new_etcd(1);
    struct job_store store =
        store_at(TEXT(LOOPBACK ":%u,%s", scripted_port(NO_KEY, ""), etcd->address));
    struct job_store real = store_at(etcd->address);
    struct blob *found;

    assert_fails(rdmxi_store_swap(&store, NULL, new_blob("x", 1), SWAP_MS, &found), -ECONNREFUSED);
    expect_swap(&real, NULL, NULL, NULL);
}

static void a_mute_member_is_passed_over_and_not_asked_again(void **state UNUSED)
{
    struct etcd *etcd = new_etcd(1);
    unsigned port;
    int mute = bind_free_port(LOOPBACK, &port);
    struct job_store store = store_at(TEXT(LOOPBACK ":%u,%s", port, etcd->address));
    struct blob *found;

    assert_return_code(listen(mute, 4), errno);
    wait_while(rdmxi_store_swap(&store, NULL, NULL, 400, &found) < 0);
    while (turns_readable(mute, 0))
        close(accept(mute, NULL, NULL));
    expect_swap(&store, NULL, NULL, NULL);
    assert_false(turns_readable(mute, 0));
    close(mute);
}

static void take_over_without(struct etcd *etcd, unsigned member)
{
    struct split s = new_split_of(plan_in(etcd->address, 2, 2), 0);

    etcd_kill(etcd, member);
    peer_kill(s.peer);
    assert_ok(rdmx_cluster_publish(s.compute[0], "root", host_at(1, 0)));
    assert_int_equal(cluster_info(s.compute[0]).coordinator, cluster_info(s.memory).id);

    struct rdmx_cluster *late = new_node(&s.plan, RDMX_COMPUTE, ANY_RANK);

    assert_ok(rdmx_cluster_join(late, RDMX_JOB_TIMEOUT));
    release(late);
    release(s.compute[1]);
    release(s.compute[0]);
    release(s.memory);
    etcd_restart(etcd, member);
}

/* The leader goes first, so that one of the three surely is that. */
static void the_death_of_any_one_of_three_members_stops_nothing(void **state UNUSED)
{
    struct etcd *etcd = new_etcd(3);
    unsigned leader = 0;

    for (uint64_t since = clock_us(); !etcd_leads(etcd, leader); keep_waiting(since))
        leader = (leader + 1) % 3;
    for (unsigned i = 0; i < 3; i++)
        take_over_without(etcd, (leader + i) % 3);
}

static void a_join_names_the_lack_of_a_quorum_and_outlasts_it(void **state UNUSED)
{
    struct etcd *etcd = new_etcd(3);
    struct plan plan = plan_in(etcd->address, 1, 1);
    struct rdmx_cluster *node = new_node(&plan, RDMX_MEMORY | RDMX_COMPUTE, 0);

    etcd_kill(etcd, 0);
    etcd_kill(etcd, 1);
    for (uint64_t since = clock_us(); !strstr(rdmx_last_error(), "no leader");
         keep_waiting(since)) {
        assert_fails(rdmx_cluster_join(node, QUICK_US), -ECONNREFUSED);
        assert_says("no quorum");
    }
    etcd_restart(etcd, 0);
    assert_ok(rdmx_cluster_join(node, RDMX_JOB_TIMEOUT));
}

static void a_node_that_is_ahead_of_its_etcd_joins_once_that_listens(void **state UNUSED)
{
    struct etcd *etcd = new_etcd(1);
    struct plan plan = plan_in(etcd->address, 1, 1);
    struct rdmx_cluster *node = new_node(&plan, RDMX_MEMORY | RDMX_COMPUTE, 0);

    etcd_kill(etcd, 0);

    uint64_t since_us = clock_us();

    assert_fails(rdmx_cluster_join(node, QUICK_US), -ECONNREFUSED);
    assert_says("Connection refused");
    assert_true(clock_us() - since_us >= QUICK_US);
    etcd_restart(etcd, 0);
    assert_ok(rdmx_cluster_join(node, RDMX_JOB_TIMEOUT));
}

static void each_refusal_names_its_cause(void **state UNUSED)
{
    struct etcd *etcd = new_etcd(1);
    const struct {
        unsigned port;
        const char *says;
    } cases[] = {
        {scripted_port("", NULL), "hangs up"},
        {scripted_port("SSH-2.0\r\n", NULL), "not the client port of an etcd"},
        {scripted_port(OK "<html>", NULL), "not the client port of an etcd"},
        {scripted_port("HTTP/1.0 400 Bad Request\r\n\r\nThis is an HTTPS server", NULL), "https"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_fails(join_at(TEXT(LOOPBACK ":%u", cases[i].port), PATIENCE_US), -ECONNREFUSED);
        assert_says(cases[i].says);
    }
    assert_fails(join_at(new_memcached(true)->address, PATIENCE_US), -ECONNREFUSED);
    assert_says("an etcd");
    assert_fails(join_at(TEXT("%s:%u", etcd->host, etcd->members[0].peer_port), PATIENCE_US),
                 -ECONNREFUSED);
    assert_says("not the client port of an etcd");

    assert_non_null(etcd_ask(etcd, 0, "auth/user/add", "{\"name\":\"root\",\"password\":\"x\"}"));
    assert_non_null(etcd_ask(etcd, 0, "auth/role/add", "{\"name\":\"root\"}"));
    assert_non_null(etcd_ask(etcd, 0, "auth/user/grant", "{\"user\":\"root\",\"role\":\"root\"}"));
    assert_non_null(etcd_ask(etcd, 0, "auth/enable", "{}"));
    assert_fails(join_at(etcd->address, PATIENCE_US), -EACCES);
    assert_says("authentication");
}

static void endpoints_are_read_as_people_type_them(void **state UNUSED)
{
    static const char *const bad[] = {"",
                                      " , ",
                                      "a:",
                                      "a:0",
                                      "a:65536",
                                      "::1",
                                      "[::1",
                                      "a/v3",
                                      "a?b",
                                      "unix://a",
                                      "a,b,c,d,e,f,g,h,i,j"};
    struct job_store store = store_at(" HTTP://a-1.example:1/ , [::1]:2 b,,http://[fd00::2]\n");
    const struct net_server wanted[] = {
        {"a-1.example", 1}, {"::1", 2}, {"b", 2379}, {"fd00::2", 2379}};

    assert_int_equal(store.count, COUNT_OF(wanted));
    assert_memory_equal(store.servers, wanted, sizeof(wanted));
    store = store_at("127.0.0.1:1\t127.0.0.1:2\r\n");
    assert_ok(rdmxi_store_local_addr(&store, &(union net_addr){0}));
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_fails(rdmxi_store_in_etcd(&(struct job_store){0}, bad[i]), -EINVAL);
    assert_fails(rdmxi_store_in_etcd(&(struct job_store){0}, "a,https://b"), -EOPNOTSUPP);
    assert_says("https");
    assert_fails(rdmxi_store_in_etcd(&(struct job_store){0}, "me:secret@a"), -EOPNOTSUPP);
    assert_null(strstr(rdmx_last_error(), "secret"));
}

static void expect_to_look_in(struct rdmx_cluster_opts opts, const char *kind)
{
    assert_fails(rdmx_cluster_join(new_cluster(opts), 1), -ETIMEDOUT);
    assert_says(TEXT("announced itself to %s", kind));
}

static void choose_stores(void *state UNUSED, void *address)
{
    struct plan plan = new_plan(1, 1);
    struct rdmx_cluster_opts opts = node_opts(&plan, RDMX_COMPUTE, 0);
    unsigned port;
    int closed = bind_free_port(LOOPBACK, &port);

    setenv("http_proxy", TEXT("http://" LOOPBACK ":%u", port), 1);
    setenv("no_proxy", "", 1);
    setenv("NO_PROXY", "", 1);
    setenv("RDMX_ETCD", address, 1);
    setenv("RDMX_MEMCACHED", plan.memcached, 1);
    expect_to_look_in(opts, "memcached");
    opts.etcd = address;
    assert_fails(rdmx_cluster_open(&opts, &(struct rdmx_cluster *){NULL}), -EINVAL);
    opts.memcached = opts.etcd = NULL;
    expect_to_look_in(opts, "etcd");
    setenv("RDMX_ETCD", "", 1);
    expect_to_look_in(opts, "memcached");
    opts.etcd = address;
    expect_to_look_in(opts, "etcd");
    close(closed);
}

static void an_option_wins_over_the_variables_and_no_proxy_is_used(void **state UNUSED)
{
    struct etcd *etcd = new_etcd(1);

    peer_call(peer_fork(), choose_stores, etcd->address, sizeof(etcd->address));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(endpoints_are_read_as_people_type_them),
        TEST(an_option_wins_over_the_variables_and_no_proxy_is_used),
        TEST(values_of_every_length_are_swapped_only_from_what_is_expected),
        TEST(of_rivals_one_wins_each_swap),
        TEST(a_write_that_had_no_answer_is_not_repeated_elsewhere),
        TEST(a_mute_member_is_passed_over_and_not_asked_again),
        TEST(the_death_of_any_one_of_three_members_stops_nothing),
        TEST(a_join_names_the_lack_of_a_quorum_and_outlasts_it),
        TEST(a_node_that_is_ahead_of_its_etcd_joins_once_that_listens),
        TEST(each_refusal_names_its_cause),
    };

    return have_etcd() ? run_job_tests(tests, argc, argv) : SKIPPED;
}
