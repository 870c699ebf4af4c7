/* ranks: 2  flags: --with-ft ulfm
 * A rank that dies with unread data on its lane takes no node with it, and what it had sent comes. */
#include "lanes.h"

int main(void)
{
    static char bytes[HEAD];
    int rank = start(2), pid = getpid();
    open_lane(1 - rank);
    OK(MPI_Bcast(&pid, 1, MPI_INT, 1, WORLD));
    if (rank == 1) {
        OK(MPI_Send(filled(bytes, 20 * KIB, 1), 20 * KIB, MPI_BYTE, 0, 0, WORLD));
        for (int i = 0; i < 4; i++)
            OK(MPI_Send(NULL, 0, MPI_BYTE, 0, 2, WORLD));
        raise(SIGSTOP);
    }
    await_stop(pid);
    for (int i = 0; i < 4; i++)
        OK(MPI_Recv(NULL, 0, MPI_BYTE, 1, 2, WORLD, IGNORE));
    OK(MPI_Send(bytes, KIB, MPI_BYTE, 1, 0, WORLD));
    CHECK(kill(pid, SIGKILL) == 0);
    CHECK_CLASS(MPI_Recv(NULL, 0, MPI_BYTE, 1, 1, WORLD, IGNORE), MPIX_ERR_PROC_FAILED);
    OK(MPI_Recv(bytes, HEAD, MPI_BYTE, 1, 0, WORLD, IGNORE));
    CHECK(holds(bytes, 20 * KIB, 1) && lanes() == 0);
    return finish(1 << 1);
}
