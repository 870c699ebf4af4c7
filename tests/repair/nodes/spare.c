/* ranks: 6  flags: --with-ft ulfm --spare-nodes 1 --direct always
 * On three nodes, the first dies, and its ranks go to the spare one. When that dies too, they go to the other two. */
#include "../repair.h"

static void lose_first_node(MPI_Comm *comm)
{
    int flag = 1;
    OK(MPIX_Comm_agree(*comm, &flag));
    MPIX_Comm_agree(*comm, &flag);
    if (rank_in(*comm) == 0)
        kill(getppid(), SIGKILL);
    while (rank_in(*comm) < 2)
        pause();
    repair(comm);
}

int main(void)
{
    int is_replacement, losses = 0;
    MPI_Comm comm = enter(6, &is_replacement);
    for (;; losses++) {
        OK(MPI_Bcast(&losses, 1, MPI_INT, 2, comm));
        CHECK(neighbours_in(comm) == (losses < 2 ? 2 : 3));
        CHECK((daemon_of(comm, 0) == daemon_of(comm, 1)) == (losses < 2));
        exercise(comm, 1 << 16);
        if (losses == 2)
            return leave(comm);
        lose_first_node(&comm);
    }
}
