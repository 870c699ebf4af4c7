/* ranks: 4  flags: --with-ft ulfm --max-restarts 1
 * Rank 1 has its one restart. When it dies again with rank 2, no one is replaced, and the survivors can shrink. */
#include "repair.h"

int main(void)
{
    int is_replacement, flag = 1;
    MPI_Comm comm = enter(4, &is_replacement), next = MPI_COMM_WORLD;
    if (!is_replacement) {
        kill_rank(comm, 1);
        repair(&comm);
    }
    OK(MPIX_Comm_agree(comm, &flag));
    if (rank_in(comm) == 1 || rank_in(comm) == 2)
        raise(SIGKILL);
    CHECK_CLASS(MPIX_Comm_repair(comm, &next), MPI_ERR_SPAWN);
    CHECK(next == MPI_COMM_NULL);
    OK(MPIX_Comm_shrink(comm, &next));
    CHECK(sum_over(next, 1) == 2);
    return leave(next);
}
