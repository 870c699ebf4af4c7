/* ranks: 4
 * Gets and long puts on private memory give the same with process_vm_readv and without, and on a node they keep their order. */
#include "control.h"

enum { COUNT = 300000 };

static int memory[COUNT], data[COUNT], got[COUNT];

int main(void)
{
    int rank = start(4), partner = rank ^ 1, last = -1;
    MPI_Datatype rows, thirds;
    MPI_Win win;
    MPI_Comm node;
    OK(MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node));
    OK(MPI_Type_vector(40, 1000, 2000, MPI_INT, &rows));
    OK(MPI_Type_vector(COUNT / 3, 1, 3, MPI_INT, &thirds));
    OK(MPI_Type_commit(&rows));
    OK(MPI_Type_commit(&thirds));
    OK(MPI_Win_create(memory, sizeof memory, sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &win));
    for (int round = 0; round < 20; round++) {
        set_control("single_copy", round % 2);
        for (int i = 0; i < COUNT; i++)
            data[i] = round * COUNT + i;
        OK(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, partner, 0, win));
        OK(MPI_Put(data, COUNT, MPI_INT, partner, 0, COUNT, MPI_INT, win));
        OK(size_of(node) > 1 ? MPI_SUCCESS : MPI_Win_flush(partner, win));
        OK(MPI_Put(&last, 1, MPI_INT, partner, COUNT - 1, 1, MPI_INT, win));
        OK(size_of(node) > 1 ? MPI_SUCCESS : MPI_Win_flush(partner, win));
        OK(MPI_Get(got, COUNT, MPI_INT, partner, 0, COUNT, MPI_INT, win));
        OK(MPI_Win_flush(partner, win));
        CHECK(memcmp(got, data, sizeof got - sizeof last) == 0 && got[COUNT - 1] == last);

        OK(MPI_Get(got, 40000, MPI_INT, partner, 7, 1, rows, win));
        OK(MPI_Win_flush(partner, win));
        for (int i = 0; i < 40000; i++)
            CHECK(got[i] == data[7 + i / 1000 * 2000 + i % 1000]);
        OK(MPI_Get(got, 1, thirds, partner, 5, COUNT / 3, MPI_INT, win));
        OK(MPI_Win_unlock(partner, win));
        for (int i = 0; i < COUNT / 3; i++)
            CHECK(got[3 * i] == data[5 + i]);
    }
    /* A fence may return before the target has taken this rank's put. */
    OK(MPI_Win_free(&win));
    MPI_Comm pair;
    OK(MPI_Comm_split(MPI_COMM_WORLD, rank / 2, 0, &pair));
    OK(MPI_Win_create(memory, sizeof memory, sizeof(int), MPI_INFO_NULL, pair, &win));
    OK(MPI_Win_fence(0, win));
    for (int round = 0; round < 2000; round++) {
        OK(MPI_Put(&round, 1, MPI_INT, partner % 2, 0, 1, MPI_INT, win));
        OK(MPI_Win_fence(0, win));
        OK(MPI_Get(got, 1, MPI_INT, partner % 2, 0, 1, MPI_INT, win));
        OK(MPI_Win_fence(0, win));
        CHECK(got[0] == round);
    }
    OK(MPI_Win_free(&win));
    return finish(0);
}
