/* The last of three ranks signals its daemon while large messages are on their way to and from it. The
 * other two get their buffers back, shrink, and go on. */
#include "rdma.h"

enum { BYTES = 2 * MIB };

static int swap(MPI_Comm comm, long *data, long *room, int signal)
{
    int rank = rank_in(comm), size = size_of(comm), from = (rank + size - 1) % size;
    MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    fill(data, BYTES, rank + 1);
    fill(room, BYTES, 0);
    int failed = MPI_Irecv(room, BYTES, MPI_BYTE, from, 0, comm, &requests[0]) != MPI_SUCCESS;
    failed |= MPI_Isend(data, BYTES, MPI_BYTE, (rank + 1) % size, 0, comm, &requests[1]) != MPI_SUCCESS;
    if (signal) {
        while (*(volatile long *)room == 0)
            nap_ms(0);
        kill(getppid(), signal);
        for (;;)
            pause();
    }
    for (int i = 0; i < 2; i++)
        if (MPI_Wait(&requests[i], MPI_STATUS_IGNORE) != MPI_SUCCESS || failed) {
            OK(MPIX_Comm_revoke(comm));
            failed = 1;
        }
    CHECK(failed || is_filled(room, BYTES, from + 1));
    return failed;
}

static int lose_a_node(int signal)
{
    MPI_Comm comm, survivors;
    int rank = start(3);
    long *data = pooled(BYTES), *room = pooled(BYTES);
    OK(MPI_Comm_dup(MPI_COMM_WORLD, &comm));
    for (int round = 0; !swap(comm, data, room, rank == 2 && round == 2 ? signal : 0); round++) {
    }
    OK(MPIX_Comm_shrink(comm, &survivors));
    CHECK(size_of(survivors) == 2 && !swap(survivors, data, room, 0));
    return finish(1u << 2);
}
