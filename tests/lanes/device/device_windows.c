/* ranks: 2
 * A long put or get moves with no copy, on each kind of window and in each kind of epoch. Its call waits for no one. */
#include "device.h"

enum { BYTES = 2 * MIB + 8, SKEW = 24, SIZE = BYTES + 2 * SKEW };
enum epoch { FENCE, LOCK, REQUEST, FLUSH_LOCAL };

static void access_once(MPI_Win win, MPI_Aint place, char *ours, int is_get, enum epoch epoch)
{
    MPI_Request request;
    OK(epoch == FENCE ? MPI_Win_fence(0, win) : MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win));
    if (epoch == REQUEST) {
        OK(is_get ? MPI_Rget(ours, BYTES, MPI_BYTE, 1, place, BYTES / 8, MPI_LONG, win, &request)
                  : MPI_Rput(ours, BYTES / 8, MPI_LONG, 1, place, BYTES, MPI_BYTE, win, &request));
        OK(MPI_Wait(&request, IGNORE));
    } else {
        OK(is_get ? MPI_Get(ours, BYTES, MPI_BYTE, 1, place, BYTES, MPI_BYTE, win)
                  : MPI_Put(ours, BYTES, MPI_BYTE, 1, place, BYTES, MPI_BYTE, win));
        OK(epoch == FLUSH_LOCAL ? MPI_Win_flush_local(1, win) : epoch == LOCK ? MPI_Win_flush(1, win) : MPI_Win_fence(MPI_MODE_NOSUCCEED, win));
    }
    CHECK(!is_get || holds(ours, BYTES, epoch));
    memset(ours, 0, BYTES);
    OK(epoch == FENCE ? MPI_SUCCESS : MPI_Win_unlock(1, win));
}

static void put_and_get(int rank, MPI_Win win, char *base, MPI_Aint place, enum epoch epoch)
{
    static char ours[BYTES];
    base[SKEW - 1] = base[SKEW + BYTES] = 77;
    OK(MPI_Barrier(WORLD));
    for (int is_get = 0; is_get <= 1; is_get++) {
        if (rank == 0)
            access_once(win, place + SKEW, is_get ? ours : filled(ours, BYTES, epoch), is_get, epoch);
        else if (epoch == FENCE)
            OK(MPI_Win_fence(0, win) || MPI_Win_fence(MPI_MODE_NOSUCCEED, win));
    }
    OK(MPI_Barrier(WORLD));
    CHECK(rank == 0 || (holds(base + SKEW, BYTES, epoch) && base[SKEW - 1] == 77 && base[SKEW + BYTES] == 77));
    CHECK_UNCOPIED(2 * BYTES);
}

static void to_a_stopped_rank(int rank, MPI_Win win, char *base)
{
    static char data[BYTES / 2], room[BYTES / 2];
    int pid = getpid();
    filled(base + BYTES / 2, BYTES / 2, 8);
    OK(MPI_Bcast(&pid, 1, MPI_INT, 1, WORLD));
    if (rank == 0) {
        OK(MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, win));
        CHECK(kill(pid, SIGSTOP) == 0);
        await_stop(pid);
        OK(MPI_Put(filled(data, BYTES / 2, 7), BYTES / 2, MPI_BYTE, 1, 0, BYTES / 2, MPI_BYTE, win));
        OK(MPI_Get(room, BYTES / 2, MPI_BYTE, 1, BYTES / 2, BYTES / 2, MPI_BYTE, win));
        CHECK(kill(pid, SIGCONT) == 0);
        OK(MPI_Win_unlock(1, win));
    }
    OK(MPI_Barrier(WORLD));
    CHECK(rank == 0 ? holds(room, BYTES / 2, 8) : holds(base, BYTES / 2, 7));
    CHECK_UNCOPIED(BYTES);
}

int main(void)
{
    int rank = start(2);
    char *base;
    MPI_Win win;
    open_device_lane(!rank);

    OK(MPI_Win_allocate(SIZE, 1, MPI_INFO_NULL, WORLD, &base, &win));
    put_and_get(rank, win, base, 0, FENCE);
    put_and_get(rank, win, base, 0, LOCK);
    to_a_stopped_rank(rank, win, base);
    OK(MPI_Win_free(&win));

    OK(MPI_Win_create(base = malloc(SIZE), SIZE, 1, MPI_INFO_NULL, WORLD, &win));
    put_and_get(rank, win, base, 0, REQUEST);
    OK(MPI_Win_free(&win));

    MPI_Aint place = (MPI_Aint)base;
    OK(MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win));
    OK(MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN));
    OK(MPI_Win_attach(win, base, SIZE));
    OK(MPI_Bcast(&place, 1, MPI_AINT, 1, WORLD));
    put_and_get(rank, win, base, place, FLUSH_LOCAL);
    for (int is_get = 0; is_get <= 1 && rank == 0; is_get++) {
        OK(MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, win));
        OK(is_get ? MPI_Get(base, BYTES, MPI_BYTE, 1, place + MIB, BYTES, MPI_BYTE, win)
                  : MPI_Put(base, BYTES, MPI_BYTE, 1, place + MIB, BYTES, MPI_BYTE, win));
        CHECK_CLASS(MPI_Win_unlock(1, win), MPI_ERR_RMA_RANGE);
    }
    OK(MPI_Win_free(&win));
    return finish(0);
}
