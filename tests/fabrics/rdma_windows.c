/* ranks: 2  flags: --direct off
 * A large put or get between pooled memory is touched by no rank, in each kind of epoch. */
#include "rdma.h"

enum { BYTES = 5 * MIB, SKEW = 24 };

static void put_and_get(MPI_Win win, int target, long seed, int is_fenced)
{
    long *ours = pooled(BYTES);
    for (int is_get = 0; is_get <= 1; is_get++) {
        fill(ours, BYTES, is_get ? 0 : seed);
        seal(ours, BYTES, 1);
        OK(is_fenced ? MPI_Win_fence(0, win) : MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, win));
        if (is_get)
            OK(MPI_Get(ours, BYTES, MPI_BYTE, target, SKEW, BYTES / 8, MPI_LONG, win));
        else
            OK(MPI_Put(ours, BYTES / 8, MPI_LONG, target, SKEW, BYTES, MPI_BYTE, win));
        OK(is_fenced ? MPI_Win_fence(MPI_MODE_NOSUCCEED, win) : MPI_Win_unlock(target, win));
        seal(ours, BYTES, 0);
    }
    CHECK(is_filled(ours, BYTES, seed));
    OK(MPI_Free_mem(ours));
}

int main(void)
{
    int rank = start(2);
    /* Each window may have the place of the last, but new pages. */
    for (int round = 0; round < 3; round++) {
        MPI_Win win;
        long *base, size = BYTES + 2 * SKEW;
        if (round < 2)
            OK(MPI_Win_allocate(size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win));
        else
            OK(MPI_Win_create(base = pooled(size + 8) + 1, size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win));
        long *inside = base + SKEW / 8;
        inside[-1] = inside[BYTES / 8] = -1;
        OK(MPI_Barrier(MPI_COMM_WORLD));
        put_and_get(win, !rank, 2 * round + rank + 1, round == 1);
        OK(MPI_Barrier(MPI_COMM_WORLD));
        CHECK(is_filled(inside, BYTES, 2 * round + !rank + 1) && inside[-1] == -1 && inside[BYTES / 8] == -1);
        OK(MPI_Win_free(&win));
    }
    return finish(0);
}
