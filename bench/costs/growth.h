/* Compares the processor time of some work at two sizes. These programs are timed, and so are no tests. */
#include "../../tests/cases/check.h"

/* A cost that grows with the square takes a hundred times as long. Caches and logarithms add less. */
static void grows_linearly(const char *name, void (*work)(int size), int size)
{
    double seconds[2];
    for (int run = 0; run < 2; run++) {
        OK(MPI_Barrier(MPI_COMM_WORLD));
        clock_t began = clock();
        work(run ? 10 * size : size);
        seconds[run] = (double)(clock() - began) / CLOCKS_PER_SEC;
    }
    if (rank_in(MPI_COMM_WORLD) == 0)
        fprintf(stderr, "%-24s %7d: %.4f s, ten times as many: %.4f s\n", name, size, seconds[0], seconds[1]);
    CHECK(seconds[1] < 30 * seconds[0] || seconds[1] < 0.1);
}

#define GROWS_LINEARLY(work, size) grows_linearly(#work, work, size)
