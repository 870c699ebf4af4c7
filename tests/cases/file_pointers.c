/* ranks: 3
 * Individual and shared pointers, ordered and split calls, and appending and sequential files. */
#include "file.h"

enum { EACH = 200 };

int main(void)
{
    int rank = start(3), words[3 * EACH + 6], own[3] = {rank, rank, rank};
    MPI_Status status;
    MPI_Request req[EACH];
    MPI_File file = opened(WORLD, "data", NEW);
    view_ints(file, 0, MPI_INT);

    /* No value is lost or written twice, and each rank's keep their order. */
    for (int i = 0; i < EACH; i++) {
        words[i] = 3 * i + rank;
        OK(i % 5 ? MPI_File_iwrite_shared(file, &words[i], 1, MPI_INT, &req[i])
                 : (req[i] = MPI_REQUEST_NULL, MPI_File_write_shared(file, &words[i], 1, MPI_INT, IGNORE)));
    }
    OK(MPI_File_write_ordered_begin(file, own, rank + 1, MPI_INT));
    CHECK_CLASS(MPI_File_write_all_begin(file, own, 1, MPI_INT), MPI_ERR_IO);
    OK(MPI_File_write_ordered_end(file, own, &status));
    OK(MPI_Waitall(EACH, req, MPI_STATUSES_IGNORE));
    CHECK(count_in(&status, MPI_INT) == rank + 1);
    CHECK(asked(MPI_File_get_position_shared, file) == 3 * EACH + 6 && asked(MPI_File_get_position, file) == 0);
    OK(MPI_File_read_all(file, words, 3 * EACH + 6, MPI_INT, IGNORE));
    for (int i = 0, next[3] = {0}; i < 3 * EACH; i++)
        CHECK(words[i] / 3 == next[words[i] % 3]++);
    CHECK(!memcmp(&words[3 * EACH], (int[]){0, 1, 1, 2, 2, 2}, 6 * sizeof(int)));

    OK(MPI_File_seek_shared(file, -5, MPI_SEEK_END));
    OK(MPI_File_read_shared(file, own, 1, MPI_INT, IGNORE));
    CHECK(sum_over(WORLD, own[0]) == 1 + 1 + 2);
    OK(MPI_File_seek_shared(file, -2, MPI_SEEK_CUR));
    OK(MPI_File_read_ordered(file, own, 3, MPI_INT, &status));
    CHECK(count_in(&status, MPI_INT) == (rank == 0 ? 3 : rank == 1) && (rank || own[0] == 1));

    OK(MPI_File_seek(file, -4, MPI_SEEK_CUR));
    OK(MPI_File_read_all_begin(file, words, 9, MPI_INT));
    OK(MPI_File_read_all_end(file, words, &status));
    CHECK(count_in(&status, MPI_INT) == 4 && words[0] == 1 && words[3] == 2);
    view_ints(file, 4 * rank, every(4, MPI_INT));
    CHECK(asked(MPI_File_get_position_shared, file) == 0 && asked(MPI_File_get_position, file) == 0);
    OK(MPI_File_seek(file, 0, MPI_SEEK_END));
    CHECK(asked(MPI_File_get_position, file) == (rank < 2 ? 152 : 151));
    OK(MPI_File_close(&file));

    file = opened(WORLD, "data", MPI_MODE_RDWR | MPI_MODE_APPEND);
    CHECK(asked(MPI_File_get_position, file) == sizeof words);
    CHECK(asked(MPI_File_get_position_shared, file) == sizeof words);
    OK(MPI_File_close(&file));

    MPI_Offset disp;
    MPI_Datatype etype, filetype;
    char datarep[MPI_MAX_DATAREP_STRING];
    int amode = MPI_MODE_WRONLY | MPI_MODE_APPEND | MPI_MODE_SEQUENTIAL | MPI_MODE_DELETE_ON_CLOSE, got;
    file = opened(WORLD, "data", amode);
    OK(MPI_File_get_amode(file, &got));
    CHECK(got == amode);
    CHECK_CLASS(MPI_File_write(file, own, 1, MPI_INT, IGNORE), MPI_ERR_UNSUPPORTED_OPERATION);
    CHECK_CLASS(MPI_File_seek(file, 0, MPI_SEEK_SET), MPI_ERR_UNSUPPORTED_OPERATION);
    OK(MPI_File_write_shared(file, own, rank, MPI_INT, IGNORE));
    view_ints(file, MPI_DISPLACEMENT_CURRENT, MPI_INT);
    OK(MPI_File_get_view(file, &disp, &etype, &filetype, datarep));
    CHECK(disp == sizeof words + 12 && etype == MPI_INT && filetype == MPI_INT && !strcmp(datarep, "native"));
    OK(MPI_File_write_ordered(file, own, 1, MPI_INT, IGNORE));
    CHECK(length_of("data") == disp + 12);
    OK(MPI_File_close(&file));
    return finish(0);
}
