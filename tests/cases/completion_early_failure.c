/* ranks: 3  flags: --with-ft ulfm
 * MPI_Waitall does not wait for the rest once a request has failed, whether that failed as it started
 * or, like an agreement, shows it only when it is completed. */
#include "check.h"

static void expect_first_to_fail(MPI_Request req[2], int class)
{
    MPI_Status st[2];
    CHECK_CLASS(MPI_Waitall(2, req, st), MPI_ERR_IN_STATUS);
    CHECK_CLASS(st[0].MPI_ERROR, class);
    CHECK_CLASS(st[1].MPI_ERROR, MPI_ERR_PENDING);
    CHECK(req[0] == MPI_REQUEST_NULL && req[1] != MPI_REQUEST_NULL);
}

int main(void)
{
    MPI_Comm revoked;
    MPI_Request req[2];
    int rank = start(3), flag = 3;
    OK(MPI_Irecv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_SELF, &req[1]));
    OK(MPI_Comm_dup(MPI_COMM_SELF, &revoked));
    OK(MPIX_Comm_revoke(revoked));
    OK(MPI_Irecv(NULL, 0, MPI_INT, 0, 0, revoked, &req[0]));
    expect_first_to_fail(req, MPIX_ERR_REVOKED);

    kill_rank(MPI_COMM_WORLD, 2);
    flag &= ~(1 << rank) | 2;
    OK(MPIX_Comm_iagree(MPI_COMM_WORLD, &flag, &req[0]));
    expect_first_to_fail(req, MPIX_ERR_PROC_FAILED);
    CHECK(flag == 2);
    OK(MPI_Send(NULL, 0, MPI_INT, 0, 0, MPI_COMM_SELF));
    OK(MPI_Wait(&req[1], MPI_STATUS_IGNORE));
    return finish(1u << 2);
}
