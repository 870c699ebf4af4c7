/* ranks: 3
 * An operation takes a mutex of the program and makes local MPI calls, in every reduction, blocking or not. The
 * program holds that mutex around calls that wait for nothing. */
#include "check.h"
#include <pthread.h>

static pthread_mutex_t mutex;

static void add(void *in, void *inout, int *count, MPI_Datatype *type)
{
    int found, sum = 0;
    MPI_Comm own;
    CHECK(pthread_mutex_lock(&mutex) == 0);
    OK(MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE));
    OK(MPI_Comm_dup(MPI_COMM_SELF, &own));
    OK(MPI_Sendrecv(count, 1, MPI_INT, 0, 0, &sum, 1, MPI_INT, 0, 0, own, MPI_STATUS_IGNORE));
    OK(MPI_Comm_free(&own));
    CHECK(sum == *count);
    OK(MPI_Reduce_local(in, inout, *count, *type, MPI_SUM));
    CHECK(pthread_mutex_unlock(&mutex) == 0);
}

int main(void)
{
    enum { LONG = 30000, PENDING = 5 };
    static int ones[3 * LONG], sums[PENDING][LONG];
    int rank = start(3);
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Request requests[PENDING], send;
    MPI_Op op;
    pthread_mutexattr_t refuses_relocking;
    pthread_mutexattr_init(&refuses_relocking);
    pthread_mutexattr_settype(&refuses_relocking, PTHREAD_MUTEX_ERRORCHECK);
    pthread_mutex_init(&mutex, &refuses_relocking);
    for (int i = 0; i < 3 * LONG; i++)
        ones[i] = 1;
    OK(MPI_Op_create(add, 1, &op));
    for (int count = 1; count <= LONG; count *= LONG) {
        for (int is_blocking = 0; is_blocking < 2; is_blocking++) {
            memset(sums, 0, sizeof sums);
            if (is_blocking) {
                OK(MPI_Allreduce(ones, sums[0], count, MPI_INT, op, world));
                OK(MPI_Reduce(ones, sums[1], count, MPI_INT, op, 1, world));
                OK(MPI_Reduce_scatter_block(ones, sums[2], count, MPI_INT, op, world));
                OK(MPI_Scan(ones, sums[3], count, MPI_INT, op, world));
                OK(MPI_Exscan(ones, sums[4], count, MPI_INT, op, world));
            } else {
                OK(MPI_Iallreduce(ones, sums[0], count, MPI_INT, op, world, &requests[0]));
                OK(MPI_Ireduce(ones, sums[1], count, MPI_INT, op, 1, world, &requests[1]));
                OK(MPI_Ireduce_scatter_block(ones, sums[2], count, MPI_INT, op, world, &requests[2]));
                OK(MPI_Iscan(ones, sums[3], count, MPI_INT, op, world, &requests[3]));
                OK(MPI_Iexscan(ones, sums[4], count, MPI_INT, op, world, &requests[4]));
                CHECK(pthread_mutex_lock(&mutex) == 0);
                for (int i = 0; i < 3000; i++) {
                    OK(MPI_Isend(NULL, 0, MPI_INT, rank, 1, world, &send));
                    OK(MPI_Request_free(&send));
                }
                CHECK(pthread_mutex_unlock(&mutex) == 0);
                OK(MPI_Waitall(PENDING, requests, MPI_STATUSES_IGNORE));
                for (int i = 0; i < 3000; i++)
                    OK(MPI_Recv(NULL, 0, MPI_INT, rank, 1, world, MPI_STATUS_IGNORE));
            }
            int wanted[PENDING] = {3, rank == 1 ? 3 : 0, 3, rank + 1, rank};
            for (int i = 0; i < PENDING; i++)
                CHECK(sums[i][0] == wanted[i] && sums[i][count - 1] == wanted[i]);
        }
    }
    return finish(0);
}
