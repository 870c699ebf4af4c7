/* ranks: 9
 * Counts that differ between ranks leave no one waiting: a gather whose root has more room than
 * the others send, and an allreduce of an odd number of ranks in which one is short. */
#include "check.h"

int main(void)
{
    static int blocks[9][512];
    int rank = start(9), data[2] = {1, 1}, sums[2];
    MPI_Comm three;

    OK(MPI_Gather(&rank, 1, MPI_INT, blocks, 512, MPI_INT, 0, MPI_COMM_WORLD));
    for (int r = 0; rank == 0 && r < 9; r++)
        CHECK(blocks[r][0] == r);

    /* A persistent allreduce always goes by messages. */
    MPI_Request request;
    OK(MPI_Comm_split(MPI_COMM_WORLD, rank % 3, rank, &three));
    OK(MPI_Allreduce_init(data, sums, rank < 3 ? 1 : 2, MPI_INT, MPI_SUM, three, MPI_INFO_NULL, &request));
    OK(MPI_Start(&request));
    int class = class_of(MPI_Wait(&request, MPI_STATUS_IGNORE));
    CHECK(class == MPI_ERR_TRUNCATE || (rank >= 3 && class == MPI_SUCCESS));
    OK(MPI_Request_free(&request));
    OK(MPI_Comm_free(&three));
    return finish(0);
}
