/* ranks: 2
 * A revoke ends a send that fills the lane to a stopped rank, and the buffer is free at once. No receive ends well with
 * wrong data, none is written to after its end, and the lane goes on working. */
#include "lanes.h"
#include <sys/mman.h>

enum { LONG = 256 * MIB };

int main(void)
{
    MPI_Comm comm;
    MPI_Request request;
    int rank = start(2), pid = getpid(), flag;
    char *bytes = mmap(NULL, LONG, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    OK(MPI_Comm_dup(WORLD, &comm));
    open_lane(1 - rank);
    OK(MPI_Bcast(&pid, 1, MPI_INT, 1, WORLD));
    if (rank == 0) {
        bytes[HEAD] = 1;
        OK(MPI_Isend(bytes, LONG, MPI_BYTE, 1, 0, comm, &request));
        /* The receiver stops itself once it has answered. */
        await_stop(pid);
        for (int i = 0; i < 1000; i++)
            OK(MPI_Request_get_status(request, &flag, IGNORE));
        OK(MPIX_Comm_revoke(comm));
        int class = class_of(MPI_Wait(&request, IGNORE));
        CHECK(class == (flag ? MPI_SUCCESS : MPIX_ERR_REVOKED));
        CHECK(munmap(bytes, LONG) == 0 && kill(pid, SIGCONT) == 0);
    } else {
        OK(MPI_Irecv(bytes, LONG, MPI_BYTE, 0, 0, comm, &request));
        while (!((volatile char *)bytes)[HEAD])
            OK(MPI_Request_get_status(request, &flag, IGNORE));
        raise(SIGSTOP);
        int class = class_of(MPI_Wait(&request, IGNORE));
        CHECK(class == MPIX_ERR_REVOKED || class == MPI_SUCCESS);
        CHECK(munmap(bytes, LONG) == 0);
    }
    static char data[MIB], room[MIB];
    OK(MPI_Sendrecv(filled(data, MIB, rank), MIB, MPI_BYTE, 1 - rank, 0, room, MIB, MPI_BYTE, 1 - rank, 0, WORLD, IGNORE));
    CHECK(holds(room, MIB, 1 - rank) && lanes() == 1);
    return finish(0);
}
