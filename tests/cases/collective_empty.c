/* ranks: 4
 * Some ranks leave out a collective that moves nothing, as `if (count > 0)` around a call does. Later ones still match. */
#include "check.h"

int main(void)
{
    int rank = start(4), in[4], out[4], zeros[4] = {0};
    MPI_Comm comms[2] = {MPI_COMM_WORLD};
    OK(MPI_Comm_split(MPI_COMM_WORLD, rank / 2, 0, &comms[1]));
    for (int turn = 0; turn < 4; turn++) {
        MPI_Comm comm = comms[turn / 2];
        MPI_Request request;
        if (rank % 2 == turn % 2) {
            OK(MPI_Bcast(in, 0, MPI_INT, 0, comm));
            OK(MPI_Reduce(in, out, 0, MPI_INT, MPI_SUM, 0, comm));
            OK(MPI_Allreduce(in, out, 0, MPI_INT, MPI_SUM, comm));
            OK(MPI_Reduce_scatter_block(in, out, 0, MPI_INT, MPI_SUM, comm));
            OK(MPI_Scan(in, out, 0, MPI_INT, MPI_SUM, comm));
            OK(MPI_Exscan(in, out, 0, MPI_INT, MPI_SUM, comm));
            OK(MPI_Gather(in, 0, MPI_INT, out, 0, MPI_INT, 0, comm));
            OK(MPI_Scatter(in, 0, MPI_INT, out, 0, MPI_INT, 0, comm));
            OK(MPI_Allgather(in, 0, MPI_INT, out, 0, MPI_INT, comm));
            OK(MPI_Allgatherv(in, 0, MPI_INT, out, zeros, zeros, MPI_INT, comm));
            OK(MPI_Alltoall(in, 0, MPI_INT, out, 0, MPI_INT, comm));
            OK(MPI_Ibcast(in, 0, MPI_INT, 1, comm, &request));
            OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
        }
        in[0] = rank_in(comm) == 0 ? turn : -1;
        OK(MPI_Bcast(in, 1, MPI_INT, 0, comm));
        CHECK(in[0] == turn && sum_over(comm, 1) == size_of(comm));
    }
    return finish(0);
}
