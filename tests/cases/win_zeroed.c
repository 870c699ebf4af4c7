/* ranks: 3
 * Allocated windows start as zeros, whatever used their memory before, and a huge one has no pages until it is touched.
 * No blocking constructor returns before all members have called it. */
#define _DEFAULT_SOURCE
#include "check.h"
#include <sys/mman.h>

enum form { ALLOCATE, SHARED, APART, NONBLOCKING, FORMS };

static char *make(enum form form, MPI_Aint bytes, MPI_Comm node, MPI_Win *win)
{
    char *base;
    MPI_Info info;
    MPI_Request request;
    OK(MPI_Info_create(&info));
    OK(MPI_Info_set(info, "alloc_shared_noncontig", form == APART ? "true" : "false"));
    if (form == ALLOCATE) {
        OK(MPI_Win_allocate(bytes, 1, info, MPI_COMM_WORLD, &base, win));
    } else if (form == NONBLOCKING) {
        OK(MPIX_Win_iallocate(bytes, 1, info, MPI_COMM_WORLD, &base, win, &request));
        OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    } else {
        OK(MPI_Win_allocate_shared(bytes, 1, info, node, &base, win));
    }
    OK(MPI_Info_free(&info));
    return base;
}

/* Rank 2 comes late to each constructor, and leaves a file just before it. */
static void constructors_wait(int rank)
{
    for (int kind = 0; kind < 4; kind++) {
        char name[] = {'a' + kind, 0}, *base;
        MPI_Win win;
        MPI_Comm comm = MPI_COMM_WORLD;
        if (kind == 3)
            OK(MPI_Comm_split_type(comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &comm));
        int has_late_rank = sum_over(comm, rank == 2);
        if (rank == 2)
            nap_ms(30), fclose(fopen(name, "w"));
        OK(kind == 0   ? MPI_Win_create(NULL, 0, 1, MPI_INFO_NULL, comm, &win)
           : kind == 1 ? MPI_Win_create_dynamic(MPI_INFO_NULL, comm, &win)
           : kind == 2 ? MPI_Win_allocate(0, 1, MPI_INFO_NULL, comm, &base, &win)
                       : MPI_Win_allocate_shared(0, 1, MPI_INFO_NULL, comm, &base, &win));
        CHECK(!has_late_rank || access(name, F_OK) == 0);
        OK(MPI_Win_free(&win));
        if (rank == 2)
            remove(name);
    }
}

int main(void)
{
    static const MPI_Aint sizes[] = {1, 100, 4096, 5000, 20001, 131072, 300001, 3000000};
    static const char zeros[3000000];
    int rank = start(3);
    MPI_Comm node;
    MPI_Win win;
    OK(MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node));
    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
            for (enum form form = 0; form < FORMS; form++) {
                char *base = make(form, sizes[i], node, &win);
                CHECK(memcmp(base, zeros, sizes[i]) == 0);
                memset(base, -1, sizes[i]);
                OK(MPI_Win_free(&win));
            }
        }
    }
    for (enum form form = 0; form < FORMS; form++) {
        enum { HUGE = 256 << 20 };
        static unsigned char is_resident[HUGE / 4096];
        char *base = make(form, HUGE, node, &win);
        CHECK(mincore(base, HUGE, is_resident) == 0);
        for (size_t page = 0; page < sizeof is_resident; page++)
            CHECK(!(is_resident[page] & 1));
        OK(MPI_Win_free(&win));
    }
    constructors_wait(rank);
    return finish(0);
}
