/* ranks: 3
 * MPI_PROC_NULL stands for the lowest rank that has memory, also on a node that can't reach it. */
#include "check.h"

int main(void)
{
    int rank = start(3), unit;
    char *base, *named, *first;
    MPI_Aint named_bytes, first_bytes;
    MPI_Win win;
    OK(MPI_Win_allocate(8 * rank, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win));
    OK(MPI_Win_shared_query(win, 1, &named_bytes, &unit, &named));
    OK(MPI_Win_shared_query(win, MPI_PROC_NULL, &first_bytes, &unit, &first));
    CHECK(first == named && first_bytes == named_bytes && (rank != 1 || (first == base && first_bytes == 8)));
    OK(MPI_Win_free(&win));
    return finish(0);
}
