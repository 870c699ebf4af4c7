/* ranks: 3  flags: --with-ft ulfm --lease 10 --direct off
 * A revoked receive whose buffer is lent to a frozen node stays pending until that node is declared dead. The rank's
 * other calls go on meanwhile. */
#include "rdma.h"

enum { BYTES = 2 * MIB };

static void freeze(int pid)
{
    char path[64], state = 0;
    CHECK(kill(pid, SIGSTOP) == 0);
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    while (state != 'T') {
        FILE *stat = fopen(path, "r");
        CHECK(stat && fscanf(stat, "%*d %*s %c", &state) == 1);
        fclose(stat);
    }
}

static int deaths(void)
{
    MPI_Group failed;
    int count;
    OK(MPIX_Comm_get_failed(MPI_COMM_WORLD, &failed));
    OK(MPI_Group_size(failed, &count));
    return count;
}

/* From rank 0 to rank 1 and back. By then rank 0's daemon has acted on all that it was told before. */
static void round_trip(int rank)
{
    for (int sender = 0; sender < 2; sender++)
        OK(rank == sender ? MPI_Send(NULL, 0, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD)
                          : MPI_Recv(NULL, 0, MPI_INT, sender, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
}

int main(void)
{
    MPI_Comm comm;
    MPI_Request request;
    int rank = start(3), daemon = getppid(), word = 0;
    long *words = pooled(BYTES);
    OK(MPI_Comm_dup(MPI_COMM_WORLD, &comm));
    if (rank == 2) {
        OK(MPI_Isend(words, BYTES, MPI_BYTE, 0, 0, comm, &request));
        OK(MPI_Send(&daemon, 1, MPI_INT, 0, 1, comm));
        for (;;)
            pause();
    }
    if (rank == 0) {
        OK(MPI_Recv(&daemon, 1, MPI_INT, 2, 1, comm, MPI_STATUS_IGNORE));
        freeze(daemon);
        OK(MPI_Irecv(words, BYTES, MPI_BYTE, 2, 0, comm, &request));
    }
    /* A daemon that finds the revoke beside the request never lends the buffer. */
    round_trip(rank);
    if (rank == 0)
        OK(MPIX_Comm_revoke(comm));
    round_trip(rank);
    if (rank == 0) {
        /* On TCP no device has had the buffer. */
        const char *fabric = getenv("OUTRIGGER_FABRIC");
        OK(fabric && strcmp(fabric, "tcp") == 0 ? MPI_SUCCESS : MPI_Request_get_status(request, &word, MPI_STATUS_IGNORE));
        CHECK(deaths() == 0 && !word);
        CHECK(class_of(MPI_Wait(&request, MPI_STATUS_IGNORE)) == MPIX_ERR_REVOKED);
    }
    return finish(1u << 2);
}
