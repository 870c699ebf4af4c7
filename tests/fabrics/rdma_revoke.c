/* ranks: 2  flags: --with-ft ulfm
 * A revoke meets a message at each stage of its way. Once a request has ended, no device touches its
 * buffer: nothing lands there, and what the sender then writes is never received. */
#include "rdma.h"

enum { BYTES = 10 * MIB };

int main(void)
{
    int rank = start(2);
    long *words = pooled(BYTES);
    for (int round = 0; round < 6; round++) {
        MPI_Comm comm;
        MPI_Request request;
        OK(MPI_Comm_dup(MPI_COMM_WORLD, &comm));
        fill(words, BYTES, rank == 0 ? 1 : 0);
        OK(MPI_Barrier(MPI_COMM_WORLD));
        int code = rank == 0 ? MPI_Isend(words, BYTES, MPI_BYTE, 1, 0, comm, &request)
                             : MPI_Irecv(words, BYTES, MPI_BYTE, 0, 0, comm, &request);
        if (rank == 1) {
            /* The receiver waits until so much has landed, and then revokes, or has the sender do so. */
            for (volatile long *mark = words + round / 2 * (BYTES / 24); round > 1 && *mark >> 32 != 1;)
                nap_ms(0);
            OK(round % 2 ? MPIX_Comm_revoke(comm) : MPI_Send(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD));
        } else if (round % 2 == 0) {
            OK(MPI_Recv(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
            OK(MPIX_Comm_revoke(comm));
        }
        if (code == MPI_SUCCESS)
            code = MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(code == MPI_SUCCESS ? is_filled(words, BYTES, 1) : class_of(code) == MPIX_ERR_REVOKED);
        fill(words, BYTES, 2 + rank);
        OK(MPI_Barrier(MPI_COMM_WORLD));
        CHECK(is_filled(words, BYTES, 2 + rank));
        OK(MPI_Comm_free(&comm));
    }
    return finish(0);
}
