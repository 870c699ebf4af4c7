/* ranks: 3  flags: --direct always --max-lanes 1
 * Three ranks have room for one lane each, so lanes open and close all the time. Messages keep their order. */
#include "lanes.h"

enum { BURST = 12, CHANGES = 12 };

static char data[BURST][2 * HEAD], room[BURST][2 * HEAD];

static int length_of(int number) { return number % 29 == 0 ? 2 * HEAD : number % 7 == 0 ? 40 * KIB : number % 100; }

/* Tells this rank's lane from all others, or is 0. */
static ino_t present_lane(void)
{
    struct stat facts;
    for (int file = 3; file < 64; file++)
        if (is_a_lane(file) && fstat(file, &facts) == 0)
            return facts.st_ino;
    return 0;
}

int main(void)
{
    int rank = start(3), numbers[3] = {0}, changes = 0;
    ino_t last = 0;
    for (int round = 0; round % 16 || sum_over(WORLD, changes >= CHANGES) < 3; round++) {
        /* Each pair has its turn, and the pause lets a lane become idle. */
        int idle = round / 4 % 3, peer = 3 - idle - rank;
        MPI_Request sends[BURST], receives[BURST];
        MPI_Status statuses[BURST];
        if (rank == idle)
            continue;
        for (int i = 0, number = numbers[peer]; i < BURST; i++, number++) {
            OK(MPI_Irecv(room[i], sizeof *room, MPI_BYTE, peer, MPI_ANY_TAG, WORLD, &receives[i]));
            OK(MPI_Isend(filled(data[i], length_of(number), number), length_of(number), MPI_BYTE, peer, number, WORLD, &sends[i]));
            if (i == round % BURST)
                nap_ms(1);
        }
        OK(MPI_Waitall(BURST, receives, statuses));
        OK(MPI_Waitall(BURST, sends, MPI_STATUSES_IGNORE));
        for (int i = 0; i < BURST; i++, numbers[peer]++)
            CHECK(statuses[i].MPI_TAG == numbers[peer] && holds(room[i], length_of(numbers[peer]), numbers[peer]));
        ino_t lane = present_lane();
        changes += lane && lane != last;
        last = lane ? lane : last;
    }
    return finish(0);
}
