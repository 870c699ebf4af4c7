/* ranks: 4  flags: --with-ft ulfm
 * Rank 3 dies holding shared locks. They are dropped, the survivors go on accessing each other, all
 * that needs the dead rank fails, and the windows are freed without waiting. */
#include "windows.h"

int main(void)
{
    struct window w[KINDS];
    int rank = start(4), count;
    long one = 1, seen;
    for (enum kind kind = 0; kind < KINDS; kind++) {
        w[kind] = open_window(kind, sizeof one, MPI_COMM_WORLD);
        if (rank == 3) {
            OK(MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w[kind].win));
            OK(MPI_Win_flush(0, w[kind].win));
        }
    }
    MPI_Comm living;
    OK(MPI_Comm_split(MPI_COMM_WORLD, rank / 3, 0, &living));
    kill_rank(MPI_COMM_WORLD, 3);
    CHECK_CLASS(MPI_Recv(NULL, 0, MPI_INT, 3, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE), MPIX_ERR_PROC_FAILED);

    for (enum kind kind = 0; kind < KINDS; kind++) {
        MPI_Win win = w[kind].win;
        MPI_Group failed;
        OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win));
        OK(MPI_Fetch_and_op(&one, &seen, MPI_LONG, 0, w[kind].start[0], MPI_SUM, win));
        OK(MPI_Win_unlock(0, win));
        CHECK(sum_over(living, seen) == 0 + 1 + 2);

        CHECK_CLASS(MPI_Win_lock(MPI_LOCK_SHARED, 3, 0, win), MPIX_ERR_PROC_FAILED);
        OK(MPI_Win_lock_all(0, win));
        CHECK_CLASS(MPI_Put(&one, 1, MPI_LONG, 3, w[kind].start[3], 1, MPI_LONG, win), MPIX_ERR_PROC_FAILED);
        OK(MPI_Win_unlock_all(win));
        CHECK_CLASS(MPI_Win_fence(0, win), MPIX_ERR_PROC_FAILED);
        OK(MPIX_Win_get_failed(win, &failed));
        OK(MPI_Group_size(failed, &count));
        CHECK(count == 1);
    }
    /* In turn, so a free that waited for the others would never end. */
    for (int turn = 0; turn < 3; turn++) {
        OK(MPI_Barrier(living));
        for (enum kind kind = 0; kind < KINDS && turn == rank; kind++)
            close_window(&w[kind]);
    }
    return finish(1u << 3);
}
