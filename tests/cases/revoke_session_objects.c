/* ranks: 2
 * A session's revoke reaches windows, files and objects still being built, in the peer too. Another
 * session is untouched. */
#include "check.h"

static MPI_Comm join(MPI_Session session, const char *tag)
{
    MPI_Group group;
    MPI_Comm comm;
    OK(MPI_Group_from_session_pset(session, "mpi://WORLD", &group));
    OK(MPI_Comm_create_from_group(group, tag, MPI_INFO_NULL, MPI_ERRORS_RETURN, &comm));
    return comm;
}

int main(void)
{
    MPI_Session session[2];
    MPI_Comm comm[2], grid, split, late;
    MPI_Group group;
    MPI_Request req[2];
    MPI_Win win;
    MPI_File file;
    int rank = start(2), two = 2, revoked;
    long *base;
    for (int i = 0; i < 2; i++) {
        OK(MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session[i]));
        comm[i] = join(session[i], "the same tag");
    }
    OK(MPI_Cart_create(comm[0], 1, &two, &two, 0, &grid));
    OK(MPI_Win_allocate(8, 8, MPI_INFO_NULL, grid, &base, &win));
    OK(MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN));
    OK(MPI_File_open(grid, "data", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file));
    OK(MPI_Group_from_session_pset(session[0], "mpi://WORLD", &group));
    OK(MPI_Barrier(MPI_COMM_WORLD));

    if (rank == 0) {
        OK(MPIX_Comm_isplit(comm[0], 0, 0, &split, &req[0]));
        OK(MPIX_Comm_icreate_from_group(group, "late", MPI_INFO_NULL, MPI_ERRORS_RETURN, &late, &req[1]));
        OK(MPIX_Session_revoke(session[0]));
        for (int i = 0; i < 2; i++)
            CHECK_CLASS(MPI_Wait(&req[i], MPI_STATUS_IGNORE), MPIX_ERR_REVOKED);
        CHECK(split == MPI_COMM_NULL && late == MPI_COMM_NULL);
    }
    CHECK_CLASS(MPI_Win_fence(0, win), MPIX_ERR_REVOKED);
    CHECK_CLASS(MPI_File_set_size(file, 10), MPIX_ERR_REVOKED);
    CHECK_CLASS(MPI_Barrier(grid), MPIX_ERR_REVOKED);
    OK(MPIX_File_is_revoked(file, &revoked));
    CHECK(revoked);
    if (rank == 1) {
        /* Rank 0 had made its part, so this may succeed; but then the communicator is revoked. */
        int code = MPI_Comm_create_from_group(group, "late", MPI_INFO_NULL, MPI_ERRORS_RETURN, &late);
        CHECK_CLASS(code ? code : MPI_Barrier(late), MPIX_ERR_REVOKED);
    }
    OK(MPI_Win_free(&win));
    OK(MPI_File_close(&file));
    CHECK(sum_over(comm[1], 1) == 2 && sum_over(join(session[0], "late"), 1) == 2);
    for (int i = 0; i < 2; i++)
        OK(MPI_Session_finalize(&session[i]));
    return finish(0);
}
