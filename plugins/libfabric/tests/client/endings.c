/* When operations complete, who hears of it, and what a peer's end does to them. */
#include "client.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/wait.h>

static void send_with(struct side *it, char *bytes, size_t len, void *context, uint64_t flags) {
    struct fi_msg_tagged message = {&(struct iovec){bytes, len}, NULL, 1, it->peer, 1, 0, context};
    OK(fi_tsendmsg(it->ep, &message, flags));
}

SCENARIO(completions_are_selected_and_counted) {
    struct side it = open_side(FI_SELECTIVE_COMPLETION);
    char *bytes = pattern(8, 1), *room = pattern(8, 0);
    send_with(&it, bytes, 8, CONTEXT(1), FI_INJECT);
    memset(bytes, 0, 8);
    OK(fi_tsend(it.ep, bytes, 8, NULL, it.peer, 1, CONTEXT(2)));
    OK(fi_tinject(it.ep, bytes, 8, it.peer, 1));
    send_with(&it, bytes, 8, CONTEXT(3), FI_COMPLETION);
    expect(&it, CONTEXT(3), 0);
    SAME(fi_cntr_read(it.counter), 4);
    SAME(fi_cntr_wait(it.counter, 5, 10), -FI_ETIMEDOUT);
    OK(fi_cntr_set(it.counter, 10));
    OK(fi_cntr_add(it.counter, 1));
    SAME(fi_cntr_read(it.counter), 11);

    /* An error is reported whatever was selected. */
    OK(fi_trecv(it.ep, room, 8, NULL, it.peer, 1, 0, CONTEXT(4)));
    OK(fi_trecv(it.ep, bytes, 4, NULL, it.peer, 1, 0, CONTEXT(5)));
    expect(&it, CONTEXT(5), FI_ETRUNC);
    CHECK(holds(room, 8, 1));
    OK(fi_control(&it.ep->fid, FI_SETOPSFLAG, &(uint64_t){FI_RECV | FI_COMPLETION}));
    OK(fi_trecv(it.ep, room, 8, NULL, it.peer, 1, 0, CONTEXT(6)));
    expect(&it, CONTEXT(6), 0);
    expect_nothing(&it);
    close_side(&it);
}

SCENARIO(delivery_is_confirmed_by_the_peer) {
    struct side it = open_side(0);
    pid_t other;
    swap(&(pid_t){getpid()}, &other, sizeof other);
    if (first) {
        send_with(&it, "a", 1, CONTEXT(1), FI_DELIVERY_COMPLETE);
        expect(&it, CONTEXT(1), 0);
        OK(kill(other, SIGSTOP));
        SAME(waitpid(other, NULL, WUNTRACED), other);
        send_with(&it, "b", 1, CONTEXT(2), FI_DELIVERY_COMPLETE);
        send_with(&it, "c", 1, CONTEXT(3), FI_INJECT_COMPLETE);
        expect(&it, CONTEXT(3), 0);
        expect_nothing(&it);
        OK(kill(other, SIGCONT));
        expect(&it, CONTEXT(2), 0);
    }
    meet();
    close_side(&it);
}

enum { THREADS = 4, ROUNDS = 300 };
static struct side shared;
static atomic_uint next_tag;

/* Whichever thread reads an entry tells the one that waits for it. */
static void *converse(void *unused) {
    uint64_t tag = next_tag++;
    for (unsigned round = 1; round <= ROUNDS; round++) {
        size_t len = round % 50 ? round : 200000;
        char *bytes = pattern(len, round + tag), *room = pattern(len, 0);
        atomic_int ended = 0;
        OK(fi_trecv(shared.ep, room, len, NULL, shared.peer, tag, 0, &ended));
        OK(fi_tsend(shared.ep, bytes, len, NULL, shared.peer, tag, &ended));
        while (ended < 2) {
            struct fi_cq_tagged_entry entries[3];
            ssize_t count = tag % 2 ? fi_cq_read(shared.cq, entries, 3) : fi_cq_sread(shared.cq, entries, 3, NULL, 1);
            CHECK(count > 0 || count == -FI_EAGAIN);
            while (count-- > 0) ++*(atomic_int *)entries[count].op_context;
        }
        CHECK(holds(room, len, round + tag));
    }
    return NULL;
}

