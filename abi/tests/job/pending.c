/* The handle of a nonblocking constructor can be copied and given a handler at once, and no more. */
#include "../check.h"

int main(void)
{
    MPI_Comm comm, copy;
    MPI_Errhandler handler;
    MPI_Request request;
    MPI_Aint *size;
    MPI_Win win;
    int rank, value, flag, *base = NULL, *found;
    OK(MPI_Init(NULL, NULL));
    OK(MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN));
    OK(MPI_Comm_rank(MPI_COMM_WORLD, &rank));

    OK(MPIX_Comm_isplit(MPI_COMM_WORLD, rank == 0 ? 0 : MPI_UNDEFINED, 0, &comm, &request));
    copy = comm;
    OK(MPI_Comm_set_errhandler(copy, MPI_ERRORS_RETURN));
    FAILS(MPI_Comm_size(copy, &value), MPI_ERR_COMM);
    FAILS(MPI_Comm_free(&copy), MPI_ERR_COMM);
    FAILS(MPI_Request_free(&request), MPI_ERR_REQUEST);
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    if (rank == 0) {
        OK(MPI_Comm_get_errhandler(copy, &handler));
        CHECK(comm == copy && handler == MPI_ERRORS_RETURN);
    } else {
        CHECK(comm == MPI_COMM_NULL);
        FAILS(MPI_Comm_set_errhandler(copy, MPI_ERRORS_RETURN), MPI_ERR_COMM);
    }

    OK(MPIX_Win_iallocate(24, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win, &request));
    OK(MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN));
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    OK(MPI_Win_get_errhandler(win, &handler));
    OK(MPI_Win_get_attr(win, MPI_WIN_BASE, &found, &flag));
    CHECK(handler == MPI_ERRORS_RETURN && flag && base && found == base);
    OK(MPI_Win_get_attr(win, MPI_WIN_SIZE, &size, &flag));
    OK(MPI_Win_get_attr(win, MPI_WIN_DISP_UNIT, &found, &flag));
    CHECK(*size == 24 && *found == 8);
    OK(MPIX_Win_ifree(&win, &request));
    CHECK(win == MPI_WIN_NULL);
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    OK(MPI_Finalize());
}
