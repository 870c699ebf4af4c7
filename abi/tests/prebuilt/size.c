/* Prints the size of its world, whose handle is WORLD. Then it runs its argument, if it has one. */
#include <stdio.h>
#include <stdlib.h>

int MPI_Init(int *, char ***), MPI_Comm_size(long, int *), MPI_Finalize(void);
extern char ompi_mpi_comm_world[];

#ifdef SANITIZER_OPTIONS
const char *__asan_default_options(void) { return "detect_leaks=0"; }
#endif

int ENTRY(int argc, char **argv)
{
    int size;
    MPI_Init(NULL, NULL);
    MPI_Comm_size(WORLD, &size);
    printf("%d\n", size);
    fflush(stdout);
    return (argc > 1 && system(argv[1])) | MPI_Finalize();
}
