/* ranks: 4
 * A waiting lock gets its turn, however the others poll; and a waiting writer does not deadlock readers that wait for
 * each other. */
#include "windows.h"

enum poll { SHARED, ALL, EXCLUSIVE, POLLS };

static void poll_until_set(struct window *w, enum poll how)
{
    for (int seen = 0; !seen;) {
        OK(how == ALL ? MPI_Win_lock_all(0, w->win)
                      : MPI_Win_lock(how == SHARED ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, 0, 0, w->win));
        OK(MPI_Get(&seen, 1, MPI_INT, 0, w->start[0], 1, MPI_INT, w->win));
        nap_ms(3);
        OK(how == ALL ? MPI_Win_unlock_all(w->win) : MPI_Win_unlock(0, w->win));
    }
}

static void set(struct window *w, int mode, int value)
{
    nap_ms(10);
    OK(MPI_Win_lock(mode, 0, 0, w->win));
    OK(MPI_Put(&value, 1, MPI_INT, 0, w->start[0], 1, MPI_INT, w->win));
    OK(MPI_Win_unlock(0, w->win));
}

int main(void)
{
    int rank = start(4);
    for (int setter = 0; setter < 4; setter += 3) {
        for (enum poll how = 0; how < POLLS; how++) {
            for (int is_reader = 0; is_reader <= (how == EXCLUSIVE); is_reader++) {
                struct window w = open_window(setter ? ALLOCATED : PRIVATE, sizeof(int), MPI_COMM_WORLD);
                if (rank == setter)
                    set(&w, is_reader ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, 1);
                else
                    poll_until_set(&w, how);
                close_window(&w);
            }
        }
    }
    for (int late = 1; late < 4; late += 2) {
        struct window w = open_window(ALLOCATED, sizeof(int), MPI_COMM_WORLD);
        if (rank == 0)
            OK(MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w.win));
        OK(MPI_Barrier(MPI_COMM_WORLD));
        if (rank == 0) {
            OK(MPI_Recv(NULL, 0, MPI_INT, late, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
            OK(MPI_Win_unlock(0, w.win));
        } else if (rank == 2) {
            set(&w, MPI_LOCK_EXCLUSIVE, 2);
        } else if (rank == late) {
            nap_ms(10);
            set(&w, MPI_LOCK_SHARED, 1);
            OK(MPI_Send(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD));
        }
        OK(MPI_Barrier(MPI_COMM_WORLD));
        CHECK(rank != 0 || *(int *)w.base == 2);
        close_window(&w);
    }
    /* MPI_Win_lock_all holds every rank from its return on, so a writer can't take one and then wait for another. */
    struct window w = open_window(ALLOCATED, sizeof(int), MPI_COMM_WORLD);
    int value = 1;
    if (rank == 3)
        OK(MPI_Win_lock_all(0, w.win));
    OK(MPI_Barrier(MPI_COMM_WORLD));
    if (rank == 0) {
        OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w.win));
        OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 3, 0, w.win));
        OK(MPI_Put(&value, 1, MPI_INT, 0, 0, 1, MPI_INT, w.win));
        OK(MPI_Win_unlock(3, w.win));
        OK(MPI_Win_unlock(0, w.win));
    } else if (rank == 3) {
        nap_ms(20);
        OK(MPI_Get(&value, 1, MPI_INT, 0, 0, 1, MPI_INT, w.win));
        OK(MPI_Win_unlock_all(w.win));
        CHECK(value == 0);
    }
    close_window(&w);
    return finish(0);
}
