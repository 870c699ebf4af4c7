/* ranks: 4  flags: --with-ft ulfm
 * Ranks 1 and 3 die while they wait for an exclusive lock. The others get it in either mode. */
#include "windows.h"
#include <sys/time.h>

int main(void)
{
    int rank = start(4);
    MPI_Comm living;
    OK(MPI_Comm_split(MPI_COMM_WORLD, rank % 2, 0, &living));
    struct window w = open_window(ALLOCATED, sizeof(int), MPI_COMM_WORLD);
    if (rank == 0)
        OK(MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w.win));
    /* A send from each survivor shows that it is past all that a death would disturb. */
    for (int other = 1 - rank % 2; other < 4; other += 2)
        OK(rank % 2 ? MPI_Recv(NULL, 0, MPI_INT, other, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
                    : MPI_Send(NULL, 0, MPI_INT, other, 1, MPI_COMM_WORLD));
    if (rank % 2) {
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 100000}, NULL);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w.win);
        pause();
    }
    for (int dead = 1; dead < 4; dead += 2)
        CHECK_CLASS(MPI_Recv(NULL, 0, MPI_INT, dead, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE), MPIX_ERR_PROC_FAILED);
    OK(MPI_Barrier(living));
    if (rank == 0)
        OK(MPI_Win_unlock(0, w.win));
    for (int one = 1, mode = 0; mode < 2; mode++) {
        OK(MPI_Win_lock(mode ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, 0, 0, w.win));
        OK(MPI_Accumulate(&one, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, w.win));
        OK(MPI_Win_unlock(0, w.win));
    }
    OK(MPI_Barrier(living));
    CHECK(rank != 0 || *(int *)w.base == 4);
    close_window(&w);
    return finish(1 << 1 | 1 << 3);
}
