/* ranks: 4
 * Long accumulates, which use vector instructions, lose nothing against each other or against short ones. */
#include "check.h"

enum { RANKS = 4, COUNT = 9000, ROUNDS = 150 };

static void contend(int rank, int is_allocated, int is_fenced)
{
    static double ones[COUNT], former[COUNT], before[COUNT];
    double *memory = calloc(COUNT, sizeof *memory), *own = memory, one = 1, old;
    MPI_Datatype evens;
    MPI_Win win;
    OK(MPI_Type_vector(COUNT / 2, 1, 2, MPI_DOUBLE, &evens));
    OK(MPI_Type_commit(&evens));
    if (is_allocated)
        OK(MPI_Win_allocate(sizeof ones, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &win));
    else
        OK(MPI_Win_create(memory, sizeof ones, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &win));
    for (int i = 0; i < COUNT; i++)
        ones[i] = 1, before[i] = -1;
    OK(is_fenced ? MPI_Win_fence(0, win) : MPI_Win_lock_all(0, win));
    for (int round = 0; round < ROUNDS; round++) {
        OK(MPI_Accumulate(ones, COUNT, MPI_DOUBLE, 0, 0, COUNT, MPI_DOUBLE, MPI_SUM, win));
        for (int i = 0; i < 20; i++)
            OK(MPI_Accumulate(&one, 1, MPI_DOUBLE, 0, 1, 1, MPI_DOUBLE, MPI_SUM, win));
        OK(MPI_Accumulate(ones, COUNT / 2, MPI_DOUBLE, 0, 0, 1, evens, MPI_SUM, win));
        OK(MPI_Fetch_and_op(&one, &old, MPI_DOUBLE, 0, 3, MPI_SUM, win));
        if (round % 10 != 0)
            continue;
        OK(MPI_Get_accumulate(ones, COUNT, MPI_DOUBLE, former, COUNT, MPI_DOUBLE, 0, 0, COUNT, MPI_DOUBLE, MPI_SUM, win));
        OK(is_fenced ? MPI_Win_fence(0, win) : MPI_Win_flush(0, win));
        CHECK(former[3] > old);
        for (int i = 0; i < COUNT; i++)
            CHECK(former[i] > before[i] && (before[i] = former[i]) > round);
    }
    OK(is_fenced ? MPI_Win_fence(0, win) : MPI_Win_unlock_all(win));
    OK(MPI_Barrier(MPI_COMM_WORLD));
    for (int i = 0; i < COUNT && rank == 0; i++)
        CHECK(memory[i] == RANKS * (ROUNDS * (1 + (i % 2 == 0) + 20 * (i == 1) + (i == 3)) + ROUNDS / 10));
    OK(MPI_Win_free(&win));
    OK(MPI_Type_free(&evens));
    free(own);
}

/* The operand is in the window too, and overlaps the target. */
static void replace_from_own_part(int rank)
{
    short *memory;
    MPI_Win win;
    OK(MPI_Win_allocate(2 * COUNT, 2, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &win));
    for (int i = 0; i < COUNT; i++)
        memory[i] = i;
    OK(MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, win));
    OK(MPI_Accumulate(memory, COUNT - 3, MPI_SHORT, rank, 3, COUNT - 3, MPI_SHORT, MPI_REPLACE, win));
    OK(MPI_Win_unlock(rank, win));
    for (int i = 3; i < COUNT; i++)
        CHECK(memory[i] == i - 3);
    OK(MPI_Win_free(&win));
}

int main(void)
{
    int rank = start(RANKS);
    for (int kind = 0; kind < 4; kind++)
        contend(rank, kind % 2, kind / 2);
    replace_from_own_part(rank);
    return finish(0);
}
