/* Fills so many MiB on each rank, as the first argument says, with each kind of memory in turn, and accesses the next
 * rank's. A block that is freed must make room for the next. */
#include "../../../tests/cases/check.h"
#include <sys/wait.h>

static int rank, size;

static void pass_on(MPI_Win win, long *base, MPI_Aint bytes)
{
    MPI_Aint last = bytes / sizeof *base - 1;
    long one = 1, sent = rank;
    base[0] = base[last] = 0;
    OK(MPI_Barrier(MPI_COMM_WORLD));
    OK(MPI_Win_lock_all(0, win));
    OK(MPI_Put(&sent, 1, MPI_LONG, (rank + 1) % size, last, 1, MPI_LONG, win));
    for (int target = 0; target < size; target++)
        OK(MPI_Accumulate(&one, 1, MPI_LONG, target, 0, 1, MPI_LONG, MPI_SUM, win));
    OK(MPI_Win_unlock_all(win));
    OK(MPI_Barrier(MPI_COMM_WORLD));
    CHECK(base[0] == size && base[last] == (rank + size - 1) % size);
    OK(MPI_Win_free(&win));
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    OK(MPI_Init(NULL, NULL));
    rank = rank_in(MPI_COMM_WORLD), size = size_of(MPI_COMM_WORLD);
    MPI_Aint bytes = atol(argv[1]) << 20;
    long *base, *blocks[1000];
    MPI_Comm node;
    MPI_Win win;
    int status;

    OK(MPI_Win_allocate(bytes, sizeof *base, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win));
    pass_on(win, base, bytes);

    OK(MPI_Alloc_mem(bytes, MPI_INFO_NULL, &base));
    OK(MPI_Win_create(base, bytes, sizeof *base, MPI_INFO_NULL, MPI_COMM_WORLD, &win));
    pass_on(win, base, bytes);
    pid_t child = fork();
    if (child == 0)
        _exit(base[0]++ != size || MPI_Free_mem(base) != MPI_SUCCESS);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    /* What the child has freed is still the parent's. */
    OK(MPI_Alloc_mem(1 << 20, MPI_INFO_NULL, &blocks[0]));
    CHECK(base[0] == size);
    OK(MPI_Free_mem(blocks[0]));
    OK(MPI_Free_mem(base));

    for (int i = 0; i < 1000; i++)
        OK(MPI_Alloc_mem(bytes / 1000, MPI_INFO_NULL, &blocks[i]));
    for (int i = 0; i < 1000; i++)
        OK(MPI_Free_mem(blocks[i]));

    OK(MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node));
    int neighbours = size_of(node), local = rank_in(node);
    MPI_Aint share = bytes / sizeof *base / neighbours;
    OK(MPI_Win_allocate_shared(share * sizeof *base, sizeof *base, MPI_INFO_NULL, node, &base, &win));
    CHECK(*base == 0);
    *base = local;
    OK(MPI_Win_fence(0, win));
    CHECK(local == 0 || base[-share] == local - 1);
    OK(MPI_Win_free(&win));

    CHECK((base = malloc(bytes)) != NULL);
    OK(MPI_Allreduce(MPI_IN_PLACE, memset(base, 1, 1 << 20), 1 << 20, MPI_INT8_T, MPI_SUM, MPI_COMM_WORLD));
    CHECK(*(char *)base == size);
    OK(MPI_Finalize());
    return 0;
}
