/* ranks: 3
 * The hint mpi_minimum_memory_alignment, for MPI_Alloc_mem and the windows that allocate. */
#include "check.h"
#include <stdint.h>

#define KEY "mpi_minimum_memory_alignment"

static void check_window(MPI_Win win, int *base, long align, const char *text)
{
    MPI_Info used;
    MPI_Group group;
    int rank, size;
    CHECK((uintptr_t)base % align == 0);
    OK(MPI_Win_get_info(win, &used));
    CHECK(info_has(used, KEY, text));
    OK(MPI_Info_free(&used));
    OK(MPI_Win_get_group(win, &group));
    OK(MPI_Group_rank(group, &rank));
    OK(MPI_Group_size(group, &size));
    OK(MPI_Group_free(&group));
    OK(MPI_Win_fence(0, win));
    OK(MPI_Put(&size, 1, MPI_INT, (rank + 1) % size, 0, 1, MPI_INT, win));
    OK(MPI_Win_fence(0, win));
    CHECK(*base == size);
}

int main(void)
{
    MPI_Comm node;
    MPI_Info info;
    start(3);
    OK(MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node));
    OK(MPI_Info_create(&info));
    for (long align = 8; align <= 1L << 27; align *= 8) {
        char text[32];
        int *bases[6];
        MPI_Win wins[3];
        snprintf(text, sizeof text, "%ld", align);
        OK(MPI_Info_set(info, KEY, text));
        for (int i = 3; i < 6; i++) {
            OK(MPI_Alloc_mem(100, info, &bases[i]));
            CHECK((uintptr_t)bases[i] % align == 0);
            *bases[i] = i;
        }
        OK(MPI_Win_allocate(100, 1, info, MPI_COMM_WORLD, &bases[0], &wins[0]));
        OK(MPI_Info_set(info, "alloc_shared_noncontig", "true"));
        OK(MPI_Win_allocate_shared(100, 1, info, node, &bases[1], &wins[1]));
        OK(MPI_Info_delete(info, "alloc_shared_noncontig"));
        /* Parts that lie side by side are all aligned if their sizes are. */
        OK(MPI_Win_allocate_shared(align, 1, info, node, &bases[2], &wins[2]));
        for (int i = 0; i < 3; i++) {
            check_window(wins[i], bases[i], align, text);
            OK(MPI_Win_free(&wins[i]));
            CHECK(*bases[3 + i] == 3 + i);
            OK(MPI_Free_mem(bases[3 + i]));
        }
    }
    int *base;
    MPI_Win win;
    OK(MPI_Info_set(info, KEY, "1000"));
    OK(MPI_Win_allocate(100, 1, info, MPI_COMM_WORLD, &base, &win));
    check_window(win, base, 128, "128");
    OK(MPI_Win_free(&win));
    return finish(0);
}
