/* ranks: 2  flags: --direct off
 * A large message between pooled buffers is touched by neither rank. Any other still arrives. */
#include "rdma.h"

#define WORLD MPI_COMM_WORLD

static void send_sealed(int rank, long *words, long bytes, long seed)
{
    fill(words, bytes, rank == 0 ? seed : 0);
    words[bytes / 8] = -1;
    seal(words, bytes, 1);
    if (rank == 0)
        OK(MPI_Send(words, bytes, MPI_BYTE, 1, 0, WORLD));
    else
        OK(MPI_Recv(words, bytes, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE));
    seal(words, bytes, 0);
    CHECK(is_filled(words, bytes, seed) && words[bytes / 8] == -1);
}

static void sealed(int rank, long bytes, long skew, long seed)
{
    long *memory = pooled(bytes + 8 * skew + 8);
    send_sealed(rank, memory + skew, bytes, seed);
    OK(MPI_Free_mem(memory));
}

/* The receiver has room for half of the message, and then for twice the message. */
static void misfit(int rank)
{
    long *words = pooled(MIB);
    MPI_Status status;
    int count;
    fill(words, MIB, rank == 0 ? 7 : 0);
    if (rank == 0) {
        OK(MPI_Send(words, MIB, MPI_BYTE, 1, 1, WORLD));
        OK(MPI_Ssend(words, MIB / 2, MPI_BYTE, 1, 2, WORLD));
    } else {
        CHECK_CLASS(MPI_Recv(words, MIB / 2, MPI_BYTE, 0, 1, WORLD, &status), MPI_ERR_TRUNCATE);
        CHECK(is_filled(words, MIB / 2, 7) && words[MIB / 16] == MIB / 16);
        OK(MPI_Recv(words, MIB, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status));
        OK(MPI_Get_count(&status, MPI_BYTE, &count));
        CHECK(count == MIB / 2 && status.MPI_TAG == 2 && words[MIB / 16] == MIB / 16);
    }
    OK(MPI_Free_mem(words));
}

/* More messages at once than a rank may have RDMA requests, in both directions, with some ends in private memory. */
static void many(int rank)
{
    enum { COUNT = 100, BYTES = 72 << 10, WORDS = BYTES / 8 };
    long *memory[2] = {pooled(2 * COUNT * BYTES), malloc(2 * COUNT * BYTES)}, *rooms[COUNT];
    MPI_Request requests[2 * COUNT];
    for (int i = 0; i < COUNT; i++) {
        long *data = memory[i % 7 == 0] + (COUNT + i) * WORDS;
        rooms[i] = memory[i % 5 == 0] + i * WORDS;
        fill(data, BYTES, 2 * i + rank);
        OK(MPI_Isend(data, BYTES, MPI_BYTE, !rank, 3, WORLD, &requests[i]));
        OK(MPI_Irecv(rooms[i], BYTES, MPI_BYTE, !rank, 3, WORLD, &requests[COUNT + i]));
    }
    OK(MPI_Waitall(2 * COUNT, requests, MPI_STATUSES_IGNORE));
    for (int i = 0; i < COUNT; i++)
        CHECK(is_filled(rooms[i], BYTES, 2 * i + !rank));
    OK(MPI_Free_mem(memory[0]));
    free(memory[1]);
}

/* Twice over more registered blocks than a memlock limit of 64 MiB lets a daemon keep. */
static void swept(int rank)
{
    enum { BLOCKS = 10, BYTES = 72 << 10 };
    long *memory = pooled(BLOCKS * 4 * MIB);
    for (int i = 0; i < 2 * BLOCKS; i++)
        send_sealed(rank, memory + i % BLOCKS * (4 * MIB / 8), BYTES, i + 1);
    OK(MPI_Free_mem(memory));
}

static void cancelled(int rank)
{
    long *words = pooled(MIB);
    MPI_Request request;
    MPI_Status status;
    int is_cancelled;
    OK(MPI_Isend(words, MIB, MPI_BYTE, !rank, 4, WORLD, &request));
    OK(MPI_Cancel(&request));
    OK(MPI_Wait(&request, &status));
    OK(MPI_Test_cancelled(&status, &is_cancelled));
    CHECK(is_cancelled);
    OK(MPI_Free_mem(words));
}

static void reduced(int rank)
{
    long *ours = pooled(MIB), *sums = pooled(MIB);
    fill(ours, MIB, rank + 1);
    OK(MPI_Allreduce(ours, sums, MIB / 8, MPI_LONG, MPI_SUM, WORLD));
    for (long i = 0; i < MIB / 8; i++)
        CHECK(sums[i] == (3L << 32) + 2 * i);
    OK(MPI_Free_mem(ours));
    OK(MPI_Free_mem(sums));
}

int main(void)
{
    int rank = start(2);
    sealed(rank, 72 << 10, 0, 1);
    sealed(rank, MIB + 8, 3 + rank, 2);
    /* These span several registered blocks. The second has the first one's place, but new pages. */
    for (long seed = 3; seed <= 4; seed++)
        sealed(rank, 9 * MIB, 1000 * rank, seed);
    misfit(rank);
    many(rank);
    swept(rank);
    cancelled(rank);
    reduced(rank);
    sealed(rank, MIB, 0, 5);
    return finish(0);
}
