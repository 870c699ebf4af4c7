/* ranks: 3  flags: --with-ft ulfm
 * After a death, rank 0 makes a communicator of the survivors, but rank 1 frees the parent instead. */
#include "check.h"

int main(void)
{
    MPI_Comm parent, child;
    MPI_Group all, living;
    int rank = start(3);
    OK(MPI_Comm_dup(MPI_COMM_WORLD, &parent));
    OK(MPI_Comm_group(parent, &all));
    OK(MPI_Group_excl(all, 1, &(int){2}, &living));
    kill_rank(MPI_COMM_WORLD, 2);
    CHECK_CLASS(MPI_Recv(NULL, 0, MPI_INT, 2, 0, parent, MPI_STATUS_IGNORE), MPIX_ERR_PROC_FAILED);
    if (rank == 0) {
        OK(MPI_Comm_create_group(parent, living, 0, &child));
        CHECK_CLASS(MPI_Barrier(child), MPIX_ERR_REVOKED);
    }
    OK(MPI_Comm_free(&parent));
    return finish(1u << 2);
}
