/* ranks: 2
 * No nonblocking call on a file waits for another process or for the disk. Its arguments are copied,
 * its handle is of no use before completion, and its request can't be cancelled or freed. */
#include "file.h"

/* Rank 1 calls only once rank 0 has returned. */
#define AHEAD(call) do { if (rank) hear(0); OK(call); if (!rank) tell(1); } while (0)

int main(void)
{
    int rank = start(2), word = 7 + rank, back[4];
    char name[] = "data", datarep[] = "native";
    MPI_File file;
    MPI_Request req[7];
    MPI_Offset size;
    MPI_Info info;

    OK(MPI_Info_create(&info));
    OK(MPI_Info_set(info, "file_perm", "600"));
    AHEAD(MPIX_File_iopen(WORLD, name, NEW, info, &file, req));
    name[0] = 'X';
    OK(MPI_Info_set(info, "file_perm", "644"));
    CHECK_CLASS(MPI_File_get_size(file, &size), MPI_ERR_FILE);
    CHECK_CLASS(MPI_Cancel(req), MPI_ERR_REQUEST);
    CHECK_CLASS(MPI_Request_free(req), MPI_ERR_REQUEST);
    OK(MPI_Wait(req, IGNORE));
    struct stat status;
    CHECK(stat("data", &status) == 0 && (status.st_mode & 0777) == 0600);

    /* All of these are pending at once in rank 0, and take effect in order. */
    MPI_Datatype type = every(2, MPI_INT);
    if (rank)
        hear(0);
    OK(MPIX_File_ipreallocate(file, 4096, &req[0]));
    OK(MPIX_File_iset_size(file, 4, &req[1]));
    OK(MPIX_File_iset_info(file, info, &req[2]));
    OK(MPIX_File_iset_view(file, 4 + 4 * rank, MPI_INT, type, datarep, info, &req[3]));
    OK(MPI_Type_free(&type));
    OK(MPI_Info_free(&info));
    datarep[0] = 'X';
    OK(MPI_File_iwrite_all(file, &word, 1, MPI_INT, &req[4]));
    OK(MPIX_File_iclose(&file, &req[5]));
    CHECK(file == MPI_FILE_NULL);
    OK(MPI_Ibarrier(WORLD, &req[6]));
    if (!rank) {
        CHECK(is_pending(req[5]));
        tell(1);
    }
    OK(MPI_Waitall(7, req, MPI_STATUSES_IGNORE));
    CHECK(slurp("data", back, sizeof back) == 12 && back[0] == 0 && back[1] == 7 && back[2] == 8);

    /* An independent call does not wait for the members of an earlier collective one. */
    file = opened(WORLD, "data", MPI_MODE_RDONLY);
    if (rank)
        hear(0);
    OK(MPI_File_iread_at_all(file, 4, &back[0], 1, MPI_INT, req));
    OK(MPI_File_read_at(file, 8, &back[1], 1, MPI_INT, IGNORE));
    if (!rank)
        tell(1);
    OK(MPI_Wait(req, IGNORE));
    CHECK(back[0] == 7 && back[1] == 8);
    OK(MPI_File_close(&file));

    /* Opening a FIFO blocks until it has a writer, as if the disk had stalled. Other files go on. */
    if (!rank) {
        CHECK(mkfifo("fifo", 0600) == 0);
        OK(MPIX_File_iopen(MPI_COMM_SELF, "fifo", MPI_MODE_RDONLY, MPI_INFO_NULL, &file, &req[0]));
        OK(MPIX_File_idelete("data", MPI_INFO_NULL, &req[1]));
        OK(MPI_Wait(&req[1], IGNORE));
        CHECK(length_of("data") < 0 && is_pending(req[0]));
        CHECK(open("fifo", O_WRONLY) >= 0);
        OK(MPI_Wait(&req[0], IGNORE));
        OK(MPI_File_close(&file));
        CHECK(unlink("fifo") == 0);
    }
    return finish(0);
}
