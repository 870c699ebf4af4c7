/* What the cases of MPIX_Comm_repair share. */
#define _GNU_SOURCE
#include "../cases/check.h"

/* Starts MPI, and gives a replacement its part in the repaired communicator, and others a duplicate of the world. */
static inline MPI_Comm enter(int ranks, int *is_replacement)
{
    MPI_Comm comm;
    int rank = start(ranks);
    OK(MPIX_Comm_get_repaired(&comm));
    *is_replacement = comm != MPI_COMM_NULL;
    if (!*is_replacement)
        OK(MPI_Comm_dup(MPI_COMM_WORLD, &comm));
    OK(MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN));
    CHECK(rank_in(comm) == rank && size_of(comm) == ranks);
    return comm;
}

static inline void repair(MPI_Comm *comm)
{
    MPI_Comm next;
    OK(MPIX_Comm_repair(*comm, &next));
    OK(MPI_Comm_free(comm));
    *comm = next;
}

/* The process id of a rank's daemon, as every member learns it. */
static inline int daemon_of(MPI_Comm comm, int rank)
{
    int pid = getppid();
    OK(MPI_Bcast(&pid, 1, MPI_INT, rank, comm));
    return pid;
}

static inline int neighbours_in(MPI_Comm comm)
{
    MPI_Comm node;
    OK(MPI_Comm_split_type(comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node));
    int size = size_of(node);
    OK(MPI_Comm_free(&node));
    return size;
}

/* Messages, collectives and windows, of lengths that take different ways. */
static inline void exercise(MPI_Comm comm, int longest)
{
    int rank = rank_in(comm), size = size_of(comm), left = (rank + size - 1) % size, right = (rank + 1) % size;
    int *mine = malloc(longest * sizeof(int)), *theirs = malloc(longest * sizeof(int) * size), *part;
    for (int count = 1; count <= longest; count *= 16) {
        for (int i = 0; i < count; i++)
            mine[i] = i + rank;
        OK(MPI_Sendrecv(mine, count, MPI_INT, right, 0, theirs, count, MPI_INT, left, 0, comm, MPI_STATUS_IGNORE));
        CHECK(theirs[count - 1] == count - 1 + left);
        OK(MPI_Allreduce(mine, theirs, count, MPI_INT, MPI_SUM, comm));
        CHECK(theirs[count - 1] == (count - 1) * size + size * (size - 1) / 2);
        OK(MPI_Scan(mine, theirs, count, MPI_INT, MPI_SUM, comm));
        CHECK(theirs[0] == rank * (rank + 1) / 2);
        OK(MPI_Allgather(mine, count, MPI_INT, theirs, count, MPI_INT, comm));
        for (int r = 0; r < size; r++)
            CHECK(theirs[r * count + count - 1] == count - 1 + r);
        OK(MPI_Gather(mine, count, MPI_INT, memset(theirs, 0, sizeof(int) * count * size), count, MPI_INT, size - 1, comm));
        for (int r = 0; rank == size - 1 && r < size; r++)
            CHECK(theirs[r * count] == r);
        OK(MPI_Bcast(mine, count, MPI_INT, 1 % size, comm));
        CHECK(mine[count - 1] == count - 1 + 1 % size);
    }
    MPI_Win win;
    OK(MPI_Win_allocate(longest * sizeof(int), sizeof(int), MPI_INFO_NULL, comm, &part, &win));
    CHECK(part[0] == 0 && part[longest - 1] == 0);
    OK(MPI_Barrier(comm));
    OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, right, 0, win));
    OK(MPI_Put(&rank, 1, MPI_INT, right, longest - 1, 1, MPI_INT, win));
    OK(MPI_Win_unlock(right, win));
    OK(MPI_Barrier(comm));
    CHECK(part[longest - 1] == left);
    OK(MPI_Win_free(&win));
    free(mine), free(theirs);
}

/* A failed check would otherwise be just one more death. */
static inline int leave(MPI_Comm comm)
{
    int rank = rank_in(comm);
    OK(MPI_Barrier(comm));
    OK(MPI_Finalize());
    if (rank == 0)
        passed();
    return 0;
}
