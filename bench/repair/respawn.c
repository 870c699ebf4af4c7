/* Times what a program does for want of MPIX_Comm_repair: from SIGKILL of the last rank, through shrink, spawn, merge
 * and a split that restores the order, until an allreduce has ended. It prints microseconds. All ranks share a clock.
 *
 *     mpicc -O2 respawn.c -o respawn && mpiexec -n 4 --with-ft ulfm ./respawn
 */
#include <mpi.h>

#include <mpi-ext.h>
#include <signal.h>
#include <stdio.h>
#include <time.h>

static double now_us(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

int main(int argc, char **argv)
{
    MPI_Comm comm, survivors, bridge, merged;
    int rank, size, flag = 1, one = 1, members;
    double death = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_get_parent(&bridge);
    int is_new = bridge != MPI_COMM_NULL;
    if (!is_new) {
        MPI_Comm_dup(MPI_COMM_WORLD, &comm);
        MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
        MPI_Comm_rank(comm, &rank);
        MPI_Comm_size(comm, &size);
        death = now_us() + 100e3;
        MPI_Bcast(&death, 1, MPI_DOUBLE, 0, comm);
        MPIX_Comm_agree(comm, &flag);
        if (rank == size - 1) {
            while (now_us() < death)
                continue;
            raise(SIGKILL);
        }
        MPI_Recv(&flag, 1, MPI_INT, size - 1, 0, comm, MPI_STATUS_IGNORE);
        MPIX_Comm_revoke(comm);
        MPIX_Comm_shrink(comm, &survivors);
        MPI_Comm_set_errhandler(survivors, MPI_ERRORS_ARE_FATAL);
        MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, survivors, &bridge, MPI_ERRCODES_IGNORE);
    }
    MPI_Intercomm_merge(bridge, is_new, &merged);
    MPI_Comm_rank(merged, &rank);
    MPI_Comm_size(merged, &size);
    MPI_Comm_split(merged, 0, rank, &comm);
    MPI_Allreduce(&one, &members, 1, MPI_INT, MPI_SUM, comm);
    if (rank == 0 && members == size) {
        printf("%.0f\n", now_us() - death);
        fflush(stdout);
    }
    return MPI_Finalize();
}
