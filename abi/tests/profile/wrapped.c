/* A program with a profiler of its own, for any ABI. WORLD is that ABI's MPI_COMM_WORLD, as a word. */

#include <stdio.h>

extern char ompi_mpi_comm_world[];
int MPI_Init(void *, void *), MPI_Finalize(void), PMPI_Barrier(long);

static int seen;

int MPI_Barrier(long comm)
{
    /* A frame whose size varies must not mislead the search for the caller. */
    volatile char padding[1 + 400 * (seen++ % VARIANTS)];
    padding[0] = 0;
    return PMPI_Barrier(comm) + padding[0];
}

int main(void)
{
    MPI_Init(NULL, NULL);
    for (int i = 0; i < 5; i++) {
        MPI_Barrier((long)WORLD); /* @first */
        MPI_Barrier((long)WORLD); /* @second */
    }
    printf("%d\n", seen);
    return MPI_Finalize();
}
