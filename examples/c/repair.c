/* Takes a thousand steps, and loses rank 1 halfway. It ends on as many ranks as it began, with the same sum.
 *
 *     mpicc repair.c -o repair
 *     mpiexec -n 4 --with-ft ulfm ./repair
 *
 * Each line that is there for recovery is marked with an R.
 */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>

static struct { long step, total; } state;

static int work(MPI_Comm comm, int rank, int is_to_die)
{
    while (state.step < 1000) {
        long share = state.step * (rank + 1), sum;
        if (is_to_die && state.step == 550)
            raise(SIGKILL);
        if (MPI_Allreduce(&share, &sum, 1, MPI_LONG, MPI_SUM, comm)) return 0;
        state.total += sum, state.step++;
        if (state.step % 100 == 0 && MPIX_Checkpoint_save("state", &state, 2, MPI_LONG, comm)) return 0; /* R */
    }
    return 1;
}

int main(void)
{
    MPI_Comm comm, broken;
    int rank, size, is_saved, worked;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPIX_Comm_get_repaired(&comm);                                                              /* R */
    int is_to_die = rank == 1 && comm == MPI_COMM_NULL;
    if (comm == MPI_COMM_NULL) MPIX_Comm_repair(MPI_COMM_WORLD, &comm);                         /* R */
    for (;;) {                                                                                  /* R */
        MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);                                       /* R */
        state.step = state.total = 0;
        MPIX_Checkpoint_probe("state", rank, &is_saved, MPI_STATUS_IGNORE);                     /* R */
        if (is_saved) MPIX_Checkpoint_load("state", rank, &state, 2, MPI_LONG, MPI_STATUS_IGNORE); /* R */
        if (!(worked = work(comm, rank, is_to_die))) MPI_Comm_revoke(comm);                     /* R */
        if (MPIX_Comm_agree(comm, &worked) == MPI_SUCCESS && worked) break;                     /* R */
        if (MPIX_Comm_repair(broken = comm, &comm)) MPI_Abort(broken, 1);                       /* R */
        MPI_Comm_free(&broken);                                                                 /* R */
    }                                                                                           /* R */
    if (rank == 0)
        printf("%d ranks make it %ld\n", size, state.total);
    return MPI_Finalize();
}
