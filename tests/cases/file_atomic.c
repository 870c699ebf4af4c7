/* ranks: 2
 * In atomic mode a strided access is whole to every other. A request that waits for a lock stays
 * pending through a revoke, since its buffer may still be written. */
#include "file.h"

enum { WORDS = 300 };

int main(void)
{
    int rank = start(2), words[WORDS], flag = 0;
    MPI_Request req;
    MPI_File file = opened(WORLD, "data", SCRATCH);
    view_ints(file, 0, every(2, MPI_INT));
    set_hint(file, "ind_rd_buffer_size", "1");
    OK(MPI_File_set_atomicity(file, 1));
    OK(MPI_File_get_atomicity(file, &flag));
    CHECK(flag);

    for (int round = 0; round < 100; round++) {
        for (int i = 0; i < WORDS; i++)
            words[i] = 1 + 2 * round + rank;
        OK(MPI_File_write_at(file, 0, words, WORDS, MPI_INT, IGNORE));
        OK(MPI_File_read_at(file, 0, words, WORDS, MPI_INT, IGNORE));
        for (int i = 0; i < WORDS; i++)
            CHECK(words[i] == words[0]);
    }
    OK(MPI_File_sync(file));
    OK(MPI_Barrier(WORLD));

    if (rank == 0) {
        int fd = open("data", O_RDWR);
        CHECK(fcntl(fd, F_SETLK, &(struct flock){.l_type = F_WRLCK, .l_start = 8, .l_len = 1}) == 0);
        words[1] = 0;
        OK(MPI_File_iread_at(file, 0, words, WORDS, MPI_INT, &req));
        OK(MPIX_File_revoke(file));
        CHECK(is_pending(req) && words[1] == 0);
        close(fd);
        OK(MPI_Wait(&req, IGNORE));
        CHECK(words[1] == words[0]);
    }
    OK(MPI_Barrier(WORLD));
    OK(MPI_File_close(&file));
    return finish(0);
}
