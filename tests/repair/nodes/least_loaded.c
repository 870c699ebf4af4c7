/* ranks: 7  flags: --with-ft ulfm
 * On three nodes of 3, 2 and 2 ranks, the last dies. Its ranks go to the second, and then to the first. */
#include "../repair.h"

int main(void)
{
    int is_replacement, flag = 1;
    MPI_Comm comm = enter(7, &is_replacement);
    if (!is_replacement) {
        OK(MPIX_Comm_agree(comm, &flag));
        MPIX_Comm_agree(comm, &flag);
        if (rank_in(comm) == 6)
            kill(getppid(), SIGKILL);
        while (rank_in(comm) >= 5)
            pause();
        repair(&comm);
    }
    CHECK(daemon_of(comm, 5) == daemon_of(comm, 3) && daemon_of(comm, 6) == daemon_of(comm, 0));
    CHECK(neighbours_in(comm) == (rank_in(comm) < 3 || rank_in(comm) == 6 ? 4 : 3));
    exercise(comm, 1 << 16);
    return leave(comm);
}
