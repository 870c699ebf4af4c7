/* Calls Intel's mpi_f08 routines as compiled Fortran would, since only Intel's compiler reads that module. */
#include <mpi.h>
#include <stdio.h>

void mpi_init_f08_(int *code);
void mpi_op_create_f08_(void (*function)(int **, int **, int *, int *), int *commutes, MPI_Op *op, int *code);
void mpi_comm_get_attr_f08_(MPI_Comm *comm, int *key, MPI_Aint *value, int *flag, int *code);

static void add(int **in, int **inout, int *count, int *datatype)
{
    if (*count == 1 && *datatype == MPI_INT)
        **inout += **in;
}

int main(void)
{
    int code, rank, total, flag, *greatest;
    MPI_Aint value;
    MPI_Op op;
    mpi_init_f08_(&code);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    mpi_op_create_f08_(add, &(int){1}, &op, &code);
    MPI_Allreduce(&rank, &total, 1, MPI_INT, op, MPI_COMM_WORLD);
    mpi_comm_get_attr_f08_(&(int){MPI_COMM_WORLD}, &(int){MPI_TAG_UB + 1}, &value, &flag, &code);
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, &greatest, &flag);
    MPI_Finalize();
    if (total != 3 || value != *greatest)
        return 1;
    if (rank == 0)
        puts("passed");
}
