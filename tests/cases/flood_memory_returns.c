/* ranks: 2
 * The memory of a flood of unexpected messages, long or short, goes back once they have been received. */
#include "check.h"

static long private_mib(void)
{
    char line[200];
    long kib = 0;
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status))
        sscanf(line, "RssAnon: %ld", &kib);
    fclose(status);
    return kib >> 10;
}

int main(void)
{
    static char data[1000];
    int rank = start(2), counts[] = {150000, 1500000}, lengths[] = {sizeof data, 8};
    long before = private_mib();
    for (int turn = 0; turn < 2; turn++) {
        for (int i = 0; rank == 1 && i <= counts[turn]; i++)
            OK(MPI_Send(data, lengths[turn], MPI_CHAR, 0, i == counts[turn], MPI_COMM_WORLD));
        if (rank == 0) {
            OK(MPI_Recv(data, sizeof data, MPI_CHAR, 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
            long flooded = private_mib() - before;
            for (int i = 0; i < counts[turn]; i++)
                OK(MPI_Recv(data, sizeof data, MPI_CHAR, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
            CHECK(flooded > 80 && private_mib() - before < flooded / 4);
        }
        OK(MPI_Barrier(MPI_COMM_WORLD));
    }
    return finish(0);
}
