/* ranks: 3
 * The shared pointer needs nothing of the file system and nothing of rank 0, and moves as a call is made. */
#include "file.h"

enum { EACH = 20 };

int main(void)
{
    int rank = start(3), words[3 * EACH], back[3 * EACH + 1], seen[3] = {0};
    char folder[16], name[32];
    MPI_Request req[EACH];
    enter_new_folder();

    /* Each rank reaches the file by a link in a folder of its own, where no other name appears. */
    sprintf(folder, "rank%d", rank);
    sprintf(name, "%s/log", folder);
    CHECK(mkdir(folder, 0700) == 0 && symlink("../log", name) == 0 && chmod(folder, 0500) == 0);
    MPI_File file = opened(WORLD, name, NEW);
    for (int i = 0; i < EACH; i++)
        OK(MPI_File_write_shared(file, &rank, 1, MPI_INT, IGNORE));
    OK(MPI_File_sync(file));
    CHECK(entries(folder, "") == 3 && chmod(folder, 0700) == 0);
    CHECK(slurp("log", back, sizeof back) == sizeof words);
    for (int i = 0; i < 3 * EACH; i++)
        seen[back[i]]++;
    CHECK(seen[0] == EACH && seen[1] == EACH && seen[2] == EACH);

    /* Nonblocking writes that messages put in order lie in that order. */
    OK(MPI_File_seek_shared(file, 0, MPI_SEEK_SET));
    for (int i = 0; i < EACH; i++) {
        if (i || rank)
            hear((rank + 2) % 3);
        words[i] = 3 * i + rank;
        OK(MPI_File_iwrite_shared(file, &words[i], 1, MPI_INT, &req[i]));
        if (i < EACH - 1 || rank < 2)
            tell((rank + 1) % 3);
    }
    OK(MPI_Waitall(EACH, req, MPI_STATUSES_IGNORE));
    OK(MPI_File_sync(file));
    CHECK(slurp("log", back, sizeof back) == sizeof words);
    for (int i = 0; i < 3 * EACH; i++)
        CHECK(back[i] == i);

    /* It moves while rank 0 computes. */
    OK(MPI_Barrier(WORLD));
    for (int i = 0; rank && i < EACH; i++)
        OK(MPI_File_write_shared(file, &rank, 1, MPI_INT, IGNORE));
    UNTIL(length_of("log") == 5 * EACH * sizeof(int));

    /* It counts the same bytes for ranks whose etypes differ. */
    MPI_Datatype etype = rank == 1 ? MPI_BYTE : MPI_INT;
    OK(MPI_File_set_view(file, 0, etype, etype, "native", MPI_INFO_NULL));
    OK(MPI_File_write_ordered(file, &rank, 1, MPI_INT, IGNORE));
    OK(MPI_File_write_shared(file, (int[]){7}, 1, MPI_INT, IGNORE));
    OK(MPI_File_sync(file));
    CHECK(asked(MPI_File_get_position_shared, file) == (rank == 1 ? 24 : 6));
    CHECK(slurp("log", back, 28) == 28 && !memcmp(back, (int[]){0, 1, 2, 7, 7, 7, 6}, 28));
    OK(MPI_File_close(&file));
    return finish(0);
}
