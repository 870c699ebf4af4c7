/* ranks: 7  flags: --with-ft ulfm
 * A rank dies at any point of a run of collectives that pass data through shared memory and through leaders. Each
 * ends in every survivor with the right result or with the death, and the shrunk communicator then works. */
#define _DEFAULT_SOURCE
#include "collective.h"
#include <sys/time.h>

enum { SIZE = 7, LONG = 300000 };

static int data[LONG], room[LONG];

static void die(int signal)
{
    (void)signal;
    raise(SIGKILL);
}

/* One round. False once a call has reported the death. */
static int run(MPI_Comm comm, int round)
{
    int size = size_of(comm), rank = rank_in(comm), root = round % size, count = round % 2 ? LONG : LONG / 8;
    int call = round % 3, class, expected = round * size + size * (size - 1) / 2;
    for (int i = 0; i < count; i += 512)
        room[i] = data[i] = round + rank + i;
    if (call == 0)
        class = class_of(MPI_Bcast(room, count, MPI_INT, root, comm));
    else if (call == 1)
        class = class_of(MPI_Reduce(data, room, count, MPI_INT, MPI_SUM, root, comm));
    else
        class = class_of(MPI_Allreduce(data, room, count, MPI_INT, MPI_SUM, comm));
    CHECK(class == MPI_SUCCESS || class == MPIX_ERR_PROC_FAILED);
    for (int i = 0; class == MPI_SUCCESS && (call != 1 || rank == root) && i < count; i += 512)
        CHECK(room[i] == (call == 0 ? round + root + i : expected + size * i));
    return class == MPI_SUCCESS;
}

int main(void)
{
    MPI_Comm comm, rest;
    int rank = start(SIZE);
    OK(MPI_Comm_dup(MPI_COMM_WORLD, &comm));
    /* On two nodes the first victim leads its node, and the second does not. */
    const int victims[] = {4, 2};
    for (int i = 0; i < LENGTH(victims); i++) {
        for (int round = 0; run(comm, round); round++) {
            if (rank == victims[i] && round == 6) {
                signal(SIGALRM, die);
                CHECK(setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 1 + getpid() % 5000}, NULL) == 0);
            }
        }
        OK(MPIX_Comm_shrink(comm, &rest));
        OK(MPI_Comm_free(&comm));
        comm = rest;
        CHECK(size_of(comm) == SIZE - 1 - i);
    }
    for (int round = 0; round < 6; round++)
        CHECK(run(comm, round));
    OK(MPI_Comm_free(&comm));
    return finish(1 << victims[0] | 1 << victims[1]);
}
