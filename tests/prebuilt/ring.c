/* Uses a little of each kind of object on 3 ranks, and checks that the library is Outrigger's. */
#include <assert.h>
#include <mpi.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv)
{
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int rank, size, count, in[2], sum, *cell;
    MPI_Comm comm;
    MPI_Datatype spaced;
    MPI_Request request;
    MPI_Status status;
    MPI_Win win;

    MPI_Init(&argc, &argv);
    MPI_Get_library_version(version, &count);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    assert(size == 3 && strstr(version, "Outrigger") == version);

    int next = (rank + 1) % size, last = (rank + size - 1) % size, out[] = {rank, -1, 10 * rank};
    MPI_Type_vector(2, 1, 2, MPI_INT, &spaced);
    MPI_Type_commit(&spaced);
    MPI_Irecv(in, 2, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &request);
    MPI_Send(out, 1, spaced, next, 7, comm);
    MPI_Wait(&request, &status);
    MPI_Get_count(&status, MPI_INT, &count);
    assert(status.MPI_SOURCE == last && status.MPI_TAG == 7 && count == 2 && in[0] == last && in[1] == 10 * last);

    sum = rank;
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, comm);
    MPI_Win_allocate(sizeof(int), 1, MPI_INFO_NULL, comm, &cell, &win);
    MPI_Win_fence(0, win);
    MPI_Put(&rank, 1, MPI_INT, next, 0, 1, MPI_INT, win);
    MPI_Win_fence(0, win);
    assert(sum == 3 && *cell == last);

    MPI_Win_free(&win);
    MPI_Type_free(&spaced);
    MPI_Comm_free(&comm);
    MPI_Finalize();
    if (rank == 0)
        puts("passed");
}
