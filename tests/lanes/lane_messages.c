/* ranks: 2
 * A busy pair gets a lane with no flag. On it, messages of lengths around each limit come whole: expected or not, in
 * each mode, dense or strided. One that is too long or is cancelled leaves the next unharmed. */
#include "lanes.h"

static char data[6 * MIB], room[6 * MIB];
static int rank, seed;

static void transfer(int bytes, int is_synchronous, int is_expected, int strided_rank)
{
    MPI_Datatype type;
    MPI_Request request;
    int stride = rank == strided_rank ? 2 : 1;
    OK(MPI_Type_create_resized(MPI_BYTE, 0, stride, &type));
    OK(MPI_Type_commit(&type));
    seed++;
    if (rank == 0) {
        for (int place = 0; place < bytes; place++)
            data[place * stride] = byte_at(place, seed);
        if (is_expected)
            OK(MPI_Recv(NULL, 0, MPI_INT, 1, 1, WORLD, IGNORE));
        OK((is_synchronous ? MPI_Issend : MPI_Isend)(data, bytes, type, 1, 0, WORLD, &request));
        OK(MPI_Wait(&request, IGNORE));
    } else {
        MPI_Status status;
        int count;
        if (!is_expected)
            OK(MPI_Probe(0, 0, WORLD, IGNORE));
        room[bytes * stride] = 42;
        OK(MPI_Irecv(room, bytes + 1, type, MPI_ANY_SOURCE, 0, WORLD, &request));
        if (is_expected)
            OK(MPI_Send(NULL, 0, MPI_INT, 0, 1, WORLD));
        OK(MPI_Wait(&request, &status));
        OK(MPI_Get_count(&status, MPI_BYTE, &count));
        CHECK(count == bytes && status.MPI_SOURCE == 0 && room[bytes * stride] == 42);
        for (int place = 0; place < bytes; place++)
            CHECK(room[place * stride] == byte_at(place, seed));
    }
    OK(MPI_Type_free(&type));
}

static void truncate_to(int bytes, int kept, int is_expected)
{
    MPI_Request request;
    seed++;
    if (rank == 1 && !is_expected)
        OK(MPI_Probe(0, 0, WORLD, IGNORE));
    if (rank == 1) {
        room[kept] = 42;
        OK(MPI_Irecv(room, kept, MPI_BYTE, 0, 0, WORLD, &request));
    }
    if (is_expected)
        OK(MPI_Barrier(WORLD));
    if (rank == 0) {
        OK(MPI_Send(filled(data, bytes, seed), bytes, MPI_BYTE, 1, 0, WORLD));
    } else {
        CHECK_CLASS(MPI_Wait(&request, IGNORE), MPI_ERR_TRUNCATE);
        CHECK(holds(room, kept, seed) && room[kept] == 42);
    }
}

static void cancel(void)
{
    MPI_Request request;
    MPI_Status status;
    int flag = 0;
    if (rank == 0) {
        OK(MPI_Isend(data, MIB, MPI_BYTE, 1, 2, WORLD, &request));
        OK(MPI_Cancel(&request));
        OK(MPI_Wait(&request, &status));
        OK(MPI_Test_cancelled(&status, &flag));
        CHECK(flag);
    }
    OK(MPI_Barrier(WORLD));
    OK(MPI_Iprobe(0, 2, WORLD, &flag, IGNORE));
    CHECK(!flag);
}

int main(void)
{
    const int lengths[] = {0, 13, 16 * KIB - 1, 16 * KIB + 1, 64 * KIB - 40, 64 * KIB + 1, HEAD, HEAD + 1, 2 * MIB + 3};
    rank = start(2);
    CHECK(lanes() == 0);
    open_lane(1 - rank);
    for (size_t length = 0; length < sizeof lengths / sizeof *lengths; length++)
        for (int way = 0; way < 12; way++)
            transfer(lengths[length], way % 2, way / 2 % 2, way / 4);
    for (int way = 0; way < 12; way++)
        truncate_to(way / 2 % 2 ? MIB : HEAD, (int[]){0, 20001, HEAD - 3}[way / 4], way % 2);
    cancel();
    transfer(MIB, 0, 1, 2);
    return finish(0);
}
