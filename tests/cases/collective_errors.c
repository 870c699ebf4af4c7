/* ranks: 3
 * A wrong argument to a collective gives its error class, and the communicator goes on working. */
#include "collective.h"

int main(void)
{
    MPI_Comm world = MPI_COMM_WORLD, side, inter;
    MPI_Datatype uncommitted;
    int rank = start(3), in[6] = {0}, out[6], ones[] = {1, 1, 1}, starts[] = {0, 1, 2}, negative[] = {1, -1, 1};
    OK(MPI_Type_contiguous(2, MPI_INT, &uncommitted));

    const int roots[] = {3, -1, MPI_ROOT, MPI_PROC_NULL};
    for (int i = 0; i < LENGTH(roots); i++) {
        CHECK_CLASS(MPI_Bcast(in, 1, MPI_INT, roots[i], world), MPI_ERR_ROOT);
        CHECK_CLASS(MPI_Gather(in, 1, MPI_INT, out, 1, MPI_INT, roots[i], world), MPI_ERR_ROOT);
        CHECK_CLASS(MPI_Scatterv(in, ones, starts, MPI_INT, out, 1, MPI_INT, roots[i], world), MPI_ERR_ROOT);
        CHECK_CLASS(MPI_Reduce(in, out, 1, MPI_INT, MPI_SUM, roots[i], world), MPI_ERR_ROOT);
    }

    CHECK_CLASS(MPI_Bcast(in, -1, MPI_INT, 0, world), MPI_ERR_COUNT);
    CHECK_CLASS(MPI_Alltoall(in, 1, MPI_INT, out, -1, MPI_INT, world), MPI_ERR_COUNT);
    CHECK_CLASS(MPI_Allgatherv(in, 1, MPI_INT, out, negative, starts, MPI_INT, world), MPI_ERR_COUNT);
    CHECK_CLASS(MPI_Reduce_scatter(in, out, negative, MPI_INT, MPI_SUM, world), MPI_ERR_COUNT);
    CHECK_CLASS(MPI_Allgather_c(in, 1, MPI_INT, out, (MPI_Count)3 << 61, MPI_INT, world), MPI_ERR_COUNT);
    CHECK_CLASS(MPI_Reduce_scatter_block_c(in, out, (MPI_Count)3 << 61, MPI_INT, MPI_SUM, world), MPI_ERR_COUNT);
    CHECK_CLASS(MPI_Alltoallv(in, NULL, starts, MPI_INT, out, ones, starts, MPI_INT, world), MPI_ERR_ARG);

    CHECK_CLASS(MPI_Bcast(in, 1, MPI_DATATYPE_NULL, 0, world), MPI_ERR_TYPE);
    CHECK_CLASS(MPI_Allgather(in, 1, uncommitted, out, 2, MPI_INT, world), MPI_ERR_TYPE);
    CHECK_CLASS(MPI_Allreduce(in, out, 1, MPI_INT, MPI_OP_NULL, world), MPI_ERR_OP);
    CHECK_CLASS(MPI_Scan(in, out, 1, MPI_FLOAT, MPI_BAND, world), MPI_ERR_OP);
    CHECK_CLASS(MPI_Reduce(in, out, 1, MPI_INT, MPI_REPLACE, 0, world), MPI_ERR_OP);

    CHECK_CLASS(MPI_Bcast(NULL, 1, MPI_INT, 0, world), MPI_ERR_BUFFER);
    CHECK_CLASS(MPI_Allreduce(in, MPI_IN_PLACE, 1, MPI_INT, MPI_SUM, world), MPI_ERR_BUFFER);
    CHECK_CLASS(MPI_Allgatherv(in, 1, MPI_INT, MPI_IN_PLACE, ones, starts, MPI_INT, world), MPI_ERR_BUFFER);
    CHECK_CLASS(MPI_Reduce(MPI_IN_PLACE, out, 1, MPI_INT, MPI_SUM, (rank + 1) % 3, world), MPI_ERR_BUFFER);
    CHECK_CLASS(MPI_Neighbor_alltoall(in, 1, MPI_INT, out, 1, MPI_INT, world), MPI_ERR_TOPOLOGY);
    CHECK_CLASS(MPI_Barrier(MPI_COMM_NULL), MPI_ERR_COMM);

    /* Only the rank whose buffer is too short fails. */
    CHECK_CLASS(MPI_Bcast(in, rank == 1 ? 1 : 2, MPI_INT, 0, world), rank == 1 ? MPI_ERR_TRUNCATE : MPI_SUCCESS);
    CHECK_CLASS(MPI_Gather(in, rank == 1 ? 2 : 1, MPI_INT, out, 1, MPI_INT, 0, world),
                rank == 0 ? MPI_ERR_TRUNCATE : MPI_SUCCESS);

    OK(MPI_Comm_split(world, rank == 0, rank, &side));
    OK(MPI_Intercomm_create(side, 0, world, rank == 0, 0, &inter));
    CHECK_CLASS(MPI_Scan(in, out, 1, MPI_INT, MPI_SUM, inter), MPI_ERR_COMM);
    CHECK_CLASS(MPI_Allreduce(MPI_IN_PLACE, out, 1, MPI_INT, MPI_SUM, inter), MPI_ERR_BUFFER);
    CHECK_CLASS(MPI_Bcast(in, 1, MPI_INT, 2, inter), MPI_ERR_ROOT);
    CHECK(sum_over(inter, 1) == (rank == 0 ? 2 : 1));
    CHECK(sum_over(world, 1) == 3);
    return finish(0);
}
