/* ranks: 3
 * An access touches just the runs of its datatype, whatever their length, direction and regularity, on every kind of
 * memory. Strided accumulates of several ranks lose nothing, and a dynamic window need not hold the gaps. */
#include "windows.h"

enum { CELLS = 120000, MIDDLE = CELLS / 2, MOST = 20000 };
static int out[MOST], in[MOST], cell_of[MOST], model[CELLS], rank, next, prev;

/* Makes a datatype of so many runs, and notes the cell of each int. A skewed one changes its stride now and then. */
static MPI_Datatype layout(int runs, int length, int stride, int is_skewed)
{
    static int starts[MOST];
    MPI_Datatype type;
    for (int run = 0; run < runs; run++) {
        starts[run] = run * stride + (is_skewed ? run / 7 * (stride > 0 ? 1 : -1) : 0);
        for (int i = 0; i < length; i++)
            cell_of[run * length + i] = MIDDLE + starts[run] + i;
    }
    OK(is_skewed ? MPI_Type_create_indexed_block(runs, length, starts, MPI_INT, &type)
                 : MPI_Type_vector(runs, length, stride, MPI_INT, &type));
    OK(MPI_Type_commit(&type));
    return type;
}

static void settle(MPI_Win win)
{
    OK(MPI_Win_flush_all(win));
    OK(MPI_Barrier(MPI_COMM_WORLD));
    OK(MPI_Win_sync(win));
}

static void check_layout(struct window *w, int runs, int length, int stride, int is_skewed)
{
    MPI_Datatype type = layout(runs, length, stride, is_skewed);
    MPI_Aint at = w->start[next] + MIDDLE * sizeof(int);
    int count = runs * length;
    for (int i = 0; i < count; i++)
        out[i] = 5 * i + rank;

    OK(MPI_Put(out, count, MPI_INT, next, at, 1, type, w->win));
    settle(w->win);
    for (int target = 0; target < 3; target++)
        OK(MPI_Accumulate(out, count, MPI_INT, target, w->start[target] + MIDDLE * sizeof(int), 1, type, MPI_SUM, w->win));
    settle(w->win);
    OK(MPI_Get(in, count, MPI_INT, next, at, 1, type, w->win));
    OK(MPI_Win_flush(next, w->win));
    for (int i = 0; i < count; i++)
        CHECK(in[i] == 20 * i + 3 + rank);

    OK(MPI_Get_accumulate(out, count, MPI_INT, in, count, MPI_INT, next, at, 1, type, MPI_REPLACE, w->win));
    OK(MPI_Win_flush(next, w->win));
    for (int i = 0; i < count; i++)
        CHECK(in[i] == 20 * i + 3 + rank);
    OK(MPI_Get_accumulate(NULL, 0, MPI_INT, in, count, MPI_INT, next, at, 1, type, MPI_NO_OP, w->win));
    settle(w->win);
    CHECK(!memcmp(in, out, count * sizeof(int)));

    for (int i = 0; i < count; i++)
        model[cell_of[i]] = 5 * i + prev;
    CHECK(!memcmp(w->base, model, sizeof model));
    OK(MPI_Barrier(MPI_COMM_WORLD));
    OK(MPI_Type_free(&type));
}

/* Each row of a table is attached alone, without its last cell. */
static void check_gaps(void)
{
    static int table[9][4];
    MPI_Aint mine, starts[3];
    MPI_Datatype rows = layout(9, 3, 4, 0), too_wide = layout(9, 1, 5, 0);
    MPI_Win win;
    OK(MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win));
    OK(MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN));
    for (int row = 0; row < 9; row++)
        OK(MPI_Win_attach(win, table[row], 3 * sizeof(int)));
    OK(MPI_Get_address(table, &mine));
    OK(MPI_Allgather(&mine, 1, MPI_AINT, starts, 1, MPI_AINT, MPI_COMM_WORLD));
    for (int i = 0; i < 27; i++)
        out[i] = i + 1;

    OK(MPI_Win_lock_all(0, win));
    OK(MPI_Put(out, 27, MPI_INT, next, starts[next], 1, rows, win));
    settle(win);
    for (int i = 0; i < 36; i++)
        CHECK(table[i / 4][i % 4] == (i % 4 == 3 ? 0 : i - i / 4 + 1));
    int class;
    OK(MPI_Get(in, 9, MPI_INT, next, starts[next], 1, too_wide, win));
    OK(MPI_Error_class(MPI_Win_flush(next, win), &class));
    CHECK(class == MPI_ERR_RMA_RANGE);
    OK(MPI_Win_unlock_all(win));
    OK(MPI_Win_free(&win));
}

int main(int argc, char **argv)
{
    /* Runs, their length and their stride. */
    static const int shapes[][3] = {{2, 1, 9},     {20000, 1, 2}, {5003, 1, -3}, {3001, 2, 5},  {1501, 3, -4}, {801, 4, 7},
                                    {611, 16, 17}, {400, 17, 40}, {900, 5, -5},  {3, 6000, 7000}, {2, 9000, -20000}};
    OK(MPI_Init(&argc, &argv));
    rank = rank_in(MPI_COMM_WORLD), next = (rank + 1) % 3, prev = (rank + 2) % 3;
    for (enum kind kind = 0; kind < KINDS; kind++) {
        struct window w = open_window(kind, sizeof model, MPI_COMM_WORLD);
        memset(model, 0, sizeof model);
        OK(MPI_Win_lock_all(0, w.win));
        for (size_t shape = 0; shape < sizeof shapes / sizeof *shapes; shape++)
            for (int is_skewed = 0; is_skewed < 2; is_skewed++)
                check_layout(&w, shapes[shape][0], shapes[shape][1], shapes[shape][2], is_skewed);
        OK(MPI_Win_unlock_all(w.win));
        close_window(&w);
    }
    check_gaps();
    return finish(0);
}
