/* ranks: 2
 * On a lane, work moves while both ranks are outside MPI, and while both daemons are stopped. The end of a burst leaves
 * though its sender makes no further call. A rank that sleeps in a wait is woken. */
#include "lanes.h"

enum { BURST = 500, LONG = 32 * MIB };

static char data[LONG], room[LONG];

int main(void)
{
    MPI_Request request;
    int rank = start(2), word;
    open_lane(1 - rank);
    char command[128];
    snprintf(command, sizeof command, "/proc/%d/exe status --json | grep -q '\"rank\":%d,[^{]*\"lanes\":\"%d\"'", getppid(), rank, 1 - rank);
    CHECK(system(command) == 0);
    OK(MPI_Barrier(WORLD));
    CHECK(kill(getppid(), SIGSTOP) == 0);
    await_stop(getppid());

    for (int i = 0; i < BURST; i++) {
        word = i;
        OK(rank == 0 ? MPI_Send(&word, 1, MPI_INT, 1, 0, WORLD) : MPI_Recv(&word, 1, MPI_INT, 0, 0, WORLD, IGNORE));
        CHECK(word == i);
    }
    if (rank == 0) {
        await_cue("burst");
        OK(MPI_Isend(filled(data, LONG, 1), LONG, MPI_BYTE, 1, 0, WORLD, &request));
        /* This call takes the receiver's answer, and returns amid the stream. */
        OK(MPI_Ssend(NULL, 0, MPI_INT, 1, 1, WORLD));
        await_cue("long");
    } else {
        OK(MPI_Irecv(room, LONG, MPI_BYTE, 0, 0, WORLD, &request));
        give_cue("burst");
        OK(MPI_Recv(NULL, 0, MPI_INT, 0, 1, WORLD, IGNORE));
        while (((volatile char *)room)[LONG - 1] != byte_at(LONG - 1, 1))
            nap_ms(1);
        give_cue("long");
    }
    OK(MPI_Wait(&request, IGNORE));
    CHECK(rank == 0 || holds(room, LONG, 1));

    if (rank == 0)
        nap_ms(50);
    OK(MPI_Barrier(WORLD));
    CHECK(kill(getppid(), SIGCONT) == 0);
    return finish(0);
}
