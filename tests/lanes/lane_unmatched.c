/* ranks: 2
 * Long messages that no receive wants yet leave their data with the sender, but for the first few. */
#include "lanes.h"
#include <sys/resource.h>

enum { MESSAGES = 2000 };

int main(void)
{
    static char bytes[2 * HEAD];
    static MPI_Request requests[MESSAGES];
    struct rusage usage;
    int rank = start(2);
    open_lane(1 - rank);
    for (int i = 0; rank == 0 && i < MESSAGES; i++)
        OK(MPI_Isend(bytes, HEAD * (1 + i % 2), MPI_BYTE, 1, 0, WORLD, &requests[i]));
    OK(MPI_Barrier(WORLD));
    /* All heads would take 500 MiB. */
    CHECK(getrusage(RUSAGE_SELF, &usage) == 0 && usage.ru_maxrss < 100 * KIB);
    for (int i = 0; i < MESSAGES; i++)
        OK(rank == 0 ? MPI_Wait(&requests[i], IGNORE) : MPI_Recv(bytes, 2 * HEAD, MPI_BYTE, 0, 0, WORLD, IGNORE));
    return finish(0);
}
