/* Waits for a message that never comes, as a program that was built with MPICH or with Open MPI does. */
#ifdef MPICH
typedef int Comm;
#define WORLD 0x44000000
#else
typedef void *Comm;
extern char ompi_mpi_comm_world[];
#define WORLD ompi_mpi_comm_world
#endif

int MPI_Init(int *, char ***), MPI_Probe(int, int, Comm, void *);

int main(void) {
    int status[8];
    MPI_Init(0, 0);
    MPI_Probe(0, 0, WORLD, status); /* receive */
}
