/* Another MPI, in which every process runs alone. */
int MPI_Init(int *argc, char ***argv) { return 0; }
int MPI_Finalize(void) { return 0; }
int MPI_Comm_size(long comm, int *size) { return *size = 1, 0; }
int MPI_Comm_rank(long comm, int *rank) { return *rank = 0; }
int PMPI_Init(int *, char ***) __attribute__((alias("MPI_Init")));
int PMPI_Finalize(void) __attribute__((alias("MPI_Finalize")));
int PMPI_Comm_size(long, int *) __attribute__((alias("MPI_Comm_size")));
int PMPI_Comm_rank(long, int *) __attribute__((alias("MPI_Comm_rank")));
char ompi_mpi_comm_world[512];
const char *where_it_fails = "MPII_Init_thread";
