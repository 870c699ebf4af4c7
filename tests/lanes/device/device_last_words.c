/* ranks: 2
 * A rank can end its session and exit while its peer is stopped, and all that it has sent still comes. */
#include "device.h"

int main(void)
{
    enum { COUNT = 20 };
    static char data[72 * KIB], room[72 * KIB];
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    OK(MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session));
    OK(MPI_Group_from_session_pset(session, "mpi://WORLD", &group));
    OK(MPI_Comm_create_from_group(group, "all", MPI_INFO_NULL, MPI_ERRORS_RETURN, &comm));
    int rank = rank_in(comm), ours = getpid(), theirs;
    take_count(RDMA);
    for (int has_lane = 0; sum_over(comm, has_lane) < 2; has_lane = take_count(RDMA) == 2 * sizeof data)
        OK(MPI_Sendrecv(data, sizeof data, MPI_BYTE, !rank, 0, room, sizeof room, MPI_BYTE, !rank, 0, comm, IGNORE));
    OK(MPI_Sendrecv(&ours, 1, MPI_INT, !rank, 0, &theirs, 1, MPI_INT, !rank, 0, comm, IGNORE));
    if (rank == 0) {
        await_stop(theirs);
        for (int i = 0; i < COUNT; i++)
            OK(MPI_Send(filled(data, KIB, i), KIB, MPI_BYTE, 1, 0, comm));
        OK(MPI_Session_finalize(&session));
        CHECK(kill(theirs, SIGCONT) == 0);
        _exit(0);
    }
    raise(SIGSTOP);
    for (int i = 0; i < COUNT; i++) {
        OK(MPI_Recv(room, KIB, MPI_BYTE, 0, 0, comm, IGNORE));
        CHECK(holds(room, KIB, i));
    }
    OK(MPI_Session_finalize(&session));
    passed();
}
