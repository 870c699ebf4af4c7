/* ranks: 2
 * An access may span attached regions that touch, and empty ones overlap nothing. Some calls that the standard leaves
 * open, and other MPIs accept, are accepted. */
#include "check.h"

enum { PIECES = 5, COUNT = 10 * PIECES };

int main(void)
{
    int rank = start(2), peer = 1 - rank, array[COUNT] = {0}, ones[COUNT], got[COUNT];
    MPI_Win win;
    MPI_Aint mine, at;
    OK(MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win));
    OK(MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN));
    for (int i = 0; i < PIECES; i++) {
        int *piece = array + i * 3 % PIECES * 10;
        OK(MPI_Win_attach(win, piece, 0));
        OK(MPI_Win_attach(win, piece, 10 * sizeof(int)));
        OK(MPI_Win_attach(win, piece + 5, 0));
        OK(MPI_Win_attach(win, NULL, 0));
    }
    OK(MPI_Get_address(array, &mine));
    OK(MPI_Sendrecv(&mine, 1, MPI_AINT, peer, 0, &at, 1, MPI_AINT, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
    for (int i = 0; i < COUNT; i++)
        ones[i] = 1;
    OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, peer, 0, win));
    OK(MPI_Put(ones, COUNT, MPI_INT, peer, at, COUNT, MPI_INT, win));
    OK(MPI_Win_flush(peer, win));
    OK(MPI_Accumulate(ones, COUNT, MPI_INT, peer, at, COUNT, MPI_INT, MPI_SUM, win));
    OK(MPI_Accumulate(ones, sizeof ones, MPI_BYTE, peer, at, sizeof ones, MPI_BYTE, MPI_SUM, win));
    OK(MPI_Win_flush(peer, win));
    OK(MPI_Get(got, COUNT, MPI_INT, peer, at, COUNT, MPI_INT, win));
    OK(MPI_Win_flush(rank, win));
    OK(MPI_Win_unlock(peer, win));
    for (int i = 0; i < COUNT; i++)
        CHECK(got[i] == 3);

    OK(MPI_Barrier(MPI_COMM_WORLD));
    for (int i = 0; i < 2; i++)
        OK(MPI_Win_detach(win, array + 20));
    CHECK_CLASS(MPI_Win_detach(win, array + 20), MPI_ERR_BASE);
    OK(MPI_Win_detach(win, array + 5));
    OK(MPI_Win_detach(win, NULL));
    OK(MPI_Barrier(MPI_COMM_WORLD));
    OK(MPI_Win_lock_all(0, win));
    OK(MPI_Get(got, 20, MPI_INT, peer, at, 20, MPI_INT, win));
    OK(MPI_Win_flush(peer, win));
    OK(MPI_Get(got, 21, MPI_INT, peer, at, 21, MPI_INT, win));
    CHECK_CLASS(MPI_Win_flush(peer, win), MPI_ERR_RMA_RANGE);
    OK(MPI_Win_unlock_all(win));
    OK(MPI_Win_free(&win));

    /* The target's count is only room. */
    OK(MPI_Win_create(array, sizeof array, sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &win));
    OK(MPI_Win_fence(0, win));
    OK(MPI_Put(ones, 1, MPI_INT, peer, COUNT - 1, 2, MPI_INT, win));
    OK(MPI_Win_fence(0, win));
    CHECK(array[COUNT - 1] == 1);
    OK(MPI_Win_free(&win));
    return finish(0);
}
