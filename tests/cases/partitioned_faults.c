/* ranks: 3  flags: --with-ft ulfm
 * A revoke or the peer's death ends a partitioned operation, whatever has been made ready or has arrived. */
#include "check.h"

enum { EACH = 100000 };
static int out[2 * EACH], in[2 * EACH];

static void begin(MPI_Comm comm, int peer, MPI_Request requests[2])
{
    OK(MPI_Psend_init(out, 2, EACH, MPI_INT, peer, 0, comm, MPI_INFO_NULL, &requests[0]));
    OK(MPI_Precv_init(in, 2, EACH, MPI_INT, peer, 0, comm, MPI_INFO_NULL, &requests[1]));
    OK(MPI_Startall(2, requests));
    OK(MPI_Pready(0, requests[0]));
}

static void end(MPI_Request requests[2], int class)
{
    int flag, code;
    while ((code = MPI_Parrived(requests[1], 1, &flag)) == MPI_SUCCESS)
        CHECK(!flag);
    CHECK_CLASS(code, class);
    for (int i = 0; i < 2; i++) {
        CHECK_CLASS(MPI_Wait(&requests[i], MPI_STATUS_IGNORE), class);
        OK(MPI_Start(&requests[i]));
        OK(i ? MPI_SUCCESS : MPI_Pready_range(0, 1, requests[0]));
        CHECK_CLASS(MPI_Wait(&requests[i], MPI_STATUS_IGNORE), class);
        OK(MPI_Request_free(&requests[i]));
    }
}

int main(void)
{
    int rank = start(3);
    MPI_Comm comm;
    MPI_Request requests[2];
    OK(MPI_Comm_dup(MPI_COMM_WORLD, &comm));
    if (rank != 1)
        begin(comm, 2 - rank, requests);
    OK(MPI_Barrier(MPI_COMM_WORLD));
    if (rank == 1)
        OK(MPIX_Comm_revoke(comm));
    else
        end(requests, MPIX_ERR_REVOKED);

    /* The victim has met rank 0's requests, and never meets rank 1's. */
    begin(MPI_COMM_WORLD, rank == 2 ? 0 : 2, requests);
    kill_rank(MPI_COMM_WORLD, 2);
    end(requests, MPIX_ERR_PROC_FAILED);
    return finish(1 << 2);
}
