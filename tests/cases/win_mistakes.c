/* ranks: 2
 * Each misuse of a window gives its error class and leaves the window working. */
#include "windows.h"

int main(void)
{
    int peer = 1 - start(2);
    long word = 5;
    void *base;
    MPI_Win none;
    CHECK_CLASS(MPI_Win_allocate(-1, 1, MPI_INFO_NULL, MPI_COMM_SELF, &base, &none), MPI_ERR_SIZE);
    CHECK_CLASS(MPI_Win_allocate(8, 0, MPI_INFO_NULL, MPI_COMM_SELF, &base, &none), MPI_ERR_DISP);
    CHECK_CLASS(MPI_Win_allocate(1L << 60, 1, MPI_INFO_NULL, MPI_COMM_SELF, &base, &none), MPI_ERR_NO_MEM);
    CHECK_CLASS(MPI_Free_mem(&word), MPI_ERR_BASE);

    for (enum kind kind = 0; kind < KINDS; kind++) {
        struct window w = open_window(kind, sizeof word, MPI_COMM_WORLD);
        MPI_Aint at = w.start[peer];
        CHECK_CLASS(MPI_Put(&word, 1, MPI_LONG, peer, at, 1, MPI_LONG, w.win), MPI_ERR_RMA_SYNC);
        CHECK_CLASS(MPI_Win_unlock(peer, w.win), MPI_ERR_RMA_SYNC);
        CHECK_CLASS(MPI_Win_unlock_all(w.win), MPI_ERR_RMA_SYNC);
        CHECK_CLASS(MPI_Win_flush(peer, w.win), MPI_ERR_RMA_SYNC);
        CHECK_CLASS(MPI_Win_complete(w.win), MPI_ERR_RMA_SYNC);
        CHECK_CLASS(MPI_Win_wait(w.win), MPI_ERR_RMA_SYNC);
        CHECK_CLASS(MPI_Win_lock(MPI_LOCK_SHARED, 2, 0, w.win), MPI_ERR_RANK);
        CHECK_CLASS(MPI_Win_lock(-5, peer, 0, w.win), MPI_ERR_LOCKTYPE);
        CHECK_CLASS(MPI_Win_attach(w.win, w.base, 1), kind == DYNAMIC ? MPI_ERR_RMA_ATTACH : MPI_ERR_RMA_FLAVOR);

        OK(MPI_Win_lock(MPI_LOCK_SHARED, peer, 0, w.win));
        CHECK_CLASS(MPI_Win_lock(MPI_LOCK_SHARED, peer, 0, w.win), MPI_ERR_RMA_SYNC);
        CHECK_CLASS(MPI_Win_lock_all(0, w.win), MPI_ERR_RMA_SYNC);
        CHECK_CLASS(MPI_Win_fence(0, w.win), MPI_ERR_RMA_SYNC);
        CHECK_CLASS(MPI_Win_free(&w.win), MPI_ERR_RMA_SYNC);
        CHECK_CLASS(MPI_Accumulate(&word, 1, MPI_DOUBLE, peer, at, 1, MPI_DOUBLE, MPI_BXOR, w.win), MPI_ERR_OP);
        CHECK_CLASS(MPI_Accumulate(&word, 1, MPI_DOUBLE, peer, at, 1, MPI_LONG, MPI_SUM, w.win), MPI_ERR_TYPE);
        for (int shift = -1; shift <= 1; shift += 2) {
            int code = MPI_Put(&word, 1, MPI_LONG, peer, at + shift, 1, MPI_LONG, w.win);
            CHECK_CLASS(code ? code : MPI_Win_flush(peer, w.win), MPI_ERR_RMA_RANGE);
        }
        OK(MPI_Put(&word, 1, MPI_LONG, MPI_PROC_NULL, 99, 1, MPI_LONG, w.win));
        OK(MPI_Put(&word, 1, MPI_LONG, peer, at, 1, MPI_LONG, w.win));
        OK(MPI_Win_unlock(peer, w.win));
        OK(MPI_Barrier(MPI_COMM_WORLD));
        CHECK(*(long *)w.base == word);
        close_window(&w);
    }
    return finish(0);
}
