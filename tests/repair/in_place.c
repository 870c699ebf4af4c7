/* ranks: 6  flags: --with-ft ulfm
 * Ranks 0 and 4 die. Their replacements have their numbers, daemons, surroundings and neighbours, and are full members. */
#include "repair.h"
#include <sched.h>

typedef struct {
    int daemon, neighbours;
    cpu_set_t cpus;
    char folder[256], local_rank[16];
} Place;

int main(void)
{
    int is_replacement, flag = 1;
    MPI_Comm comm = enter(6, &is_replacement), next;
    int rank = rank_in(comm);
    Place own, places[6];
    memset(&own, 0, sizeof own);
    own.daemon = getppid();
    CHECK(sched_getaffinity(0, sizeof own.cpus, &own.cpus) == 0 && getcwd(own.folder, sizeof own.folder));
    strcpy(own.local_rank, getenv("MPI_LOCALRANKID"));

    OK(MPIX_Comm_is_revoked(MPI_COMM_WORLD, &flag));
    CHECK(flag == is_replacement);
    if (is_replacement) {
        CHECK_CLASS(MPI_Barrier(MPI_COMM_WORLD), MPI_ERR_REVOKED);
        CHECK_CLASS(MPIX_Comm_shrink(MPI_COMM_WORLD, &next), MPI_ERR_REVOKED);
        OK(MPIX_Comm_get_repaired(&next));
        CHECK(next == comm);
    } else {
        repair(&comm);
        CHECK(sum_over(comm, 1) == 6);
        own.neighbours = neighbours_in(comm);
        OK(MPI_Allgather(&own, sizeof own, MPI_BYTE, places, sizeof own, MPI_BYTE, comm));
        OK(MPIX_Comm_agree(comm, &flag));
        if (rank == 0 || rank == 4)
            raise(SIGKILL);
        MPI_Request request;
        MPI_Group failed;
        int count;
        OK(MPI_Comm_revoke(comm));
        OK(MPIX_Comm_irepair(comm, &next, &request));
        OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
        OK(MPI_Comm_get_failed(comm, &failed));
        OK(MPI_Group_size(failed, &count));
        CHECK(count == 2);
        OK(MPI_Comm_ack_failed(comm, 6, &count));
        CHECK(count == 2);
        comm = next;
    }

    CHECK(rank_in(comm) == rank && sum_over(comm, is_replacement << rank) == (1 << 0 | 1 << 4));
    own.neighbours = neighbours_in(comm);
    OK(MPI_Bcast(places, sizeof places, MPI_BYTE, 1, comm));
    CHECK(memcmp(&own, &places[rank], sizeof own) == 0);
    exercise(comm, 1 << 16);

    MPI_Comm node;
    MPI_Win win;
    MPI_Aint bytes;
    int *part, *first, unit;
    OK(MPI_Comm_split_type(comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node));
    OK(MPI_Win_allocate_shared(sizeof(int), sizeof(int), MPI_INFO_NULL, node, &part, &win));
    *part = rank_in(node) + 1;
    OK(MPI_Barrier(node));
    OK(MPI_Win_shared_query(win, 0, &bytes, &unit, &first));
    for (int r = 0; r < size_of(node); r++)
        CHECK(first[r] == r + 1);
    OK(MPI_Win_free(&win));

    MPI_File file;
    int ranks[6];
    OK(MPI_File_open(comm, "ranks", MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file));
    OK(MPI_File_write_ordered(file, &rank, 1, MPI_INT, MPI_STATUS_IGNORE));
    OK(MPI_File_sync(file));
    OK(MPI_Barrier(comm));
    OK(MPI_File_read_at_all(file, 0, ranks, 6, MPI_INT, MPI_STATUS_IGNORE));
    CHECK(ranks[0] == 0 && ranks[4] == 4 && ranks[5] == 5);
    OK(MPI_File_close(&file));
    return leave(comm);
}
