/* ranks: 2  times: 10
 * In a stream of 1 GiB from malloc's memory, the daemons take under 2% of the processor time that the ranks take. */
#include "check.h"

enum { BYTES = 4 << 20, MESSAGES = 256 };

static double seconds_of(pid_t process)
{
    clockid_t clock;
    struct timespec time;
    CHECK(clock_getcpuclockid(process, &clock) == 0 && clock_gettime(clock, &time) == 0);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(void)
{
    int rank = start(2);
    char *bytes = memset(malloc(BYTES), 1, BYTES);
    /* libfabric sets up its own buffers at a daemon's first message. */
    OK(MPI_Barrier(MPI_COMM_WORLD));
    double used[2] = {-seconds_of(getppid()), -seconds_of(getpid())};
    for (int i = 0; i < MESSAGES; i++)
        OK(rank == 0 ? MPI_Send(bytes, BYTES, MPI_BYTE, 1, 0, MPI_COMM_WORLD)
                     : MPI_Recv(bytes, BYTES, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
    used[0] += seconds_of(getppid());
    used[1] += seconds_of(getpid());
    OK(MPI_Allreduce(MPI_IN_PLACE, used, 2, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD));
    if (rank == 0)
        printf("daemons %.4f s, ranks %.4f s: %.2f%%\n", used[0], used[1], 100 * used[0] / used[1]);
    CHECK(used[0] < 0.02 * used[1]);
    return finish(0);
}
