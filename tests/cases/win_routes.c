/* ranks: 3
 * Puts, gets and accumulates of any size and stride arrive whole, on every kind of memory and under
 * every kind of synchronisation. */
#include "windows.h"

enum { MOST = 400000 };
enum sync { FENCE, LOCK, LOCK_ALL, POST, SYNCS };
static int out[MOST], in[MOST], next, prev;
static MPI_Group to_next, from_prev;

static void begin(enum sync sync, MPI_Win win)
{
    if (sync == POST)
        OK(MPI_Win_post(from_prev, 0, win));
    OK(sync == FENCE      ? MPI_Win_fence(0, win)
       : sync == LOCK     ? MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, win)
       : sync == LOCK_ALL ? MPI_Win_lock_all(0, win)
                          : MPI_Win_start(to_next, 0, win));
}

static void end(enum sync sync, MPI_Win win)
{
    OK(sync == FENCE      ? MPI_Win_fence(MPI_MODE_NOSUCCEED, win)
       : sync == LOCK     ? MPI_Win_unlock(next, win)
       : sync == LOCK_ALL ? MPI_Win_unlock_all(win)
                          : MPI_Win_complete(win));
    OK(sync == POST ? MPI_Win_wait(win) : sync == FENCE ? MPI_SUCCESS : MPI_Barrier(MPI_COMM_WORLD));
}

static void round_trip(struct window *w, enum sync sync, int count, int stride, int salt)
{
    int rank = rank_in(MPI_COMM_WORLD), *cells = w->base;
    MPI_Aint at = w->start[next] + sizeof(int);
    MPI_Datatype spread;
    OK(MPI_Type_vector(count, 1, stride, MPI_INT, &spread));
    OK(MPI_Type_commit(&spread));
    for (int i = 0; i < count; i++)
        out[i] = salt + 3 * i + rank, in[i] = -1;
    cells[0] = cells[(count - 1) * stride + 2] = -7;
    OK(MPI_Barrier(MPI_COMM_WORLD));

    begin(sync, w->win);
    OK(MPI_Put(out, count, MPI_INT, next, at, 1, spread, w->win));
    end(sync, w->win);
    for (int i = 0; i < count; i++)
        CHECK(cells[1 + i * stride] == salt + 3 * i + prev);
    CHECK(cells[0] == -7 && cells[(count - 1) * stride + 2] == -7);
    OK(MPI_Barrier(MPI_COMM_WORLD));

    begin(sync, w->win);
    OK(MPI_Accumulate(out, count, MPI_INT, next, at, 1, spread, MPI_SUM, w->win));
    OK(MPI_Get_accumulate(out, count, MPI_INT, in, count, MPI_INT, next, at, 1, spread, MPI_SUM, w->win));
    end(sync, w->win);
    for (int i = 0; i < count; i++)
        CHECK(in[i] == 2 * out[i]);

    begin(sync, w->win);
    OK(MPI_Get(in, count, MPI_INT, next, at, 1, spread, w->win));
    end(sync, w->win);
    for (int i = 0; i < count; i++)
        CHECK(in[i] == 3 * out[i]);
    OK(MPI_Type_free(&spread));
}

int main(void)
{
    const int counts[] = {1, 4081, 16370, MOST};
    int rank = start(3), salt = 0;
    MPI_Group all;
    next = (rank + 1) % 3, prev = (rank + 2) % 3;
    OK(MPI_Comm_group(MPI_COMM_WORLD, &all));
    OK(MPI_Group_incl(all, 1, &next, &to_next));
    OK(MPI_Group_incl(all, 1, &prev, &from_prev));
    for (enum kind kind = 0; kind < KINDS; kind++) {
        struct window w = open_window(kind, (2 * MOST + 2) * sizeof(int), MPI_COMM_WORLD);
        for (enum sync sync = 0; sync < SYNCS; sync++)
            for (int size = 0; size < 4; size++)
                for (int stride = 1; stride <= 2; stride++)
                    round_trip(&w, sync, counts[size], stride, ++salt);
        close_window(&w);
    }
    return finish(0);
}
