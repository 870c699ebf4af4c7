/* ranks: 3
 * Children that exit, run the rank's exit handlers, or come from system and popen leave the rank alone. */
#include "check.h"

#include <sys/wait.h>

static void finalize_at_exit(void)
{
    int finalized;
    OK(MPI_Finalized(&finalized));
    if (!finalized)
        OK(MPI_Finalize());
}

static int status_of(pid_t child)
{
    int status;
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status));
    return WEXITSTATUS(status);
}

int main(int argc, char **argv)
{
    char line[8];
    int received = -1;
    MPI_Request request;
    OK(MPI_Init(&argc, &argv));
    int rank = rank_in(MPI_COMM_WORLD);
    atexit(finalize_at_exit);
    OK(MPI_Irecv(&received, 1, MPI_INT, (rank + 1) % 3, 0, MPI_COMM_WORLD, &request));

    for (int aborts = 0; aborts < 2; aborts++) {
        pid_t child = fork();
        if (child == 0 && aborts)
            MPI_Abort(MPI_COMM_WORLD, 5);
        if (child == 0)
            exit(5);
        CHECK(status_of(child) == 5);
    }
    CHECK(system("exit 3") == 3 << 8);
    FILE *pipe = popen("echo text", "r");
    CHECK(fgets(line, sizeof line, pipe) && strcmp(line, "text\n") == 0 && pclose(pipe) == 0);

    OK(MPI_Send(&rank, 1, MPI_INT, (rank + 2) % 3, 0, MPI_COMM_WORLD));
    OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    CHECK(received == (rank + 1) % 3);
    OK(MPI_Barrier(MPI_COMM_WORLD));
    if (rank == 0)
        passed();
    return 0;
}
