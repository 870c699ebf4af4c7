/* ranks: 4
 * While rank 1 keeps rank 0's update lock busy, rank 3's accumulates keep their order from the daemon to the rank, and one
 * that waits holds up no put on another window. */
#include "check.h"

enum { COUNT = 1 << 16, ROUNDS = 200 };

static double operand[COUNT];

int main(void)
{
    int rank = start(4), is_over = 0;
    long *small, one = 1, two = 2, got;
    long double unit = 1;
    double *large;
    MPI_Comm pair;
    MPI_Win busy, other;
    OK(MPI_Win_allocate(64 + sizeof operand, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &large, &busy));
    OK(MPI_Comm_split(MPI_COMM_WORLD, rank % 3 == 0, rank, &pair));
    OK(MPI_Win_allocate(8, 8, MPI_INFO_NULL, pair, &small, &other));
    OK(MPI_Win_fence(0, other));
    OK(MPI_Win_lock_all(0, busy));
    while (rank == 1 && !is_over) {
        OK(MPI_Accumulate(operand, COUNT, MPI_DOUBLE, 0, 8, COUNT, MPI_DOUBLE, MPI_SUM, busy));
        OK(MPI_Iprobe(3, 0, MPI_COMM_WORLD, &is_over, MPI_STATUS_IGNORE));
    }
    for (long round = 1; round <= ROUNDS && rank % 3 == 0; round++) {
        if (rank == 3) {
            OK(MPI_Accumulate(&one, 1, MPI_LONG, 0, 0, 1, MPI_LONG, MPI_REPLACE, busy));
            OK(MPI_Put(&round, 1, MPI_LONG, 0, 0, 1, MPI_LONG, other));
        }
        OK(MPI_Win_fence(0, other));
        CHECK(rank == 3 || *small == round);
        OK(MPI_Win_fence(0, other));
        if (rank == 3) {
            OK(MPI_Accumulate(&one, 1, MPI_LONG, 0, 0, 1, MPI_LONG, MPI_REPLACE, busy));
            OK(MPI_Accumulate(&unit, 1, MPI_LONG_DOUBLE, 0, 2, 1, MPI_LONG_DOUBLE, MPI_SUM, busy));
            OK(MPI_Accumulate(&two, 1, MPI_LONG, 0, 0, 1, MPI_LONG, MPI_REPLACE, busy));
            OK(MPI_Win_flush(0, busy));
            OK(MPI_Get(&got, 1, MPI_LONG, 0, 0, 1, MPI_LONG, busy));
            OK(MPI_Win_flush(0, busy));
            CHECK(got == two);
        }
    }
    if (rank == 3)
        OK(MPI_Send(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD));
    if (rank == 1)
        OK(MPI_Recv(NULL, 0, MPI_INT, 3, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
    OK(MPI_Win_unlock_all(busy));
    OK(MPI_Win_free(&other));
    OK(MPI_Win_free(&busy));
    return finish(0);
}
