/* ranks: 2
 * A destructor ends although the object has a freed send in flight, an inactive persistent request, or
 * an exposure epoch that a revoke has cut short. */
#include "check.h"

enum { BIG = 1 << 20 };
static char big[BIG];

int main(void)
{
    MPI_Comm comm;
    MPI_Request idle, send;
    MPI_Group all;
    MPI_Win win;
    int rank = start(2);
    OK(MPI_Comm_dup(MPI_COMM_WORLD, &comm));
    OK(MPI_Recv_init(NULL, 0, MPI_INT, 1 - rank, 1, comm, &idle));
    if (rank == 0) {
        OK(MPI_Send_init(big, BIG, MPI_CHAR, 1, 0, comm, &send));
        OK(MPI_Start(&send));
        OK(MPI_Request_free(&send));
    } else {
        OK(MPI_Recv(big, BIG, MPI_CHAR, 0, 0, comm, MPI_STATUS_IGNORE));
    }
    OK(MPI_Comm_disconnect(&comm));
    CHECK_CLASS(MPI_Start(&idle), MPI_ERR_COMM);
    OK(MPI_Request_free(&idle));

    OK(MPI_Comm_group(MPI_COMM_WORLD, &all));
    OK(MPI_Win_create(big, BIG, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win));
    OK(MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN));
    OK(MPI_Win_post(all, 0, win));
    OK(MPI_Barrier(MPI_COMM_WORLD));
    OK(MPIX_Win_revoke(win));
    CHECK_CLASS(MPI_Win_start(all, 0, win), MPIX_ERR_REVOKED);
    OK(MPI_Win_free(&win));
    return finish(0);
}
