/* ranks: 2
 * The `int` forms of one-sided calls with requests, and of nonblocking and split file calls. */
#include "file.h"

static int rank, peer;
static MPI_Request request;
static MPI_Status status;

#define AWAIT(call) do { OK(call); OK(MPI_Wait(&request, &status)); } while (0)

static void windows(void)
{
    int *own, back[2], flag = 0, length;
    char name[MPI_MAX_OBJECT_NAME];
    MPI_Win win;
    MPI_Group all, other;
    OK(MPI_Win_allocate(4 * sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &own, &win));
    OK(MPI_Win_set_name(win, "four ints"));
    OK(MPI_Win_get_name(win, name, &length));
    CHECK(length == 9 && !strcmp(name, "four ints"));

    OK(MPI_Win_lock_all(0, win));
    AWAIT(MPI_Rput(((int[]){rank, 5}), 2, MPI_INT, peer, 1, 2, MPI_INT, win, &request));
    OK(MPI_Win_flush(peer, win));
    AWAIT(MPI_Raccumulate(((int[]){10, 20}), 2, MPI_INT, peer, 1, 2, MPI_INT, MPI_SUM, win, &request));
    AWAIT(MPI_Rget_accumulate(((int[]){2, 2}), 2, MPI_INT, back, 2, MPI_INT, peer, 1, 2, MPI_INT, MPI_PROD, win, &request));
    CHECK(back[0] == 10 + rank && back[1] == 25);
    OK(MPI_Win_flush_local_all(win));
    OK(MPI_Win_flush_all(win));
    AWAIT(MPI_Rget(back, 2, MPI_INT, peer, 1, 2, MPI_INT, win, &request));
    OK(MPI_Barrier(WORLD));
    OK(MPI_Win_sync(win));
    CHECK(back[0] == 20 + 2 * rank && back[1] == 50 && own[1] == 20 + 2 * peer && own[2] == 50);
    OK(MPI_Win_unlock_all(win));

    OK(MPI_Win_get_group(win, &all));
    OK(MPI_Group_range_excl(all, 1, (int[][3]){{rank, rank, 1}}, &other));
    OK(MPI_Win_post(other, 0, win));
    OK(MPI_Win_start(other, 0, win));
    OK(MPI_Put(&rank, 1, MPI_INT, peer, 3, 1, MPI_INT, win));
    OK(MPI_Win_complete(win));
    while (!flag)
        OK(MPI_Win_test(win, &flag));
    CHECK(own[3] == peer);
    OK(MPI_Win_free(&win));
}

static void files(void)
{
    int back[2];
    MPI_File file = opened(WORLD, "data", SCRATCH);
    view_ints(file, 0, MPI_INT);
    AWAIT(MPI_File_iwrite_at(file, rank, &(int){rank}, 1, MPI_INT, &request));
    AWAIT(MPI_File_iwrite_at_all(file, 2 + 2 * rank, ((int[]){2 + 2 * rank, 3 + 2 * rank}), 2, MPI_INT, &request));
    CHECK(count_in(&status, MPI_INT) == 2);
    OK(MPI_File_sync(file));

    AWAIT(MPI_File_iread(file, back, 2, MPI_INT, &request));
    CHECK(back[0] == 0 && back[1] == 1);
    OK(MPI_File_read_at_all_begin(file, 4 + rank, back, 2, MPI_INT));
    OK(MPI_File_read_at_all_end(file, back, &status));
    CHECK(back[0] == 4 + rank && count_in(&status, MPI_INT) == 2 - rank);
    OK(MPI_File_read_ordered_begin(file, back, 2, MPI_INT));
    OK(MPI_File_read_ordered_end(file, back, &status));
    CHECK(back[0] == 2 * rank && back[1] == 2 * rank + 1);
    AWAIT(MPI_File_iread_shared(file, back, 1, MPI_INT, &request));
    CHECK(sum_over(WORLD, 1 << back[0]) == (1 << 4 | 1 << 5));
    OK(MPI_File_close(&file));
}

int main(void)
{
    rank = start(2), peer = 1 - rank;
    windows();
    files();
    return finish(0);
}
