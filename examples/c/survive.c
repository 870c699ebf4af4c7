/* Adds up the numbers from 1 to a million, though a rank dies on the way.
 *
 *     mpicc survive.c -o survive
 *     mpiexec -n 4 --with-ft ulfm ./survive
 */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>

static int add_up(MPI_Comm comm, long long *total)
{
    int rank, size;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    long long share = 0;
    for (int number = 1 + rank; number <= 1000000; number += size)
        share += number;
    return MPI_Allreduce(&share, total, 1, MPI_LONG_LONG, MPI_SUM, comm);
}

int main(void)
{
    MPI_Init(NULL, NULL);
    MPI_Comm comm = MPI_COMM_WORLD;
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    int rank, size;
    MPI_Comm_rank(comm, &rank);
    if (rank == 1)
        raise(SIGKILL);

    long long total;
    for (;;) {
        /* A fault may fail some ranks and not others, so they agree on whether to try again. */
        int worked = add_up(comm, &total) == MPI_SUCCESS;
        if (MPIX_Comm_agree(comm, &worked) == MPI_SUCCESS && worked)
            break;
        MPI_Comm survivors;
        MPIX_Comm_shrink(comm, &survivors);
        if (comm != MPI_COMM_WORLD)
            MPI_Comm_free(&comm);
        comm = survivors;
    }

    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    if (rank == 0)
        printf("%d survivors make it %lld\n", size, total);
    return MPI_Finalize();
}
