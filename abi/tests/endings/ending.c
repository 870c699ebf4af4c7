/* The last rank does what the argument says, while the others wait for it. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == size - 1) {
        printf("last words");
        if (!strcmp(argv[1], "abort"))
            MPI_Abort(MPI_COMM_WORLD, 42);
        if (!strcmp(argv[1], "mistake"))
            MPI_Send(NULL, 0, MPI_INT, size, 0, MPI_COMM_WORLD);
        if (!strcmp(argv[1], "exit"))
            exit(0);
        if (!strcmp(argv[1], "crash"))
            raise(SIGSEGV);
        if (!strcmp(argv[1], "orphan") && kill(atoi(getenv("DAEMON")), SIGKILL) == 0)
            pause();
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    return rank == size - 1 ? 7 : 0;
}
