/* ranks: 3  flags: --with-ft ulfm
 * A revoke ends a long send to a stopped rank and a long receive from it, and their buffers are free at once. A death does
 * the same. No small message is lost on any lane meanwhile, and the lanes return to the device. */
#include "device.h"

enum { LONG = 24 * MIB, WORDS = 100 };

static void send_words(int to)
{
    for (int word = 0; word < WORDS; word++)
        OK(MPI_Send(&word, 1, MPI_INT, to, 5, WORLD));
}

static void receive_words(int from)
{
    for (int i = 0, word; i < WORDS; i++) {
        OK(MPI_Recv(&word, 1, MPI_INT, from, 5, WORLD, IGNORE));
        CHECK(word == i);
    }
}

/* Rank 1 stops amid a message each way, and is then continued or killed. */
static void round_ending_in(int rank, int signal)
{
    MPI_Comm comm;
    MPI_Request requests[2];
    char *data = mapped(NULL, LONG), *room = mapped(NULL, LONG);
    int pid = getpid();
    OK(MPI_Comm_dup(WORLD, &comm));
    OK(MPI_Bcast(&pid, 1, MPI_INT, 1, WORLD));
    for (int peer = 1; peer <= 2; peer++)
        if (rank == 0 || rank == peer)
            open_device_lane(rank == 0 ? peer : 0);
    OK(MPI_Barrier(WORLD));
    if (rank == 2) {
        send_words(0);
        return receive_words(0);
    }
    OK(MPI_Isend(memset(data, 1, LONG), LONG, MPI_BYTE, !rank, 0, comm, &requests[0]));
    OK(MPI_Probe(!rank, 0, comm, IGNORE));
    if (rank == 1) {
        OK(MPI_Recv(NULL, 0, MPI_INT, 0, 1, WORLD, IGNORE));
        OK(MPI_Irecv(room, LONG, MPI_BYTE, 0, 0, comm, &requests[1]));
        raise(SIGSTOP);
    } else {
        OK(MPI_Send(NULL, 0, MPI_INT, 1, 1, WORLD));
        await_stop(pid);
        OK(MPI_Irecv(room, LONG, MPI_BYTE, 1, 0, comm, &requests[1]));
        send_words(2);
        CHECK(signal == SIGCONT ? MPIX_Comm_revoke(comm) == MPI_SUCCESS : kill(pid, SIGKILL) == 0);
    }
    for (int i = 0; i < 2; i++)
        CHECK_CLASS(MPI_Wait(&requests[i], IGNORE), signal == SIGCONT ? MPIX_ERR_REVOKED : MPIX_ERR_PROC_FAILED);
    CHECK(munmap(data, LONG) == 0);
    memset(room, 0, LONG);
    if (rank == 0) {
        CHECK(signal != SIGCONT || kill(pid, SIGCONT) == 0);
        receive_words(2);
    }
    if (signal == SIGCONT) {
        send_words(!rank);
        receive_words(!rank);
    }
    CHECK(memchr(room, 1, LONG) == NULL);
}

int main(void)
{
    int rank = start(3);
    round_ending_in(rank, SIGCONT);
    round_ending_in(rank, SIGKILL);
    open_device_lane(2 - rank);
    return finish(1 << 1);
}
