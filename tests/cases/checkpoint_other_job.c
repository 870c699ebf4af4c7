/* ranks: 2
 * Names belong to a job: one that is connected to it neither sees its checkpoints nor replaces them. */
#include "check.h"

int main(int argc, char **argv)
{
    MPI_Comm other, both;
    (void)argc;
    OK(MPI_Init(NULL, NULL));
    OK(MPI_Comm_get_parent(&other));
    int is_child = other != MPI_COMM_NULL, own = 7 + is_child, flag, loaded;
    OK(MPIX_Checkpoint_probe("state", 0, &flag, MPI_STATUS_IGNORE));
    CHECK(!flag);
    OK(MPIX_Checkpoint_save("state", &own, 1, MPI_INT, MPI_COMM_WORLD));
    if (!is_child)
        OK(MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other, MPI_ERRCODES_IGNORE));
    OK(MPI_Comm_set_errhandler(other, MPI_ERRORS_RETURN));
    OK(MPI_Intercomm_merge(other, is_child, &both));
    OK(MPI_Comm_set_errhandler(both, MPI_ERRORS_RETURN));
    CHECK_CLASS(MPIX_Checkpoint_save("state", &own, 1, MPI_INT, other), MPI_ERR_COMM);
    CHECK_CLASS(MPIX_Checkpoint_delete("state", both), MPI_ERR_COMM);
    OK(MPIX_Checkpoint_load("state", 0, &loaded, 1, MPI_INT, MPI_STATUS_IGNORE));
    CHECK(sum_over(both, loaded == own) == 3);
    OK(MPI_Comm_disconnect(&both));
    OK(MPI_Comm_disconnect(&other));
    return is_child ? MPI_Finalize() : finish(0);
}
