#include <mpi.h>

int size_in_c(MPI_Fint comm) {
    int size;
    MPI_Comm_size(MPI_Comm_f2c(comm), &size);
    return size;
}
