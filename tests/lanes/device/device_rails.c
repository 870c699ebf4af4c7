/* ranks: 4
 * Each rank of a node moves 2 MiB with its twin on the other, by its own device. */
#include "device.h"

int main(void)
{
    static char data[2 * MIB], room[2 * MIB];
    int rank = start(4), twin = rank ^ 2;
    open_device_lane(twin);
    OK(MPI_Sendrecv(filled(data, sizeof data, rank), sizeof data, MPI_BYTE, twin, 0, room, sizeof room, MPI_BYTE, twin, 0, WORLD, IGNORE));
    CHECK(holds(room, sizeof room, twin));
    CHECK_UNCOPIED(2 * sizeof data);
    return finish(0);
}
