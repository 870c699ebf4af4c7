/* ranks: 6  flags: --with-ft ulfm
 * Three ranks are killed by timers, wherever they then are in a loop of messages, collectives,
 * constructors and windows. Every call that succeeds is right, nothing hangs, and the survivors agree. */
#define _GNU_SOURCE
#include "check.h"

enum { RANKS = 6, SURVIVORS = 3, BIG = 100000 };
static int out[BIG], in[BIG];

/* Leaves the step at a fault. Any other error is the library's. */
#define TRY(call)                                                                \
    do {                                                                         \
        int class_ = class_of(call);                                             \
        CHECK(class_ == MPI_SUCCESS || class_ == MPIX_ERR_PROC_FAILED || class_ == MPIX_ERR_REVOKED); \
        if (class_ != MPI_SUCCESS)                                               \
            return 0;                                                            \
    } while (0)

struct made { MPI_Comm dup, split; MPI_Win win; };

static int step(MPI_Comm comm, int serial, struct made *made)
{
    static long private;
    int rank = rank_in(comm), size = size_of(comm), next = (rank + 1) % size, prev = (rank + size - 1) % size, sum;
    int count = serial % 3 ? 1 : BIG;
    long *cell = &private, word = serial + rank;
    TRY(MPI_Comm_dup(comm, &made->dup));
    out[count - 1] = serial + rank;
    TRY(MPI_Sendrecv(out, count, MPI_INT, next, 0, in, count, MPI_INT, prev, 0, made->dup, MPI_STATUS_IGNORE));
    CHECK(in[count - 1] == serial + prev);
    TRY(MPI_Comm_split(made->dup, rank % 2, 0, &made->split));
    TRY(MPI_Allreduce(&(int){1}, &sum, 1, MPI_INT, MPI_SUM, made->split));
    CHECK(sum == (size + 1 - rank % 2) / 2);
    TRY(serial % 2 ? MPI_Win_allocate(sizeof word, 1, MPI_INFO_NULL, comm, &cell, &made->win)
                   : MPI_Win_create(cell, sizeof word, 1, MPI_INFO_NULL, comm, &made->win));
    OK(MPI_Win_set_errhandler(made->win, MPI_ERRORS_RETURN));
    TRY(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, made->win));
    TRY(MPI_Put(&word, 1, MPI_LONG, next, 0, 1, MPI_LONG, made->win));
    TRY(MPI_Win_unlock(next, made->win));
    TRY(MPI_Barrier(comm));
    CHECK(*cell == serial + prev);
    return 1;
}

static void die_soon(unsigned seed)
{
    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    srand(seed);
    CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
    CHECK(timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 1 + rand() % 30000000}, NULL) == 0);
}

int main(int argc, char **argv)
{
    MPI_Comm comm, shrunk;
    int world_rank = start(RANKS), seed = argc > 1 ? atoi(argv[1]) : 1;
    /* A duplicate would fail in a rank that is still making it when the first one dies. */
    OK(MPIX_Comm_shrink(MPI_COMM_WORLD, &comm));
    if (world_rank % 2 == 0)
        die_soon(seed * RANKS + world_rank);

    for (int serial = 0; size_of(comm) > SURVIVORS; serial++) {
        struct made made = {MPI_COMM_NULL, MPI_COMM_NULL, MPI_WIN_NULL};
        int is_well = step(comm, serial, &made);
        if (!is_well) {
            OK(MPIX_Comm_revoke(comm));
            OK(made.dup == MPI_COMM_NULL ? MPI_SUCCESS : MPIX_Comm_revoke(made.dup));
            OK(made.split == MPI_COMM_NULL ? MPI_SUCCESS : MPIX_Comm_revoke(made.split));
            OK(made.win == MPI_WIN_NULL ? MPI_SUCCESS : MPIX_Win_revoke(made.win));
        }
        is_well = MPIX_Comm_agree(comm, &is_well) == MPI_SUCCESS && is_well;
        OK(made.win == MPI_WIN_NULL ? MPI_SUCCESS : MPI_Win_free(&made.win));
        OK(made.split == MPI_COMM_NULL ? MPI_SUCCESS : MPI_Comm_free(&made.split));
        OK(made.dup == MPI_COMM_NULL ? MPI_SUCCESS : MPI_Comm_free(&made.dup));
        if (!is_well) {
            OK(MPIX_Comm_shrink(comm, &shrunk));
            OK(MPI_Comm_free(&comm));
            comm = shrunk;
        }
    }
    CHECK(sum_over(comm, world_rank) == 1 + 3 + 5);
    return finish(1u << 0 | 1u << 2 | 1u << 4);
}
