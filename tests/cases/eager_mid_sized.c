/* ranks: 4
 * On a node, messages of up to 256 KiB need no receive while their sender has bulk slots. The eager limit moves that bound
 * either way, between nodes too. */
#include "control.h"

enum { MOST = 3 << 20 };

static unsigned char out[MOST + 64], in[MOST];

static void expect(int from, int tag, int bytes)
{
    MPI_Status status;
    int count;
    OK(MPI_Recv(in, MOST, MPI_BYTE, from, tag, MPI_COMM_WORLD, &status));
    OK(MPI_Get_count(&status, MPI_BYTE, &count));
    CHECK(count == bytes && memcmp(in, out + status.MPI_TAG, bytes) == 0);
}

static void both_send_first(int partner, int bytes)
{
    OK(MPI_Send(out + 1, bytes, MPI_BYTE, partner, 1, MPI_COMM_WORLD));
    expect(partner, 1, bytes);
    OK(MPI_Barrier(MPI_COMM_WORLD));
}

/* Many more than there are slots for, so some are rendezvous, which must not wait for the slots of the unreceived. */
static void hold_many(int partner, int is_reversed)
{
    enum { MANY = 40 };
    MPI_Request sends[MANY];
    for (int i = 0; i < MANY; i++)
        OK(MPI_Isend(out + i, 17000 + 9001 * i, MPI_BYTE, partner, i, MPI_COMM_WORLD, &sends[i]));
    OK(MPI_Probe(partner, MANY - 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
    for (int i = 0; i < MANY; i++)
        expect(partner, is_reversed ? MANY - 1 - i : MPI_ANY_TAG, 17000 + 9001 * (is_reversed ? MANY - 1 - i : i));
    OK(MPI_Waitall(MANY, sends, MPI_STATUSES_IGNORE));
    OK(MPI_Barrier(MPI_COMM_WORLD));
}

static void truncate_one(int partner, int is_posted)
{
    MPI_Request receive;
    memset(in, 0, 200000);
    if (is_posted)
        OK(MPI_Irecv(in, 70000, MPI_BYTE, partner, 0, MPI_COMM_WORLD, &receive));
    OK(MPI_Barrier(MPI_COMM_WORLD));
    OK(MPI_Send(out, 200000, MPI_BYTE, partner, 0, MPI_COMM_WORLD));
    if (!is_posted)
        OK(MPI_Probe(partner, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
    CHECK_CLASS(is_posted ? MPI_Wait(&receive, MPI_STATUS_IGNORE)
                          : MPI_Recv(in, 70000, MPI_BYTE, partner, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE),
                MPI_ERR_TRUNCATE);
    CHECK(memcmp(in, out, 70000) == 0 && in[70000] == 0 && in[199999] == 0);
    OK(MPI_Barrier(MPI_COMM_WORLD));
}

static void wait_for_receive(int partner, int bytes)
{
    MPI_Request send;
    int is_done;
    OK(MPI_Isend(out + 2, bytes, MPI_BYTE, partner, 2, MPI_COMM_WORLD, &send));
    OK(MPI_Probe(partner, 2, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
    OK(MPI_Barrier(MPI_COMM_WORLD));
    OK(MPI_Test(&send, &is_done, MPI_STATUS_IGNORE));
    CHECK(!is_done);
    OK(MPI_Barrier(MPI_COMM_WORLD));
    expect(partner, 2, bytes);
    OK(MPI_Wait(&send, MPI_STATUS_IGNORE));
}

int main(void)
{
    int rank = start(4), neighbour = rank ^ 1;
    for (size_t i = 0; i < sizeof out; i++)
        out[i] = i % 251 + 1;
    for (int bytes = 1000; bytes <= 256 << 10; bytes += bytes / 3)
        both_send_first(neighbour, bytes);
    for (int kind = 0; kind < 2; kind++)
        hold_many(neighbour, kind), truncate_one(neighbour, kind);
    /* The slots of messages that no one receives come back. */
    for (int round = 0; round < 20; round++) {
        MPI_Comm comm;
        OK(MPI_Comm_dup(MPI_COMM_WORLD, &comm));
        OK(MPI_Send(out, 256 << 10, MPI_BYTE, neighbour, 0, comm));
        OK(MPI_Probe(neighbour, 0, comm, MPI_STATUS_IGNORE));
        OK(MPI_Comm_free(&comm));
    }
    for (int partner = 0; partner < 2; partner++) {
        set_control("eager_limit", MOST);
        for (int round = 0; round < 4; round++)
            both_send_first(rank ^ (1 + partner), MOST >> round);
        set_control("eager_limit", 100);
        both_send_first(rank ^ (1 + partner), 100);
        wait_for_receive(rank ^ (1 + partner), 101);
        wait_for_receive(rank ^ (1 + partner), 50000);
    }
    return finish(0);
}
