/* ranks: 4
 * Spawn, accept and connect return only once all members have called, roots or not. */
#include "check.h"

/* The late rank leaves a file just before it calls. */
static void come_late(const char *mark, int late)
{
    if (rank_in(MPI_COMM_WORLD) == late) {
        nap_ms(200);
        CHECK(fclose(fopen(mark, "w")) == 0);
    }
}

int main(int argc, char **argv)
{
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm half, others;
    OK(MPI_Init(&argc, &argv));
    OK(MPI_Comm_get_parent(&others));
    if (others == MPI_COMM_NULL) {
        come_late("spawn", 3);
        OK(MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &others,
                          MPI_ERRCODES_IGNORE));
    } else {
        CHECK(access("spawn", F_OK) == 0);
        OK(MPI_Comm_disconnect(&others));
        return MPI_Finalize();
    }
    CHECK(access("spawn", F_OK) == 0);
    OK(MPI_Comm_disconnect(&others));

    int rank = rank_in(MPI_COMM_WORLD);
    OK(MPI_Comm_split(MPI_COMM_WORLD, rank / 2, rank, &half));
    if (rank == 0)
        OK(MPI_Open_port(MPI_INFO_NULL, port));
    OK(MPI_Bcast(port, sizeof port, MPI_CHAR, 0, MPI_COMM_WORLD));
    for (int late = 1; late < 4; late += 2) {
        const char *mark = late == 1 ? "accept" : "connect";
        come_late(mark, late);
        OK((rank < 2 ? MPI_Comm_accept : MPI_Comm_connect)(port, MPI_INFO_NULL, 0, half, &others));
        CHECK(access(mark, F_OK) == 0);
        OK(MPI_Comm_disconnect(&others));
    }
    OK(MPI_Barrier(MPI_COMM_WORLD));
    if (rank == 0)
        passed();
    return MPI_Finalize();
}
