/* Defines the common block of MPI_IN_PLACE, as compiled Fortran does. The library must mean the same one. */
#include <stdlib.h>

int mpipriv1_[8];
extern void *MPIR_F_MPI_IN_PLACE;

__attribute__((destructor)) static void check(void)
{
    if (MPIR_F_MPI_IN_PLACE != &mpipriv1_[1])
        abort();
}
