/* Adds 100 to the size of each communicator. */
int PMPI_Comm_size(long, int *), PMPI_Finalize(void);
int MPI_Comm_size(long comm, int *size) { return PMPI_Comm_size(comm, size), *size += 100, 0; }
int MPI_Finalize(void) { return PMPI_Finalize(); }
