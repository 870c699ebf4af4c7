/* ranks: 2
 * An object can't be used before its request is completed, and the request can't be cancelled or freed.
 * A free's request waits for pending operations and for the other member, unless there is a revoke. */
#include "check.h"

static int is_done(MPI_Request *request)
{
    int done;
    OK(MPI_Test(request, &done, MPI_STATUS_IGNORE));
    return done;
}

int main(void)
{
    MPI_Comm world = MPI_COMM_WORLD, comm;
    MPI_Win win;
    MPI_Request req[2], receive;
    int rank = start(2), value = 0;
    long *base;

    OK(MPIX_Comm_isplit(world, 0, 0, &comm, &req[0]));
    OK(MPIX_Win_iallocate(8, 8, MPI_INFO_NULL, world, &base, &win, &req[1]));
    CHECK_CLASS(MPI_Barrier(comm), MPI_ERR_COMM);
    CHECK_CLASS(MPI_Win_fence(0, win), MPI_ERR_WIN);
    for (int i = 0; i < 2; i++) {
        CHECK_CLASS(MPI_Cancel(&req[i]), MPI_ERR_REQUEST);
        CHECK_CLASS(MPI_Request_free(&req[i]), MPI_ERR_REQUEST);
    }
    OK(MPI_Waitall(2, req, MPI_STATUSES_IGNORE));

    if (rank == 0) {
        OK(MPI_Irecv(&value, 1, MPI_INT, 1, 0, comm, &receive));
        OK(MPIX_Comm_ifree(&comm, &req[0]));
        CHECK(comm == MPI_COMM_NULL && !is_done(&req[0]));
        OK(MPI_Barrier(world));
        OK(MPI_Wait(&receive, MPI_STATUS_IGNORE));
        CHECK(value == 7 && !is_done(&req[0]));
        OK(MPI_Barrier(world));
        OK(MPI_Wait(&req[0], MPI_STATUS_IGNORE));
    } else {
        OK(MPI_Barrier(world));
        OK(MPI_Send(&(int){7}, 1, MPI_INT, 0, 0, comm));
        OK(MPI_Barrier(world));
        OK(MPI_Comm_free(&comm));
    }

    /* Rank 1 frees these only after rank 0's requests have ended. */
    OK(MPI_Comm_dup(world, &comm));
    if (rank == 0) {
        OK(MPIX_Comm_ifree(&comm, &req[0]));
        OK(MPIX_Win_ifree(&win, &req[1]));
        CHECK(!is_done(&req[0]) && !is_done(&req[1]));
    }
    OK(MPI_Barrier(world));
    if (rank == 0) {
        OK(MPI_Waitall(2, req, MPI_STATUSES_IGNORE));
    } else {
        OK(MPIX_Comm_revoke(comm));
        OK(MPIX_Win_revoke(win));
    }
    OK(MPI_Barrier(world));
    if (rank == 1) {
        OK(MPI_Comm_disconnect(&comm));
        OK(MPI_Win_free(&win));
    }
    return finish(0);
}
