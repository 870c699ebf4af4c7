/* Rank 1 harms its lane to rank 2. One of their nodes then dies, and no rank waits for ever. */
#include "lanes.h"

static int break_a_lane(void (*harm)(int))
{
    MPI_Comm comm, survivors;
    int rank = start(3), word = 0;
    OK(MPI_Comm_dup(WORLD, &comm));
    if (rank > 0)
        open_lane(3 - rank);
    for (int file = 3; rank == 1 && file < MOST_FILES; file++)
        if (is_a_lane(file))
            harm(file);
    if (rank > 0) {
        CHECK_CLASS(MPI_Recv(&word, 1, MPI_INT, 3 - rank, 0, comm, IGNORE), MPIX_ERR_PROC_FAILED);
        OK(MPI_Send(&rank, 1, MPI_INT, 0, 0, comm));
        word = rank;
    }
    while (!word)
        for (int other = 1; other < 3; other++) {
            int has_come = 0;
            if (MPI_Iprobe(other, 0, comm, &has_come, IGNORE) == MPI_SUCCESS && has_come)
                OK(MPI_Recv(&word, 1, MPI_INT, other, 0, comm, IGNORE));
        }
    OK(MPIX_Comm_shrink(comm, &survivors));
    CHECK(size_of(survivors) == 2);
    return finish(1u << (3 - word));
}