SCENARIO(threads_share_an_endpoint) {
    pthread_t threads[THREADS];
    threading = FI_THREAD_SAFE;
    shared = open_side(0);
    for (int i = 0; i < THREADS; i++) OK(pthread_create(&threads[i], NULL, converse, NULL));
    for (int i = 0; i < THREADS; i++) OK(pthread_join(threads[i], NULL));
    SAME(fi_cntr_read(shared.counter), THREADS * ROUNDS);
    close_side(&shared);
}

static atomic_int waiting, served;

/* Whether a thread of ours sleeps, or has ended. */
static bool is_at_rest(pid_t thread) {
    char path[64], state = 'S';
    snprintf(path, sizeof path, "/proc/self/task/%d/stat", thread);
    FILE *stat = fopen(path, "r");
    if (!stat) return true;
    bool rests = fscanf(stat, "%*d %*s %c", &state) != 1 || state == 'S';
    fclose(stat);
    return rests;
}

/* It leaves its id at `thread`, if that is given. */
static void *wait_for_ever(void *thread) {
    struct fi_cq_tagged_entry entry;
    if (thread) *(atomic_int *)thread = gettid();
    waiting++;
    ssize_t outcome = fi_cq_sread(shared.cq, &entry, 1, NULL, -1);
    served += outcome == 1;
    waiting--;
    return (void *)outcome;
}

SCENARIO(a_waiter_is_woken) {
    threading = FI_THREAD_SAFE;
    shared = open_side(0);
    for (int signals = 0; signals < 2; signals++) {
        pthread_t waiter;
        void *outcome;
        OK(pthread_create(&waiter, NULL, wait_for_ever, NULL));
        usleep(50000);
        SAME(pthread_tryjoin_np(waiter, &outcome), EBUSY);
        OK(signals ? fi_cq_signal(shared.cq) : fi_tsend(shared.ep, NULL, 0, NULL, shared.self, 1, NULL));
        OK(pthread_join(waiter, &outcome));
        SAME(outcome, signals ? -FI_EAGAIN : 1);
    }
    close_side(&shared);
}

/* A waiter that another beats to an entry waits on, and one signal ends every wait. */
SCENARIO(several_waiters_share_entries_and_signals) {
    pthread_t waiters[THREADS];
    threading = FI_THREAD_SAFE;
    shared = open_side(0);
    atomic_int ids[THREADS] = {0};
    for (int i = 0; i < THREADS; i++) OK(pthread_create(&waiters[i], NULL, wait_for_ever, &ids[i]));
    /* A signal reaches only those that already wait. */
    for (int i = 0; i < THREADS; i++)
        while (!ids[i] || !is_at_rest(ids[i])) usleep(1000);
    OK(fi_tsend(shared.ep, NULL, 0, NULL, shared.self, 1, NULL));
    while (waiting == THREADS) usleep(1000);
    /* Time for a second waiter to return, if it wrongly would. */
    usleep(50000);
    SAME(waiting, THREADS - 1);
    OK(fi_cq_signal(shared.cq));
    for (int i = 0; i < THREADS; i++) OK(pthread_join(waiters[i], NULL));
    SAME(served, 1);
    close_side(&shared);
}

