/* ranks: 4  flags: --with-ft ulfm
 * A dead rank's memory goes back to the system, but that of a shared window only when the survivors have freed it. */
#include "pool.h"

enum { MIB = 1 << 20, PART = 12 * MIB };

static void await_pool_below(long mib)
{
    while (pool_mib() >= mib)
        nap_ms(1);
}

int main(void)
{
    int rank = start(4), unit;
    MPI_Aint bytes = rank == 0 ? 32 * MIB : 0;
    char *own, *allocated, *part, *first;
    MPI_Comm node, survivors;
    MPI_Win created, window, shared;
    OK(MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node));
    int is_neighbour = sum_over(node, rank == 0), parts = size_of(node);
    OK(MPI_Alloc_mem(bytes, MPI_INFO_NULL, &own));
    OK(MPI_Win_create(own, bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &created));
    OK(MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &allocated, &window));
    OK(MPI_Win_allocate_shared(PART, 1, MPI_INFO_NULL, node, &part, &shared));
    OK(MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN));
    OK(MPI_Win_set_errhandler(shared, MPI_ERRORS_RETURN));
    OK(MPI_Win_shared_query(shared, 0, &(MPI_Aint){0}, &unit, &first));
    memset(own, 1, bytes), memset(allocated, 1, bytes), memset(part, rank + 1, PART);
    OK(MPI_Barrier(MPI_COMM_WORLD));

    kill_rank(MPI_COMM_WORLD, 0);
    OK(MPIX_Comm_shrink(MPI_COMM_WORLD, &survivors));
    await_pool_below(parts * PART / MIB + 8);
    CHECK(part[0] == rank + 1 && part[PART - 1] == rank + 1 && (!is_neighbour || first[PART - 1] == 1));
    CHECK_CLASS(MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window), MPIX_ERR_PROC_FAILED);
    OK(MPI_Barrier(survivors));
    OK(MPI_Win_free(&shared));
    await_pool_below(8);
    return finish(1);
}
