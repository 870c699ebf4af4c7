/* ranks: 4  flags: --with-ft ulfm
 * A program that has only a session repairs. A replacement can make no communicator of mpi://WORLD. */
#include "repair.h"

int main(void)
{
    MPI_Session session;
    MPI_Group world;
    MPI_Comm comm, other;
    int rank;
    OK(MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session));
    OK(MPI_Group_from_session_pset(session, "mpi://WORLD", &world));
    OK(MPI_Group_rank(world, &rank));
    OK(MPIX_Comm_get_repaired(&comm));
    int is_replacement = comm != MPI_COMM_NULL;
    int code = MPI_Comm_create_from_group(world, "all", MPI_INFO_NULL, MPI_ERRORS_RETURN, &other);
    CHECK_CLASS(code, is_replacement ? MPI_ERR_REVOKED : MPI_SUCCESS);
    if (!is_replacement) {
        comm = other;
        kill_rank(comm, 2);
        repair(&comm);
    }
    CHECK(rank_in(comm) == rank && sum_over(comm, is_replacement << rank) == 1 << 2);
    exercise(comm, 256);
    OK(MPI_Comm_group(comm, &world));
    OK(MPI_Comm_create_from_group(world, "repaired", MPI_INFO_NULL, MPI_ERRORS_RETURN, &other));
    CHECK(sum_over(other, 1) == 4);
    OK(MPI_Session_finalize(&session));
    if (rank == 0)
        passed();
}
