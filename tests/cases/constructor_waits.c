/* ranks: 4
 * A blocking constructor returns only once all its members have called it, also in a rank that gets no object.
 * Each rank in turn comes late, and leaves a file just before its call. */
#include "check.h"
#include <fcntl.h>

enum { KINDS = 17 };

static MPI_Comm grid, half, inter;
static MPI_Group all, first;

static void construct(int kind, int rank)
{
    MPI_Comm world = MPI_COMM_WORLD, comm = MPI_COMM_NULL;
    MPI_Win win = MPI_WIN_NULL;
    MPI_File file = MPI_FILE_NULL;
    MPI_Info none = MPI_INFO_NULL;
    int one[] = {1}, zero[] = {0};
    void *base;
    switch (kind) {
    case 0: OK(MPI_Comm_dup(world, &comm)); break;
    case 1: OK(MPI_Comm_dup_with_info(world, none, &comm)); break;
    case 2: OK(MPI_Comm_dup(inter, &comm)); break;
    case 3: OK(MPI_Comm_create(world, first, &comm)); break;
    case 4: OK(MPI_Comm_create_group(world, all, 3, &comm)); break;
    case 5: OK(MPI_Comm_create_from_group(all, "tag", none, MPI_ERRORS_RETURN, &comm)); break;
    case 6: OK(MPI_Comm_split(world, rank ? MPI_UNDEFINED : 0, 0, &comm)); break;
    case 7: OK(MPI_Cart_create(world, 1, one, zero, 0, &comm)); break;
    case 8: OK(MPI_Cart_sub(grid, zero, &comm)); break;
    case 9: OK(MPI_Graph_create(world, 1, zero, zero, 0, &comm)); break;
    case 10: OK(MPI_Dist_graph_create_adjacent(world, 0, zero, zero, 0, zero, zero, none, 0, &comm)); break;
    case 11: OK(MPI_Dist_graph_create(world, 0, zero, zero, zero, zero, none, 0, &comm)); break;
    case 12: OK(MPI_Intercomm_create(half, 0, world, rank < 2 ? 2 : 0, 5, &comm)); break;
    case 13: OK(MPI_Intercomm_merge(inter, 0, &comm)); break;
    case 14: OK(MPI_Win_allocate(0, 1, none, world, &base, &win)); break;
    case 15: OK(MPI_Win_create_dynamic(none, world, &win)); break;
    case 16: OK(MPI_File_open(world, "/dev/null", MPI_MODE_RDONLY, none, &file)); break;
    }
    for (int other = 0; other < 4; other++) {
        char name[32];
        static int calls;
        sprintf(name, "%d.%d", calls++ / 4, other);
        if (access(name, F_OK) != 0)
            fprintf(stderr, "constructor %d has left rank %d behind\n", kind, other);
        CHECK(access(name, F_OK) == 0);
    }
    OK(comm == MPI_COMM_NULL ? MPI_SUCCESS : MPI_Comm_free(&comm));
    OK(win == MPI_WIN_NULL ? MPI_SUCCESS : MPI_Win_free(&win));
    OK(file == MPI_FILE_NULL ? MPI_SUCCESS : MPI_File_close(&file));
}

int main(void)
{
    int rank = start(4);
    OK(MPI_Comm_group(MPI_COMM_WORLD, &all));
    OK(MPI_Group_incl(all, 1, (int[]){0}, &first));
    OK(MPI_Cart_create(MPI_COMM_WORLD, 1, (int[]){4}, (int[]){0}, 0, &grid));
    OK(MPI_Comm_split(MPI_COMM_WORLD, rank / 2, 0, &half));
    OK(MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, rank < 2 ? 2 : 0, 4, &inter));
    for (int call = 0; call < 4 * KINDS; call++) {
        char name[32];
        if (call % 4 == rank)
            nap_ms(5);
        sprintf(name, "%d.%d", call, rank);
        CHECK(close(creat(name, 0600)) == 0);
        construct(call / 4, rank);
    }
    return finish(0);
}
