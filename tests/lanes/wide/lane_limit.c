/* ranks: 64  times: 4  flags: --max-lanes 8
 * In an all-to-all every pair is busy. A rank gets lanes, but no more than its limit. */
#include "../lanes.h"

int main(void)
{
    static int data[64][256], room[64][256];
    int rank = start(64), own = 0;
    for (int round = 0; round < 20 || sum_over(WORLD, own) < 64; round++) {
        for (int peer = 0; peer < 64; peer++)
            data[peer][255] = round * 4096 + rank * 64 + peer;
        OK(MPI_Alltoall(data, 256, MPI_INT, room, 256, MPI_INT, WORLD));
        for (int peer = 0; peer < 64; peer++)
            CHECK(room[peer][255] == round * 4096 + peer * 64 + rank);
        own = lanes();
        /* A lane that has just closed may have been counted, and then the one that took its place. */
        CHECK(own <= 8 || lanes() <= 8);
    }
    OK(MPI_Barrier(WORLD));
    if (rank == 0)
        passed();
    return MPI_Finalize();
}
