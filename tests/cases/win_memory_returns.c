/* ranks: 1
 * Freed memory goes back to the system, from blocks of any size and in any order, and what is in use stays. */
#include "pool.h"

enum { TOTAL = 48 << 20 };

int main(void)
{
    start(1);
    for (long size = 1000; size < TOTAL; size *= 30) {
        long blocks = TOTAL / size;
        char **at = malloc(blocks * sizeof *at);
        for (long i = 0; i < blocks; i++) {
            OK(MPI_Alloc_mem(size, MPI_INFO_NULL, &at[i]));
            memset(at[i], (char)i, size);
        }
        CHECK(pool_mib() >= 24);
        for (long first = 0; first < 3; first++) {
            for (long i = first; i < blocks; i += 3) {
                CHECK(at[i][0] == (char)i && at[i][size - 1] == (char)i);
                OK(MPI_Free_mem(at[i]));
            }
        }
        CHECK(pool_mib() <= 9);
        CHECK_CLASS(MPI_Free_mem(at[0]), MPI_ERR_BASE);
        free(at);
    }
    MPI_Win wins[1000];
    for (int i = 0; i < 1000; i++) {
        char *base;
        OK(MPI_Win_allocate(TOTAL / 1000, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &wins[i]));
        memset(base, 1, TOTAL / 1000);
    }
    for (int i = 0; i < 1000; i++)
        OK(MPI_Win_free(&wins[i]));
    CHECK(pool_mib() <= 20);
    return finish(0);
}
