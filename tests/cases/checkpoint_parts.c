/* ranks: 4  flags: --checkpoint-memory 64MiB
 * Parts of any size and layout can be loaded by any rank, versions follow the order of the calls, and a save for which
 * there is no room changes nothing. */
#include "check.h"

enum { LONG = 300001 };
static int data[LONG], room[2 * LONG];

static int count_of(int rank)
{
    return rank == 0 ? 0 : rank == 1 ? 3 : LONG - rank;
}

static void fill(int version, int rank)
{
    for (int i = 0; i < LONG; i++)
        data[i] = version * 1000003 + rank * 17 + i;
}

static void expect(const char *name, int version, int parts)
{
    for (int rank = 0; rank < parts; rank++) {
        MPI_Status status;
        int flag, count;
        OK(MPIX_Checkpoint_probe(name, rank, &flag, &status));
        OK(MPI_Get_count(&status, MPI_INT, &count));
        CHECK(flag && count == count_of(rank) && status.MPI_SOURCE == rank);
        room[count] = -1;
        OK(MPIX_Checkpoint_load(name, rank, room, LONG, MPI_INT, &status));
        OK(MPI_Get_count(&status, MPI_INT, &count));
        fill(version, rank);
        CHECK(count == count_of(rank) && !memcmp(room, data, count * sizeof *data) && room[count] == -1);
    }
    int flag = 1;
    OK(MPIX_Checkpoint_probe(name, parts, &flag, MPI_STATUS_IGNORE));
    CHECK(!flag);
    CHECK_CLASS(MPIX_Checkpoint_load(name, parts, room, 1, MPI_INT, MPI_STATUS_IGNORE), parts ? MPI_ERR_RANK : MPI_ERR_NAME);
    OK(MPI_Barrier(MPI_COMM_WORLD));
}

int main(void)
{
    int rank = start(4);
    MPI_Comm world = MPI_COMM_WORLD, some;
    expect("field", 0, 0);

    /* The first is the longest, and still does not overtake the others. */
    MPI_Request requests[3];
    OK(MPIX_Checkpoint_isave("field", room, 2 * LONG, MPI_INT, world, &requests[0]));
    for (int version = 1; version < 3; version++) {
        fill(version, rank);
        OK(MPIX_Checkpoint_isave("field", data, count_of(rank), MPI_INT, world, &requests[version]));
    }
    fill(9, rank);
    OK(MPI_Waitall(3, requests, MPI_STATUSES_IGNORE));
    expect("field", 2, 4);

    MPI_Datatype every_other, repeated;
    OK(MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &every_other));
    OK(MPI_Type_commit(&every_other));
    OK(MPIX_Checkpoint_load("field", rank, room, LONG, every_other, MPI_STATUS_IGNORE));
    OK(MPIX_Checkpoint_save("", room, count_of(rank), every_other, world));
    expect("", 2, 4);
    room[2] = -1;
    CHECK_CLASS(MPIX_Checkpoint_load("", 3, room, 2, MPI_INT, MPI_STATUS_IGNORE), MPI_ERR_TRUNCATE);
    CHECK(room[1] == 2 * 1000003 + 3 * 17 + 1 && room[2] == -1);
    CHECK_CLASS(MPIX_Checkpoint_load("", -7, room, 2, MPI_INT, MPI_STATUS_IGNORE), MPI_ERR_RANK);

    OK(MPI_Type_create_hvector(100, LONG, 0, MPI_INT, &repeated));
    OK(MPI_Type_commit(&repeated));
    CHECK_CLASS(MPIX_Checkpoint_save("field", data, rank == 2, repeated, world), MPI_ERR_NO_MEM);
    CHECK_CLASS(MPIX_Checkpoint_save(rank ? "field" : "other", data, 1, MPI_INT, world), MPI_ERR_NOT_SAME);
    expect("field", 2, 4);

    /* Ranks 3, 2 and 1 save, in that order, and their communicator is gone when the parts are loaded. */
    OK(MPI_Comm_split(world, rank ? 0 : MPI_UNDEFINED, -rank, &some));
    if (rank) {
        fill(3, 3 - rank);
        OK(MPIX_Checkpoint_save("field", data, count_of(3 - rank), MPI_INT, some));
        OK(MPI_Comm_free(&some));
    }
    OK(MPI_Barrier(world));
    expect("field", 3, 3);

    OK(MPIX_Checkpoint_delete("field", world));
    OK(MPIX_Checkpoint_delete("field", world));
    expect("field", 0, 0);
    expect("", 2, 4);
    return finish(0);
}
