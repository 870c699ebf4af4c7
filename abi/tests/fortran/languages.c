/* The C half of languages.f90. */
#include <mpi.h>

static int target = 17;

/* Reads what Fortran has set, and leaves the address of a variable in its place. */
MPI_Aint swap_attribute(MPI_Fint comm, int keyval, MPI_Aint *address)
{
    MPI_Aint *value, found;
    int flag;
    MPI_Comm_get_attr(MPI_Comm_f2c(comm), keyval, &value, &flag);
    found = flag ? *value : -1;
    MPI_Comm_set_attr(MPI_Comm_f2c(comm), keyval, &target);
    *address = (MPI_Aint)&target;
    return found;
}

int copying_key(void)
{
    int keyval;
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, &keyval, 0);
    return keyval;
}

/* Completes Fortran's request, and tells whether no status was wanted. */
int wait_in_c(MPI_Fint *request, MPI_Fint *status)
{
    MPI_Request own = MPI_Request_f2c(*request);
    MPI_Status found;
    MPI_Wait(&own, &found);
    *request = MPI_Request_c2f(own);
    return status == MPI_F_STATUS_IGNORE || MPI_Status_c2f(&found, status);
}

int are_predefined(MPI_Fint world, MPI_Fint real, MPI_Fint sum)
{
    return MPI_Comm_f2c(world) == MPI_COMM_WORLD && MPI_Type_f2c(real) == MPI_REAL && MPI_Op_c2f(MPI_SUM) == sum;
}
