/* ranks: 3
 * Reducing one column of a large matrix costs the memory of the column, not that of the matrix. */
#define _GNU_SOURCE
#include "check.h"
#include <sys/mman.h>
#include <sys/resource.h>

enum { ROWS = 256, COLUMNS = 1 << 19 };

static void add(void *in, void *inout, int *count, MPI_Datatype *type)
{
    (void)type;
    for (size_t row = 0; row < (size_t)ROWS * *count; row++)
        ((double *)inout)[row * COLUMNS] += ((double *)in)[row * COLUMNS];
}

static double *column_of(double value)
{
    size_t bytes = 3 * sizeof(double) * ROWS * COLUMNS;
    double *matrix = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(matrix != MAP_FAILED);
    madvise(matrix, bytes, MADV_NOHUGEPAGE);
    for (size_t row = 0; row < 3 * ROWS; row++)
        matrix[row * COLUMNS] = value;
    return matrix;
}

int main(void)
{
    int rank = start(3);
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Datatype rows, column;
    MPI_Op own;
    struct rusage usage;
    OK(MPI_Type_vector(ROWS, 1, COLUMNS, MPI_DOUBLE, &rows));
    OK(MPI_Type_create_resized(rows, 0, sizeof(double) * ROWS * COLUMNS, &column));
    OK(MPI_Type_commit(&column));
    OK(MPI_Op_create(add, 0, &own));
    for (int is_own = 0; is_own < 2; is_own++) {
        MPI_Op op = is_own ? own : MPI_SUM;
        double *ones = column_of(1), *sums[] = {column_of(1), column_of(0), column_of(0), column_of(0), column_of(0)};
        OK(MPI_Allreduce(MPI_IN_PLACE, sums[0], 1, column, op, world));
        OK(MPI_Reduce(ones, sums[1], 1, column, op, 1, world));
        OK(MPI_Reduce_scatter_block(ones, sums[2], 1, column, op, world));
        OK(MPI_Scan(ones, sums[3], 1, column, op, world));
        OK(MPI_Exscan(ones, sums[4], 1, column, op, world));
        double wanted[] = {3, rank == 1 ? 3 : 0, 3, rank + 1, rank};
        for (int i = 0; i < 5; i++)
            CHECK(sums[i][0] == wanted[i] && sums[i][(size_t)(ROWS - 1) * COLUMNS] == wanted[i]);
    }
    getrusage(RUSAGE_SELF, &usage);
    CHECK(usage.ru_maxrss < 200 << 10);
    return finish(0);
}
