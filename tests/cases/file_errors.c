/* ranks: 3
 * Each failure has its class, and in a collective call every member gets it. */
#include "file.h"

#define REFUSED(name, amode, class)                                               \
    do {                                                                          \
        CHECK_CLASS(MPI_File_open(WORLD, name, amode, MPI_INFO_NULL, &file), class); \
        CHECK(file == MPI_FILE_NULL);                                             \
    } while (0)

int main(void)
{
    int rank = start(3), words[2] = {0}, length;
    char name[5000] = {0}, text[MPI_MAX_ERROR_STRING];
    MPI_File file;
    MPI_Request req;

    REFUSED("absent", MPI_MODE_RDONLY, MPI_ERR_NO_SUCH_FILE);
    REFUSED("absent/data", NEW, MPI_ERR_NO_SUCH_FILE);
    REFUSED("", NEW, MPI_ERR_BAD_FILE);
    REFUSED(".", MPI_MODE_RDONLY, MPI_ERR_BAD_FILE);
    REFUSED(memset(name, 'x', 300), NEW, MPI_ERR_BAD_FILE);
    REFUSED(memset(name, 'x', sizeof name - 1), NEW, MPI_ERR_BAD_FILE);
    REFUSED("data", MPI_MODE_CREATE, MPI_ERR_AMODE);
    REFUSED("data", NEW | MPI_MODE_WRONLY, MPI_ERR_AMODE);
    REFUSED("data", NEW | MPI_MODE_SEQUENTIAL, MPI_ERR_AMODE);
    REFUSED("data", MPI_MODE_RDONLY | MPI_MODE_CREATE, MPI_ERR_AMODE);
    CHECK_CLASS(MPI_File_delete("data", MPI_INFO_NULL), MPI_ERR_NO_SUCH_FILE);

    file = opened(WORLD, "data", MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_WRONLY);
    CHECK_CLASS(MPI_File_read(file, words, 1, MPI_INT, IGNORE), MPI_ERR_ACCESS);
    CHECK_CLASS(MPI_File_set_size(file, rank), MPI_ERR_NOT_SAME);
    CHECK_CLASS(MPI_File_set_size(file, -1), MPI_ERR_ARG);
    CHECK_CLASS(MPI_File_set_atomicity(file, rank), MPI_ERR_NOT_SAME);
    CHECK_CLASS(MPI_File_seek_shared(file, rank, MPI_SEEK_SET), MPI_ERR_NOT_SAME);
    CHECK_CLASS(MPI_File_seek(file, -1, MPI_SEEK_CUR), MPI_ERR_ARG);
    CHECK_CLASS(MPI_File_write_at(file, -1, words, 1, MPI_INT, IGNORE), MPI_ERR_ARG);
    CHECK_CLASS(MPI_File_write_at(file, 0x7fffffffffffffff, words, 1, MPI_INT, IGNORE), MPI_ERR_ARG);
    CHECK_CLASS(MPI_File_write_all_end(file, words, IGNORE), MPI_ERR_IO);
    CHECK(length_of("data") == 0);
    OK(MPI_File_close(&file));
    CHECK_CLASS(MPI_File_close(&file), MPI_ERR_FILE);

    REFUSED("data", NEW | MPI_MODE_EXCL, MPI_ERR_FILE_EXISTS);
    REFUSED("data/below", NEW, MPI_ERR_BAD_FILE);
    REFUSED("data", rank == 1 ? MPI_MODE_RDONLY : MPI_MODE_RDWR, MPI_ERR_NOT_SAME);
    int code = MPI_File_open(WORLD, rank == 2 ? "absent" : "data", MPI_MODE_RDONLY, MPI_INFO_NULL, &file);
    CHECK_CLASS(code, MPI_ERR_NO_SUCH_FILE);
    OK(MPI_Error_string(code, text, &length));
    CHECK(strstr(text, "rank 2") && strstr(text, "absent"));

    file = opened(WORLD, "data", MPI_MODE_RDONLY | MPI_MODE_DELETE_ON_CLOSE);
    CHECK_CLASS(MPI_File_write(file, words, 1, MPI_INT, IGNORE), MPI_ERR_READ_ONLY);
    CHECK_CLASS(MPI_File_write_ordered(file, words, 1, MPI_INT, IGNORE), MPI_ERR_READ_ONLY);
    CHECK_CLASS(MPI_File_preallocate(file, 1), MPI_ERR_READ_ONLY);
    OK(MPI_File_close(&file));
    CHECK(length_of("data") < 0);

    /* Only rank 1 has anything to write on the full disk. */
    file = opened(WORLD, "/dev/full", MPI_MODE_WRONLY);
    CHECK_CLASS(MPI_File_write(file, words, 1, MPI_INT, IGNORE), MPI_ERR_NO_SPACE);
    OK(MPI_File_iwrite(file, words, 1, MPI_INT, &req));
    CHECK_CLASS(MPI_Wait(&req, IGNORE), MPI_ERR_NO_SPACE);
    CHECK_CLASS(MPI_File_write_all(file, words, rank == 1, MPI_INT, IGNORE), MPI_ERR_NO_SPACE);
    CHECK_CLASS(MPI_File_write_ordered(file, words, rank == 1, MPI_INT, IGNORE), MPI_ERR_NO_SPACE);
    view_ints(file, 4 * rank, every(3, MPI_INT));
    CHECK_CLASS(MPI_File_write_all(file, words, 2, MPI_INT, IGNORE), MPI_ERR_NO_SPACE);
    CHECK_CLASS(MPI_File_write_at_all(file, rank == 1 ? 0x7fffffffffffffff : 0, words, 1, MPI_INT, IGNORE), MPI_ERR_ARG);
    OK(MPI_File_close(&file));

    /* No member creates a file while another has yet to call. */
    if (rank == 0)
        OK(MPIX_File_iopen(WORLD, "late", SCRATCH, MPI_INFO_NULL, &file, &req));
    OK(MPI_Barrier(WORLD));
    CHECK_CLASS(MPI_File_delete("late", MPI_INFO_NULL), MPI_ERR_NO_SUCH_FILE);
    OK(MPI_Barrier(WORLD));
    OK(rank ? MPI_File_open(WORLD, "late", SCRATCH, MPI_INFO_NULL, &file) : MPI_Wait(&req, IGNORE));
    OK(MPI_File_close(&file));

    /* A name need not be UTF-8. */
    file = opened(WORLD, "caf\xe9", SCRATCH);
    CHECK(length_of("caf\xe9") == 0);
    OK(MPI_File_close(&file));
    return finish(0);
}
