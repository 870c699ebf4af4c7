/* ranks: 3
 * A revoke of a file, of its session or of a pending open's parent ends what waits, and all later
 * calls. Closing a revoked file waits for no one. */
#include "file.h"

static int is_revoked(MPI_File file)
{
    int flag = -1;
    OK(MPIX_File_is_revoked(file, &flag));
    return flag;
}

int main(void)
{
    int rank = start(3), word = 0;
    MPI_Request req[2];
    MPI_Comm parent;
    MPI_File file = opened(WORLD, "data", SCRATCH), other = opened(WORLD, "other", SCRATCH), unmade;

    CHECK(!is_revoked(file));
    if (rank == 0) {
        hear(1);
        hear(2);
        OK(MPIX_File_revoke(file));
    } else {
        OK(MPI_File_iwrite_all(file, &word, 1, MPI_INT, &req[0]));
        OK(MPIX_File_iset_size(file, 8, &req[1]));
        tell(0);
        CHECK_CLASS(MPI_File_sync(file), MPIX_ERR_REVOKED);
        for (int i = 0; i < 2; i++)
            CHECK_CLASS(MPI_Wait(&req[i], IGNORE), MPIX_ERR_REVOKED);
    }
    CHECK(is_revoked(file));
    CHECK_CLASS(MPI_File_read_at(file, 0, &word, 1, MPI_INT, IGNORE), MPIX_ERR_REVOKED);
    CHECK_CLASS(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL), MPIX_ERR_REVOKED);
    if (rank > 0)
        hear(rank - 1);
    OK(MPI_File_close(&file));
    CHECK(length_of("data") < 0);
    if (rank < 2)
        tell(rank + 1);

    /* Rank 0 revokes the parent in place of opening. */
    OK(MPI_Comm_dup(WORLD, &parent));
    if (rank == 0) {
        hear(1);
        hear(2);
        OK(MPIX_Comm_revoke(parent));
    } else {
        OK(MPIX_File_iopen(parent, "data", SCRATCH, MPI_INFO_NULL, &file, req));
        tell(0);
        CHECK_CLASS(MPI_Wait(req, IGNORE), MPIX_ERR_REVOKED);
        CHECK(file == MPI_FILE_NULL);
    }
    OK(MPI_Comm_free(&parent));

    MPI_Session session;
    MPI_Group group;
    OK(MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session));
    OK(MPI_Group_from_session_pset(session, "mpi://WORLD", &group));
    OK(MPI_Comm_create_from_group(group, "files", MPI_INFO_NULL, MPI_ERRORS_RETURN, &parent));
    file = opened(parent, "data", SCRATCH);
    OK(MPI_Barrier(WORLD));
    if (rank == 0) {
        OK(MPIX_File_iopen(parent, "data", MPI_MODE_RDONLY, MPI_INFO_NULL, &unmade, req));
        OK(MPIX_Session_revoke_all(session));
        CHECK_CLASS(MPI_Wait(req, IGNORE), MPIX_ERR_REVOKED);
        CHECK(unmade == MPI_FILE_NULL);
    }
    CHECK_CLASS(MPI_File_write_ordered(file, &word, 1, MPI_INT, IGNORE), MPIX_ERR_REVOKED);
    OK(MPI_File_close(&file));
    OK(MPI_Comm_free(&parent));
    OK(MPI_Group_free(&group));
    OK(MPI_Session_finalize(&session));

    CHECK(!is_revoked(other));
    OK(MPI_File_write_ordered(other, &word, 1, MPI_INT, IGNORE));
    OK(MPI_File_close(&other));
    return finish(0);
}
