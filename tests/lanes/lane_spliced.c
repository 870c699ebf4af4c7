/* ranks: 2
 * The socket takes the pages of a very long message, and not a copy. Yet the sender may write its buffer as soon as the send has
 * ended, well or by a revoke, and no receive ends well with what it has written then. */
#include "lanes.h"
#include "control.h"
#include <sys/time.h>

enum { LEAST = 4 * MIB, LONG = 9 * MIB };

static char bytes[LONG + 64], room[LONG];

static void send_and_scribble(int rank, int offset, int count, int room_count)
{
    if (rank == 0) {
        OK(MPI_Send(filled(bytes + offset, count, offset), count, MPI_BYTE, 1, 0, WORLD));
        for (int place = count; place-- > 0;)
            bytes[offset + place] = 0;
    } else {
        CHECK_CLASS(MPI_Recv(room, room_count, MPI_BYTE, 0, 0, WORLD, IGNORE), room_count < count ? MPI_ERR_TRUNCATE : MPI_SUCCESS);
        CHECK(holds(room, room_count, offset));
    }
}

/* The receiver stops once all but the last `left` bytes have come. */
static void revoke_and_scribble(int rank, int pid, int left)
{
    MPI_Comm comm;
    MPI_Request request;
    int flag;
    OK(MPI_Comm_dup(WORLD, &comm));
    if (rank == 0) {
        filled(bytes, LONG, left)[LONG - left] = 1;
        OK(MPI_Isend(bytes, LONG, MPI_BYTE, 1, 0, comm, &request));
        await_stop(pid);
        for (int i = 0; i < 1000; i++)
            OK(MPI_Request_get_status(request, &flag, IGNORE));
        OK(MPIX_Comm_revoke(comm));
        CHECK_CLASS(MPI_Wait(&request, IGNORE), flag ? MPI_SUCCESS : MPIX_ERR_REVOKED);
        memset(bytes, 0, LONG);
        CHECK(kill(pid, SIGCONT) == 0);
    } else {
        memset(room, 0, LONG);
        OK(MPI_Irecv(room, LONG, MPI_BYTE, 0, 0, comm, &request));
        while (!((volatile char *)room)[LONG - left])
            OK(MPI_Request_get_status(request, &flag, IGNORE));
        raise(SIGSTOP);
        int class = class_of(MPI_Wait(&request, IGNORE));
        room[LONG - left] = byte_at(LONG - left, left);
        CHECK(class == MPIX_ERR_REVOKED || (class == MPI_SUCCESS && holds(room, LONG, left)));
    }
    OK(MPI_Barrier(WORLD));
    OK(MPI_Comm_free(&comm));
}

static void tick(int signal) { (void)signal; }

/* A handler without SA_RESTART interrupts the calls that move the pages. */
static void send_amid_signals(int rank)
{
    CHECK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = tick}, NULL) == 0);
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 100}, {0, 100}}, NULL) == 0);
    for (int round = 0; round < 30; round++)
        OK(MPI_Sendrecv(bytes, LONG, MPI_BYTE, 1 - rank, 0, room, LONG, MPI_BYTE, 1 - rank, 0, WORLD, IGNORE));
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {0, 0}}, NULL) == 0);
}

int main(void)
{
    int rank = start(2), pid = getpid();
    open_lane(1 - rank);
    OK(MPI_Bcast(&pid, 1, MPI_INT, 1, WORLD));
    for (int splice = 1; splice >= 0; splice--) {
        set_control("splice", splice);
        for (int offset = 0; offset < 40; offset += 13)
            send_and_scribble(rank, offset, LEAST - 1 + offset * 100001, LEAST - 1 + offset * 100001);
        send_and_scribble(rank, 1, LONG, LEAST + 5);
        for (int left = MIB / 2; left <= 4 * MIB; left *= 2)
            revoke_and_scribble(rank, pid, left);
        filled(bytes, LONG, rank);
        send_amid_signals(rank);
        CHECK(holds(room, LONG, 1 - rank) && lanes() == 1);
    }
    return finish(0);
}
