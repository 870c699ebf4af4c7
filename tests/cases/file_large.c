/* ranks: 1
 * Counts and offsets beyond 32 bits, and strided memory that is larger than the library's stage. */
#define _DEFAULT_SOURCE
#include "file.h"
#include <sys/mman.h>

enum { WORDS = 2500000 };

int main(void)
{
    start(1);
    MPI_Count count = (1LL << 32) + 5, moved;
    MPI_Status status;
    void *zeros = mmap(NULL, count, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(zeros != MAP_FAILED);
    MPI_File file = opened(WORLD, "/dev/null", MPI_MODE_WRONLY);
    OK(MPI_File_write_all_c(file, zeros, count, MPI_BYTE, &status));
    OK(MPI_Get_count_c(&status, MPI_BYTE, &moved));
    CHECK(moved == count && asked(MPI_File_get_position, file) == count);
    OK(MPI_File_close(&file));

    static int words[2 * WORDS], back[2 * WORDS + 2];
    for (int i = 0; i < 2 * WORDS; i++)
        words[i] = i;
    for (int portable = 0; portable < 2; portable++) {
        file = opened(WORLD, "data", SCRATCH);
        OK(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, portable ? "external32" : "native", MPI_INFO_NULL));
        OK(MPI_File_write_at(file, count, words, WORDS, every(2, MPI_INT), IGNORE));
        CHECK(asked(MPI_File_get_size, file) == 4 * (count + WORDS));
        memset(back, 0, sizeof back);
        OK(MPI_File_read_at(file, count, back, WORDS + 1, every(2, MPI_INT), &status));
        CHECK(count_in(&status, MPI_INT) == WORDS);
        for (int i = 0; i < 2 * WORDS; i++)
            CHECK(back[i] == (i % 2 ? 0 : i));
        OK(MPI_File_close(&file));
    }
    return finish(0);
}
