/* ranks: 3  flags: --with-ft ulfm
 * Each session has a communicator of all ranks and a duplicate of one without rank 2, which dies. The
 * session's hints decide what is revoked, and when. What is made afterwards works. */
#include "check.h"

enum { NEVER, AT_DEATH, AT_ERROR };
static const struct { const char *range, *scope; int all, pair; } cases[] = {
    {"operation", "object", NEVER, NEVER},     {"group", "object", AT_DEATH, NEVER},
    {"session", "object", AT_DEATH, AT_DEATH}, {"universe", "object", AT_DEATH, AT_DEATH},
    {" Group", "SESSION ", AT_DEATH, AT_DEATH}, {"operation", "session", AT_ERROR, AT_ERROR},
};
enum { N = sizeof cases / sizeof *cases };

static void expect(MPI_Comm comm, int revoked)
{
    int is_revoked;
    if (revoked)
        CHECK_CLASS(MPI_Recv(NULL, 0, MPI_INT, 1 - rank_in(comm), 0, comm, MPI_STATUS_IGNORE), MPIX_ERR_REVOKED);
    OK(MPIX_Comm_is_revoked(comm, &is_revoked));
    CHECK(is_revoked == revoked);
}

int main(void)
{
    MPI_Session session[N];
    MPI_Comm all[N], pair[N], half, living, shrunk;
    int rank = start(3);
    for (int i = 0; i < N; i++) {
        MPI_Info info;
        MPI_Group group;
        OK(MPI_Info_create(&info));
        OK(MPI_Info_set(info, "mpi_error_range", cases[i].range));
        OK(MPI_Info_set(info, "mpi_error_scope", cases[i].scope));
        OK(MPI_Session_init(info, MPI_ERRORS_RETURN, &session[i]));
        OK(MPI_Group_from_session_pset(session[i], "mpi://WORLD", &group));
        OK(MPI_Comm_create_from_group(group, "hints", MPI_INFO_NULL, MPI_ERRORS_RETURN, &all[i]));
        OK(MPI_Comm_split(all[i], rank / 2, rank, &half));
        OK(MPI_Comm_dup(half, &pair[i]));
    }
    OK(MPI_Comm_split(MPI_COMM_WORLD, rank / 2, rank, &living));
    kill_rank(MPI_COMM_WORLD, 2);
    CHECK_CLASS(MPI_Recv(NULL, 0, MPI_INT, 2, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE), MPIX_ERR_PROC_FAILED);

    for (int i = 0; i < N; i++) {
        expect(all[i], cases[i].all == AT_DEATH);
        expect(pair[i], cases[i].pair == AT_DEATH);
        OK(MPI_Barrier(living));
        if (rank == 0)
            CHECK_CLASS(MPI_Recv(NULL, 0, MPI_INT, 2, 0, all[i], MPI_STATUS_IGNORE),
                        cases[i].all == AT_DEATH ? MPIX_ERR_REVOKED : MPIX_ERR_PROC_FAILED);
        expect(all[i], cases[i].all != NEVER);
        expect(pair[i], cases[i].pair != NEVER);
        OK(MPIX_Comm_shrink(all[i], &shrunk));
        CHECK(sum_over(shrunk, 1) == 2);
        OK(MPI_Session_finalize(&session[i]));
    }
    return finish(1u << 2);
}
