/* ranks: 2
 * Rank 0 polls its window, slowly, for a flag that rank 1 sets after 100 MB of small messages. No call of
 * rank 0 ever waits, and still it takes them in. */
#include "check.h"

int main(void)
{
    enum { MESSAGES = 12500 };
    static char data[8000];
    int rank = start(2), flag = 0, one = 1, *base;
    MPI_Win win;
    OK(MPI_Win_allocate(sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win));
    OK(MPI_Win_lock_all(0, win));
    for (int i = 0; rank == 1 && i < MESSAGES; i++)
        OK(MPI_Send(data, sizeof data, MPI_CHAR, 0, 0, MPI_COMM_WORLD));
    if (rank == 1)
        OK(MPI_Accumulate(&one, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_REPLACE, win));
    while (rank == 0 && !flag) {
        nap_ms(10);
        OK(MPI_Fetch_and_op(NULL, &flag, MPI_INT, 0, 0, MPI_NO_OP, win));
        OK(MPI_Win_flush(0, win));
    }
    OK(MPI_Win_unlock_all(win));
    for (int i = 0; rank == 0 && i < MESSAGES; i++)
        OK(MPI_Recv(data, sizeof data, MPI_CHAR, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
    OK(MPI_Win_free(&win));
    return finish(0);
}
