/* ranks: 6
 * MPI_Win_lock_all does not deadlock with a writer that locks ranks in order, and then holds every rank. An access
 * under another rank's lock is complete at the unlock. */
#include "windows.h"

enum { RANKS = 6, READER = 0, WRITER = 1 };

static void read_beside_writer(int rank, int first, int second)
{
    struct window w = open_window(ALLOCATED, sizeof(int), MPI_COMM_WORLD);
    int values[2] = {1, 1};
    if (rank == WRITER)
        OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, first, 0, w.win));
    OK(MPI_Barrier(MPI_COMM_WORLD));
    if (rank == WRITER) {
        nap_ms(10);
        OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, second, 0, w.win));
        OK(MPI_Put(&values[0], 1, MPI_INT, first, 0, 1, MPI_INT, w.win));
        OK(MPI_Put(&values[1], 1, MPI_INT, second, 0, 1, MPI_INT, w.win));
        OK(MPI_Win_unlock(first, w.win));
        OK(MPI_Win_unlock(second, w.win));
    } else if (rank == READER) {
        OK(MPI_Win_lock_all(0, w.win));
    }
    OK(MPI_Barrier(MPI_COMM_WORLD));
    if (rank == WRITER) {
        values[1] = 2;
        OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, second, 0, w.win));
        OK(MPI_Put(&values[1], 1, MPI_INT, second, 0, 1, MPI_INT, w.win));
        OK(MPI_Win_unlock(second, w.win));
    } else if (rank == READER) {
        nap_ms(10);
        values[0] = values[1] = 0;
        OK(MPI_Get(&values[0], 1, MPI_INT, first, 0, 1, MPI_INT, w.win));
        OK(MPI_Get(&values[1], 1, MPI_INT, second, 0, 1, MPI_INT, w.win));
        OK(MPI_Win_unlock_all(w.win));
        CHECK(values[0] == 1 && values[1] == 1);
    }
    close_window(&w);
}

static void access_under_another_lock(int rank, enum kind kind)
{
    struct window w = open_window(kind, 2 * sizeof(int), MPI_COMM_WORLD);
    int *own = w.base, peer = (rank + RANKS / 2 + 1) % RANKS, got = -1;
    own[0] = rank;
    OK(MPI_Barrier(MPI_COMM_WORLD));
    OK(MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, w.win));
    OK(MPI_Get(&got, 1, MPI_INT, peer, w.start[peer], 1, MPI_INT, w.win));
    OK(MPI_Put(&peer, 1, MPI_INT, peer, w.start[peer] + sizeof(int), 1, MPI_INT, w.win));
    OK(MPI_Win_unlock(rank, w.win));
    CHECK(got == peer);
    CHECK_CLASS(MPI_Put(&peer, 1, MPI_INT, peer, w.start[peer], 1, MPI_INT, w.win), MPI_ERR_RMA_SYNC);
    OK(MPI_Barrier(MPI_COMM_WORLD));
    CHECK(own[1] == rank);
    close_window(&w);
}

int main(void)
{
    int rank = start(RANKS);
    for (int first = 1; first < RANKS; first++)
        for (int second = first + 1; second < RANKS; second++)
            read_beside_writer(rank, first, second);
    for (enum kind kind = 0; kind < KINDS; kind++)
        access_under_another_lock(rank, kind);
    return finish(0);
}
