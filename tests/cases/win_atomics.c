/* ranks: 4
 * Updates from all ranks at once lose nothing, whichever routes they take: small and large elements,
 * compare-and-swap, and plain puts under an exclusive lock. */
#include "windows.h"
#include <stddef.h>

enum { ROUNDS = 200, RANKS = 4 };

struct cells {
    long double large;
    long counter, swapped, locked;
    struct pair { double value; int index; } best[2];
};

#define AT(field) (w.start[0] + (MPI_Aint)offsetof(struct cells, field))

int main(void)
{
    int rank = start(RANKS);
    for (enum kind kind = 0; kind < KINDS; kind++) {
        struct window w = open_window(kind, sizeof(struct cells), MPI_COMM_WORLD);
        const long one = 1;
        long tickets = 0, seen, guess = 0, wanted;
        struct pair ours[2] = {{10 + rank, rank}, {10 - rank, rank}}, read[2];
        MPI_Request request;

        OK(MPI_Win_lock_all(0, w.win));
        for (int i = 0; i < ROUNDS; i++) {
            OK(MPI_Accumulate(&(long double){1}, 1, MPI_LONG_DOUBLE, 0, AT(large), 1, MPI_LONG_DOUBLE, MPI_SUM, w.win));
            OK(MPI_Fetch_and_op(&one, &seen, MPI_LONG, 0, AT(counter), MPI_SUM, w.win));
            OK(MPI_Win_flush_local(0, w.win));
            tickets += seen;
            for (int won = 0; !won; guess = seen) {
                wanted = guess + 1;
                OK(MPI_Compare_and_swap(&wanted, &guess, &seen, MPI_LONG, 0, AT(swapped), w.win));
                OK(MPI_Win_flush(0, w.win));
                won = seen == guess;
            }
        }
        OK(MPI_Accumulate(ours, 2, MPI_DOUBLE_INT, 0, AT(best), 2, MPI_DOUBLE_INT, MPI_MAXLOC, w.win));
        OK(MPI_Win_flush_all(w.win));
        OK(MPI_Barrier(MPI_COMM_WORLD));
        OK(MPI_Rget_accumulate(NULL, 0, MPI_DOUBLE_INT, read, 2, MPI_DOUBLE_INT, 0, AT(best), 2, MPI_DOUBLE_INT,
                               MPI_NO_OP, w.win, &request));
        OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
        CHECK(read[0].value == 13 && read[0].index == 3 && read[1].value == 10 && read[1].index == 0);
        OK(MPI_Win_unlock_all(w.win));

        for (int i = 0; i < ROUNDS; i++) {
            OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w.win));
            OK(MPI_Get(&seen, 1, MPI_LONG, 0, AT(locked), 1, MPI_LONG, w.win));
            OK(MPI_Win_flush(0, w.win));
            seen++;
            OK(MPI_Put(&seen, 1, MPI_LONG, 0, AT(locked), 1, MPI_LONG, w.win));
            OK(MPI_Win_unlock(0, w.win));
        }
        const long total = RANKS * ROUNDS;
        const struct cells *cells = w.base;
        CHECK(sum_over(MPI_COMM_WORLD, tickets) == total * (total - 1) / 2);
        CHECK(rank != 0 || (cells->large == total && cells->counter == total));
        CHECK(rank != 0 || (cells->swapped == total && cells->locked == total));
        close_window(&w);
    }
    return finish(0);
}
