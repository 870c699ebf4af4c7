/* ranks: 2
 * An allreduce whose ranks differ in their counts fails where too much comes, and gives no
 * arbitrary numbers where too little does. */
#include "check.h"

int main(void)
{
    int rank = start(2), data[4] = {1, 2, 3, 4}, sums[4];
    int class = class_of(MPI_Allreduce(data, sums, rank ? 1 : 4, MPI_INT, MPI_SUM, MPI_COMM_WORLD));
    CHECK(class == MPI_ERR_TRUNCATE || (rank == 0 && class == MPI_SUCCESS && sums[0] == 2 && sums[3] == 4));
    return finish(0);
}