/* What a closing endpoint sends last is no entry of its peer's. */
SCENARIO(a_peers_closing_goes_unreported) {
    struct side it = open_side(0);
    if (first) {
        OK(fi_tinject(it.ep, NULL, 0, it.peer, 1));
        close_side(&it);
    }
    meet();
    if (first) return;
    expect_nothing(&it);
    OK(fi_trecv(it.ep, NULL, 0, NULL, it.peer, 1, 0, CONTEXT(1)));
    expect(&it, CONTEXT(1), 0);
    OK(fi_trecv(it.ep, NULL, 0, NULL, it.peer, 1, 0, CONTEXT(2)));
    expect(&it, CONTEXT(2), FI_ECONNRESET);
    close_side(&it);
}

/* The sender has no link yet when it injects. A few messages are all with the receiver, which names
 * the sender only after it has closed. Many are more than a receiver holds, and delay the closing. */
SCENARIO(messages_outlive_their_senders_endpoint) {
    enum { LEN = 16000, FEW = 100, MANY = 400 };
    for (unsigned count = FEW; count <= MANY; count += MANY - FEW) {
        struct side it = open_side(0);
        if (first) {
            for (unsigned seed = 1; seed <= count; seed++) OK(fi_tinject(it.ep, pattern(LEN, seed), LEN, it.peer, 1));
            if (count == MANY) meet();
            close_side(&it);
            if (count == FEW) meet();
            continue;
        }
        meet();
        usleep(300000);
        for (unsigned seed = 1; seed <= count; seed++) {
            char *room = pattern(LEN, 0);
            OK(fi_trecv(it.ep, room, LEN, NULL, it.peer, 1, 0, NULL));
            CHECK(expect(&it, NULL, 0).len == LEN && holds(room, LEN, seed));
        }
        close_side(&it);
    }
}

SCENARIO(a_killed_peer_gives_error_entries) {
    struct side it = open_side(0), unused = open_side(0);
    char *bytes = pattern(LARGE, 1);
    send_with(&it, bytes, 1, NULL, FI_DELIVERY_COMPLETE);
    expect(&it, NULL, 0);
    OK(fi_trecv(it.ep, bytes, 8, NULL, it.peer, 2, 0, CONTEXT(1)));
    OK(fi_tsend(it.ep, bytes, LARGE, NULL, it.peer, 3, CONTEXT(1)));
    kill_second();
    uint64_t kinds = expect(&it, CONTEXT(1), FI_ECONNRESET).flags;
    struct fi_cq_err_entry entry = expect(&it, CONTEXT(1), FI_ECONNRESET);
    SAME(kinds | entry.flags, FI_TAGGED | FI_SEND | FI_RECV);
    CHECK(strstr(fi_cq_strerror(it.cq, entry.prov_errno, entry.err_data, bytes, 200), "the peer is lost"));

    OK(fi_tsend(it.ep, bytes, 8, NULL, it.peer, 1, CONTEXT(2)));
    OK(fi_trecv(it.ep, bytes, 8, NULL, it.peer, 2, 0, CONTEXT(3)));
    OK(receive_with(&it, NULL, 0, it.peer, 2, CONTEXT(4), FI_PEEK));
    OK(fi_read(it.ep, bytes, 8, NULL, it.peer, 0, 1, CONTEXT(5)));
    for (int i = 2; i <= 5; i++) expect(&it, CONTEXT(i), FI_ECONNRESET);
    SAME(fi_tinject(it.ep, bytes, 8, it.peer, 1), -FI_ECONNRESET);

    /* What it sent is still there, and other peers carry on. */
    OK(fi_trecv(it.ep, bytes, 8, NULL, it.peer, 1, 0, CONTEXT(6)));
    SAME(expect(&it, CONTEXT(6), 0).len, 1);
    OK(fi_tsend(it.ep, bytes, 8, NULL, it.self, 1, CONTEXT(7)));
    expect(&it, CONTEXT(7), 0);
    /* An endpoint that had never used it hears the same. */
    OK(fi_tsend(unused.ep, bytes, 8, NULL, unused.peer, 1, CONTEXT(8)));
    expect(&unused, CONTEXT(8), FI_ECONNRESET);
    close_side(&it);
    close_side(&unused);
}
