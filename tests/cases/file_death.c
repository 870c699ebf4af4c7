/* ranks: 3  flags: --with-ft ulfm
 * A death ends a pending open and all collective calls, and revokes a file whose hint asks for that.
 * Independent calls go on, and closing waits for no one and leaves nothing behind. */
#include "file.h"

int main(void)
{
    int rank = start(3), word = rank, flag = 0;
    MPI_Request req[3];
    MPI_Comm survivors;
    MPI_File file = opened(WORLD, "data", SCRATCH), hinted = opened(WORLD, "hinted", SCRATCH), unmade;

    set_hint(hinted, "mpi_error_range", "group");
    OK(MPI_File_write_shared(file, &word, 1, MPI_INT, IGNORE));
    OK(MPI_Barrier(WORLD));
    if (rank > 0) {
        OK(MPIX_File_iopen(WORLD, "unmade", NEW, MPI_INFO_NULL, &unmade, &req[0]));
        OK(MPI_File_iread_all(file, &word, 1, MPI_INT, &req[1]));
        OK(MPIX_File_iset_size(file, 0, &req[2]));
    }
    kill_rank(WORLD, 0);
    for (int i = 0; i < 3; i++)
        CHECK_CLASS(MPI_Wait(&req[i], IGNORE), MPIX_ERR_PROC_FAILED);
    CHECK(unmade == MPI_FILE_NULL);
    CHECK_CLASS(MPI_File_open(WORLD, "unmade", NEW, MPI_INFO_NULL, &unmade), MPIX_ERR_PROC_FAILED);
    CHECK_CLASS(MPI_File_sync(file), MPIX_ERR_PROC_FAILED);
    CHECK_CLASS(MPI_File_write_ordered(file, &word, 1, MPI_INT, IGNORE), MPIX_ERR_PROC_FAILED);
    CHECK_CLASS(MPI_File_write_shared(file, &word, 1, MPI_INT, IGNORE), MPIX_ERR_PROC_FAILED);
    CHECK_CLASS(MPI_File_set_view(file, 64, MPI_INT, MPI_INT, "native", MPI_INFO_NULL), MPIX_ERR_PROC_FAILED);
    OK(MPI_File_write_at(file, 4 * rank, &rank, 1, MPI_INT, IGNORE));
    OK(MPI_File_read_at(file, 4 * rank, &word, 1, MPI_INT, IGNORE));
    CHECK(word == rank && asked(MPI_File_get_size, file) == 12);
    OK(MPIX_File_is_revoked(file, &flag));
    CHECK(!flag);
    OK(MPIX_File_is_revoked(hinted, &flag));
    CHECK(flag);

    if (rank == 2)
        hear(1);
    OK(MPI_File_close(&file));
    OK(MPIX_File_iclose(&hinted, req));
    OK(MPI_Wait(req, IGNORE));
    CHECK(length_of("data") < 0 && length_of("hinted") < 0);
    if (rank == 1)
        tell(2);

    OK(MPIX_Comm_shrink(WORLD, &survivors));
    file = opened(survivors, "data", SCRATCH);
    OK(MPI_File_write_ordered(file, &rank, 1, MPI_INT, IGNORE));
    CHECK(length_of("data") == 8);
    OK(MPI_File_close(&file));
    return finish(1);
}
