/* ranks: 4
 * Long reductions in which the ranks give the same numbers in different datatypes. */
#include "check.h"

enum { COUNT = 100000 };

static int ones[COUNT], sums[COUNT];

int main(void)
{
    int rank = start(4);
    MPI_Datatype types[4] = {MPI_INT, MPI_INT};
    OK(MPI_Type_dup(MPI_INT, &types[2]));
    OK(MPI_Type_contiguous(5, MPI_INT, &types[3]));
    OK(MPI_Type_commit(&types[3]));
    for (int i = 0; i < COUNT; i++)
        ones[i] = i + rank;
    for (int count = COUNT; count >= 100; count /= 10) {
        for (int root = -1; root < 4; root++) {
            int items = rank == 3 ? count / 5 : count;
            memset(sums, 0, sizeof sums);
            OK(root < 0 ? MPI_Allreduce(ones, sums, items, types[rank], MPI_SUM, MPI_COMM_WORLD)
                        : MPI_Reduce(ones, sums, items, types[rank], MPI_SUM, root, MPI_COMM_WORLD));
            for (int i = 0; i < count && (root < 0 || root == rank); i++)
                CHECK(sums[i] == 4 * i + 6);
        }
    }
    return finish(0);
}
