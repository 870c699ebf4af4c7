/* ranks: 5  flags: --with-ft ulfm
 * Collectives that are under way when a member dies end in every survivor with no revoke. Those that
 * need the dead rank's data fail; the others may have finished. */
#include "collective.h"

enum { SIZE = 5, VICTIM = 2, LONG = 60000, KINDS = 7, FAILING = 4 };

static int data[SIZE * LONG], rooms[2 * KINDS][SIZE * LONG];

int main(void)
{
    MPI_Comm comm;
    MPI_Request requests[2 * KINDS];
    int rank = start(SIZE);
    OK(MPI_Comm_dup(MPI_COMM_WORLD, &comm));
    for (int i = 0; rank != VICTIM && i < 2 * KINDS; i += KINDS) {
        int count = i == 0 ? 1 : LONG;
        MPI_Request *request = requests + i;
        OK(MPI_Iallreduce(data, rooms[i], SIZE * count, MPI_INT, MPI_SUM, comm, request++));
        OK(MPI_Iallgather(data, count, MPI_INT, rooms[i + 1], count, MPI_INT, comm, request++));
        OK(MPI_Ialltoall(data, count, MPI_INT, rooms[i + 2], count, MPI_INT, comm, request++));
        OK(MPI_Ireduce_scatter_block(data, rooms[i + 3], count, MPI_INT, MPI_SUM, comm, request++));
        OK(MPI_Ibcast(rooms[i + 4], SIZE * count, MPI_INT, 0, comm, request++));
        OK(MPI_Ireduce(data, rooms[i + 5], count, MPI_INT, MPI_SUM, 4, comm, request++));
        OK(MPI_Iscan(data, rooms[i + 6], count, MPI_INT, MPI_SUM, comm, request++));
    }
    kill_rank(MPI_COMM_WORLD, VICTIM);
    for (int i = 0; i < 2 * KINDS; i++) {
        int class = class_of(MPI_Wait(&requests[i], MPI_STATUS_IGNORE));
        CHECK(class == MPIX_ERR_PROC_FAILED || (class == MPI_SUCCESS && i % KINDS >= FAILING));
    }
    return finish(1 << VICTIM);
}
