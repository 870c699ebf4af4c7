/* ranks: 3
 * Two pending intercommunicators may share leaders and tag. A session revoke on one side of a pending
 * one releases the other side, and the same arguments work afterwards. */
#include "check.h"

int main(void)
{
    MPI_Comm world = MPI_COMM_WORLD, side, inter[2];
    MPI_Request req[2];
    int rank = start(3), high = rank == 2;
    OK(MPI_Comm_split(world, high, 0, &side));
    if (high)
        OK(MPI_Barrier(world));
    for (int i = 0; i < 2; i++)
        OK(MPIX_Intercomm_icreate(side, 0, world, high ? 0 : 2, 7, &inter[i], &req[i]));
    if (!high)
        OK(MPI_Barrier(world));
    OK(MPI_Waitall(2, req, MPI_STATUSES_IGNORE));
    for (int i = 0; i < 2; i++)
        CHECK(sum_over(inter[i], 1 << rank) == (high ? 3 : 4));

    MPI_Session session;
    MPI_Group all, sides[2];
    OK(MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session));
    OK(MPI_Group_from_session_pset(session, "mpi://WORLD", &all));
    OK(MPI_Group_excl(all, 1, &(int){2}, &sides[0]));
    OK(MPI_Group_incl(all, 1, &(int){2}, &sides[1]));
    for (int revokes = 1; revokes >= 0; revokes--) {
        if (rank != 1)
            OK(MPI_Barrier(world));
        OK(MPIX_Intercomm_icreate_from_groups(sides[high], 0, sides[!high], 0, "sides", MPI_INFO_NULL,
                                              MPI_ERRORS_RETURN, &inter[0], &req[0]));
        if (rank == 1) {
            OK(revokes ? MPIX_Session_revoke_all(session) : MPI_SUCCESS);
            OK(MPI_Barrier(world));
        }
        CHECK_CLASS(MPI_Wait(&req[0], MPI_STATUS_IGNORE), revokes ? MPIX_ERR_REVOKED : MPI_SUCCESS);
    }
    CHECK(sum_over(inter[0], 1 << rank) == (high ? 3 : 4));
    OK(MPI_Session_finalize(&session));
    return finish(0);
}
