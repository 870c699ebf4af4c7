/* Adds 100 to the size of each communicator. */
int PMPI_Comm_size(long, int *);
int MPI_Comm_size(long comm, int *size) { return PMPI_Comm_size(comm, size), *size += 100, 0; }
