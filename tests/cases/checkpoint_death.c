/* ranks: 4  flags: --with-ft ulfm
 * A save that a member dies before, or that is revoked, leaves the last version. One that it dies amid ends the same for
 * all. A dead rank's part outlives it. */
#include "check.h"

enum { COUNT = 1 << 17 };
static long data[COUNT];

static int save(long version, MPI_Comm comm, MPI_Request *request)
{
    for (int i = 0; i < COUNT; i++)
        data[i] = version * COUNT + i + rank_in(comm);
    return request ? MPIX_Checkpoint_isave("state", data, COUNT, MPI_LONG, comm, request)
                   : MPIX_Checkpoint_save("state", data, COUNT, MPI_LONG, comm);
}

static void expect(long version, int parts)
{
    for (int rank = 0; rank < parts; rank++) {
        OK(MPIX_Checkpoint_load("state", rank, data, COUNT, MPI_LONG, MPI_STATUS_IGNORE));
        for (int i = 0; i < COUNT; i++)
            CHECK(data[i] == version * COUNT + i + rank);
    }
}

int main(void)
{
    int rank = start(4), flag = 1;
    MPI_Comm comm, three, two;
    MPI_Request request;
    OK(MPI_Comm_dup(MPI_COMM_WORLD, &comm));
    OK(save(1, comm, NULL));

    OK(MPI_Barrier(MPI_COMM_WORLD));
    if (rank > 0)
        OK(save(2, comm, &request));
    OK(MPI_Barrier(MPI_COMM_WORLD));
    if (rank == 0)
        OK(MPIX_Comm_revoke(comm));
    CHECK_CLASS(rank ? MPI_Wait(&request, MPI_STATUS_IGNORE) : save(2, comm, NULL), MPIX_ERR_REVOKED);
    OK(MPIX_Comm_agree(comm, &flag));
    expect(1, 4);

    kill_rank(MPI_COMM_WORLD, 3);
    CHECK_CLASS(save(3, MPI_COMM_WORLD, NULL), MPIX_ERR_PROC_FAILED);
    OK(MPIX_Comm_shrink(MPI_COMM_WORLD, &three));
    expect(1, 4);

    OK(save(4, three, &request));
    if (rank == 2)
        raise(SIGKILL);
    int is_saved = MPI_Wait(&request, MPI_STATUS_IGNORE) == MPI_SUCCESS;
    do
        OK(MPIX_Comm_shrink(three, &two));
    while (size_of(two) > 2);
    CHECK(sum_over(two, is_saved) == 2 * is_saved);
    expect(is_saved ? 4 : 1, is_saved ? 3 : 4);
    OK(MPI_Barrier(two));
    OK(save(5, two, NULL));
    expect(5, 2);
    return finish(0xc);
}
