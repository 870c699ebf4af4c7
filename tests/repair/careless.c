/* ranks: 4  flags: --with-ft ulfm
 * A program frees nothing, and sets an error handler on the world alone. Ranks 1 to 3 use all their restarts. */
#include "repair.h"

int main(void)
{
    MPI_Comm comm, child;
    MPI_Errhandler handler;
    start(4);
    OK(MPIX_Comm_get_repaired(&comm));
    if (comm == MPI_COMM_NULL)
        OK(MPI_Comm_dup(MPI_COMM_WORLD, &comm));
    for (int deaths = 0;; deaths++) {
        OK(MPI_Comm_get_errhandler(comm, &handler));
        CHECK(handler == MPI_ERRORS_RETURN);
        OK(MPI_Bcast(&deaths, 1, MPI_INT, 0, comm));
        if (deaths == 30)
            return leave(comm);
        OK(MPI_Comm_dup(comm, &child));
        kill_rank(comm, 1 + deaths % 3);
        OK(MPIX_Comm_repair(comm, &comm));
    }
}
