/* ranks: 5
 * Many collectives may be pending at once. Persistent ones may be started again and again, and in
 * another order in each rank. No rank leaves a barrier before the last has entered it. */
#include "collective.h"

enum { SIZE = 5, PENDING = 12, LONG = 40000 };

static int data[PENDING][LONG], sums[PENDING][LONG];

static int count_of(int which)
{
    return which % 3 == 0 ? LONG : which;
}

static void set_operands(int rank, int round)
{
    for (int which = 0; which < PENDING; which++)
        for (int i = 0; i < count_of(which); i++)
            data[which][i] = rank + which + round + i;
}

static void check_sums(int round)
{
    for (int which = 0; which < PENDING; which++)
        for (int i = 0; i < count_of(which); i++)
            CHECK(sums[which][i] == SIZE * (SIZE - 1) / 2 + SIZE * (which + round + i));
}

int main(void)
{
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Request requests[PENDING];
    int rank = start(SIZE);

    set_operands(rank, 0);
    for (int i = 0; i < PENDING; i++)
        OK(MPI_Iallreduce(data[i], sums[i], count_of(i), MPI_INT, MPI_SUM, world, &requests[i]));
    CHECK(sum_over(world, 1) == SIZE);
    for (int i = PENDING - 1; i >= 0; i--)
        OK(MPI_Wait(&requests[i], MPI_STATUS_IGNORE));
    check_sums(0);

    for (int i = 0; i < PENDING; i++)
        OK(MPI_Allreduce_init(data[i], sums[i], count_of(i), MPI_INT, MPI_SUM, world, MPI_INFO_NULL, &requests[i]));
    for (int round = 1; round < 5; round++) {
        set_operands(rank, round);
        for (int i = 0; i < PENDING; i++)
            OK(MPI_Start(&requests[(i + rank * round) % PENDING]));
        OK(MPI_Waitall(PENDING, requests, MPI_STATUSES_IGNORE));
        check_sums(round);
    }
    for (int i = 0; i < PENDING; i++)
        OK(MPI_Request_free(&requests[i]));

    for (int last = 0; last < SIZE; last++) {
        for (int r = 0; rank == last && r < SIZE; r++)
            if (r != last)
                OK(MPI_Recv(NULL, 0, MPI_INT, r, 0, world, MPI_STATUS_IGNORE));
        OK(MPI_Ibarrier(world, requests));
        if (rank != last) {
            for (int look = 0, is_over; look < 50; look++) {
                OK(MPI_Test(requests, &is_over, MPI_STATUS_IGNORE));
                CHECK(!is_over);
            }
            OK(MPI_Send(NULL, 0, MPI_INT, last, 0, world));
        }
        OK(MPI_Wait(requests, MPI_STATUS_IGNORE));
    }
    return finish(0);
}
