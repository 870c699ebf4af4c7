/* ranks: 130
 * A send of up to 8 KiB needs no receive, however short the rings of a wide node are. Each rank sends to itself
 * and to more neighbours than it has bulk slots, in all lengths and with a strided type, before it receives. */
#include "check.h"

enum { MOST = 8192, NEIGHBOURS = 7 };

static const int lengths[] = {MOST, 8, 1025, 3000, 0, 4097, MOST - 1};
enum { LENGTHS = sizeof lengths / sizeof *lengths };

static char byte(int from, int message, int at)
{
    return (char)(from + 3 * message + at + at / 251);
}

int main(void)
{
    static char data[2 * MOST];
    int rank = start(130), size = 130, got;
    MPI_Datatype strided;
    MPI_Status status;
    OK(MPI_Type_create_resized(MPI_CHAR, 0, 2, &strided));
    OK(MPI_Type_commit(&strided));
    for (int message = 0; message < LENGTHS; message++) {
        for (int at = 0; at < MOST; at++)
            data[at << message % 2] = byte(rank, message, at);
        for (int to = rank; to < rank + NEIGHBOURS; to++)
            OK(MPI_Send(data, lengths[message], message % 2 ? strided : MPI_CHAR, to % size, message, MPI_COMM_WORLD));
    }
    OK(MPI_Barrier(MPI_COMM_WORLD));
    for (int back = 0; back < NEIGHBOURS; back++) {
        int from = (rank + size - back) % size;
        for (int message = 0; message < LENGTHS; message++) {
            OK(MPI_Recv(data, MOST, MPI_CHAR, from, MPI_ANY_TAG, MPI_COMM_WORLD, &status));
            OK(MPI_Get_count(&status, MPI_CHAR, &got));
            CHECK(status.MPI_TAG == message && got == lengths[message]);
            for (int at = 0; at < got; at++)
                CHECK(data[at] == byte(from, message, at));
        }
    }
    OK(MPI_Finalize());
    if (rank == 0)
        passed();
    return 0;
}
