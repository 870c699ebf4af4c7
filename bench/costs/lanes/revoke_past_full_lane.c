/* ranks: 2
 * A revoke reaches the other node within 1 ms while a stream fills the lane to it. Both nodes must share a clock. */
#include "check.h"

enum { BYTES = 32 << 20, MESSAGES = 4, TRIALS = 101 };

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

static int by_size(const void *one, const void *other) { return (*(double *)one > *(double *)other) - (*(double *)one < *(double *)other); }

int main(void)
{
    int rank = start(2), flag;
    char *bytes = memset(malloc(MESSAGES * BYTES), 1, MESSAGES * BYTES);
    double delays[TRIALS];
    for (int trial = 0; trial < TRIALS; trial++) {
        MPI_Comm comm;
        MPI_Request stream[MESSAGES];
        OK(MPI_Comm_dup(MPI_COMM_WORLD, &comm));
        for (int i = 0; i < MESSAGES; i++)
            OK(rank == 0 ? MPI_Isend(bytes + i * BYTES, BYTES, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &stream[i])
                         : MPI_Irecv(bytes + i * BYTES, BYTES, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &stream[i]));
        if (rank == 0) {
            OK(MPI_Wait(&stream[0], MPI_STATUS_IGNORE));
            delays[trial] = -now();
            OK(MPIX_Comm_revoke(comm));
        } else {
            CHECK_CLASS(MPI_Recv(&flag, 1, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE), MPIX_ERR_REVOKED);
            delays[trial] = now();
        }
        OK(MPI_Waitall(MESSAGES, stream, MPI_STATUSES_IGNORE));
        OK(MPI_Comm_free(&comm));
    }
    OK(MPI_Allreduce(MPI_IN_PLACE, delays, TRIALS, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD));
    qsort(delays, TRIALS, sizeof *delays, by_size);
    if (rank == 0)
        printf("median %.0f us, ninth decile %.0f us, most %.0f us\n", delays[TRIALS / 2], delays[TRIALS * 9 / 10], delays[TRIALS - 1]);
    CHECK(delays[TRIALS * 9 / 10] < 1000);
    return finish(0);
}
