/* ranks: 3  flags: --with-ft ulfm
 * Constructors that wait for rank 2 end with a null handle and the right error, through the parent's
 * handler: first when it revokes the parent, then when it dies. Shrink and agree end well. */
#include "check.h"

enum { N = 4 };
static int calls;

static void count_call(MPI_Comm *comm, int *code, ...) { (void)comm, (void)code, calls++; }

static void start_all(MPI_Comm parent, MPI_Comm made[2], MPI_Win win[2], MPI_Request req[N])
{
    static long cell, *base;
    OK(MPIX_Comm_isplit(parent, 0, 0, &made[0], &req[0]));
    OK(MPIX_Dist_graph_icreate(parent, 0, NULL, NULL, NULL, MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &made[1], &req[1]));
    OK(MPIX_Win_iallocate(8, 8, MPI_INFO_NULL, parent, &base, &win[0], &req[2]));
    OK(MPIX_Win_icreate(&cell, 8, 8, MPI_INFO_NULL, parent, &win[1], &req[3]));
}

int main(void)
{
    MPI_Comm parent[2], made[2], shrunk;
    MPI_Win win[2];
    MPI_Request req[N], recovery[2];
    MPI_Errhandler counting;
    int rank = start(3), flag = 1;
    OK(MPI_Comm_create_errhandler(count_call, &counting));
    for (int i = 0; i < 2; i++) {
        OK(MPI_Comm_dup(MPI_COMM_WORLD, &parent[i]));
        OK(MPI_Comm_set_errhandler(parent[i], counting));
    }
    for (int dies = 0; dies < 2; dies++) {
        if (rank != 2)
            start_all(parent[dies], made, win, req);
        if (rank != 2 || !dies)
            OK(MPIX_Comm_ishrink(parent[dies], &shrunk, &recovery[0]));
        if (dies) {
            kill_rank(MPI_COMM_WORLD, 2);
        } else {
            OK(MPIX_Comm_iagree(parent[0], &flag, &recovery[1]));
            OK(MPI_Barrier(MPI_COMM_WORLD));
            if (rank == 2)
                OK(MPIX_Comm_revoke(parent[0]));
        }
        for (int i = 0; i < N && rank != 2; i++) {
            calls = 0;
            CHECK_CLASS(MPI_Wait(&req[i], MPI_STATUS_IGNORE), dies ? MPIX_ERR_PROC_FAILED : MPIX_ERR_REVOKED);
            CHECK(calls == 1 && req[i] == MPI_REQUEST_NULL);
            CHECK(i < 2 ? made[i] == MPI_COMM_NULL : win[i - 2] == MPI_WIN_NULL);
        }
        OK(MPI_Waitall(2, recovery, MPI_STATUSES_IGNORE));
        CHECK(flag == 1 && sum_over(shrunk, 1) == 3 - dies);
    }
    return finish(1u << 2);
}
