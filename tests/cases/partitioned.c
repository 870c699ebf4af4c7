/* ranks: 2
 * Partitions arrive one by one, in any order, from any thread, and however each side divides its buffer. */
#include "check.h"
#include <pthread.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE

static int rank;
static MPI_Request request;

/* Rank 0 sends, and rank 1 receives. */
static MPI_Request made(void *buffer, int partitions, MPI_Count count, MPI_Datatype type, int tag)
{
    MPI_Request new;
    OK(rank == 0 ? MPI_Psend_init(buffer, partitions, count, type, 1, tag, WORLD, MPI_INFO_NULL, &new)
                 : MPI_Precv_init(buffer, partitions, count, type, 0, tag, WORLD, MPI_INFO_NULL, &new));
    return new;
}

static int has_arrived(int partition)
{
    int flag = -1;
    OK(MPI_Parrived(request, partition, &flag));
    return flag;
}

/* The receiver sees its last partition while the sender holds back its first. */
static void one_by_one(int total, int sent, int received)
{
    int *values = calloc(total, sizeof(int)), count, first = 0, partitions = rank ? received : sent;
    MPI_Status status;
    request = made(values, partitions, total / partitions, MPI_INT, 7);
    CHECK(rank == 0 || has_arrived(0));
    for (int round = 1; round <= 3; round++) {
        OK(MPI_Start(&request));
        if (rank == 0) {
            for (int i = 0; i < total; i++)
                values[i] = i + round;
            OK(MPI_Pready(sent - 1, request));
            OK(MPI_Pready_range(1, sent - 2, request));
            CHECK_CLASS(MPI_Pready(1, request), MPI_ERR_REQUEST);
        } else {
            while (!has_arrived(received - 1)) {
            }
            for (int i = total - total / received; i < total; i++)
                CHECK(values[i] == i + round);
            CHECK(!has_arrived(0) && values[0] == round - 1);
        }
        OK(MPI_Test(&request, &count, IGNORE));
        CHECK(!count);
        OK(MPI_Barrier(WORLD));
        OK(rank ? MPI_SUCCESS : MPI_Pready_list(1, &first, request));
        OK(MPI_Wait(&request, &status));
        OK(MPI_Get_count(&status, MPI_INT, &count));
        CHECK(rank == 0 || (count == total && status.MPI_SOURCE == 0 && status.MPI_TAG == 7));
        for (int i = 0; i < total; i++)
            CHECK(values[i] == i + round);
    }
    OK(MPI_Request_free(&request));
    free(values);
}

/* They pair by tag and by the order of their making, and never with plain messages. */
static void in_order(void)
{
    int values[4] = {0}, plain = 9, tags[2][4] = {{1, 1, 1, 2}, {2, 1, 1, 1}}, flag;
    MPI_Request requests[4], unused = made(values, 1, 1, MPI_INT, 1);
    OK(MPI_Request_free(&unused));
    for (int i = 0; i < 4; i++)
        requests[i] = made(&values[i], 1, 1, MPI_INT, tags[rank][i]);
    for (int i = 3; rank == 0 && i >= 0; i--) {
        values[i] = 10 + i;
        OK(MPI_Start(&requests[i]));
        OK(MPI_Pready(0, requests[i]));
    }
    OK(rank ? MPI_Recv(&plain, 1, MPI_INT, 0, MPI_ANY_TAG, WORLD, IGNORE) : MPI_Send(&plain, 1, MPI_INT, 1, 1, WORLD));
    OK(MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &flag, IGNORE));
    CHECK(plain == 9 && !flag);
    OK(MPI_Startall(4 * rank, requests));
    OK(MPI_Waitall(4, requests, MPI_STATUSES_IGNORE));
    CHECK(rank == 0 || !memcmp(values, (int[]){13, 10, 11, 12}, sizeof values));
    for (int i = 0; i < 4; i++)
        OK(MPI_Request_free(&requests[i]));
}

static void run(int partitions)
{
    OK(MPI_Start(&request));
    OK(rank || !partitions ? MPI_SUCCESS : MPI_Pready_range(0, partitions - 1, request));
}

/* The sender's partitions end inside the receiver's items, which have holes. */
static void across_items(void)
{
    int values[10] = {1, 2, 3, 4, 5, 6};
    MPI_Datatype spaced;
    OK(MPI_Type_vector(3, 1, 2, MPI_INT, &spaced));
    OK(MPI_Type_commit(&spaced));
    if (rank)
        memset(values, 0, sizeof values);
    request = rank ? made(values, 2, 1, spaced, 0) : made(values, 3, 2, MPI_INT, 0);
    OK(MPI_Type_free(&spaced));
    run(3);
    OK(MPI_Wait(&request, IGNORE));
    CHECK(rank == 0 || !memcmp(values, (int[]){1, 0, 2, 0, 3, 4, 0, 5, 0, 6}, sizeof values));
    OK(MPI_Request_free(&request));
}

enum { THREADS = 4, EACH = 500 };
static int shared[THREADS * EACH];

static void *work(void *first)
{
    for (int i = (int)(long)first; i < THREADS * EACH; i += THREADS) {
        if (rank == 0) {
            shared[i] = -i;
            OK(MPI_Pready(i, request));
        }
        while (rank && !has_arrived(i)) {
        }
        CHECK(shared[i] == -i);
    }
    return NULL;
}

/* The sender waits while its threads are still at work. */
static void from_threads(void)
{
    pthread_t threads[THREADS];
    request = made(shared, THREADS * EACH, 1, MPI_INT, 0);
    OK(MPI_Start(&request));
    for (long i = 0; i < THREADS; i++)
        CHECK(pthread_create(&threads[i], NULL, work, (void *)i) == 0);
    OK(rank ? MPI_SUCCESS : MPI_Wait(&request, IGNORE));
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    OK(MPI_Wait(&request, IGNORE));
    OK(MPI_Request_free(&request));
}

static void edges(void)
{
    int values[4] = {1, 2, 3, 4}, flag;
    MPI_Status status;
    for (int partitions = 0; partitions <= 2; partitions += 2) {
        request = made(NULL, partitions, 0, MPI_INT, 0);
        OK(MPI_Start(&request));
        /* Even an empty partition arrives only once it has been sent. */
        CHECK(rank == 0 || !partitions || !has_arrived(1));
        OK(MPI_Barrier(WORLD));
        OK(rank || !partitions ? MPI_SUCCESS : MPI_Pready_range(0, partitions - 1, request));
        OK(MPI_Wait(&request, IGNORE));
        OK(MPI_Request_free(&request));
    }

    values[3] += rank;
    request = rank ? made(values, 1, 3, MPI_INT, 0) : made(values, 2, 2, MPI_INT, 0);
    CHECK_CLASS(MPI_Pready(0, request), MPI_ERR_REQUEST);
    OK(MPI_Start(&request));
    CHECK_CLASS(rank ? MPI_Parrived(request, 1, &flag) : MPI_Pready(2, request), MPI_ERR_ARG);
    CHECK_CLASS(rank ? MPI_Pready(0, request) : MPI_Parrived(request, 0, &flag), MPI_ERR_REQUEST);
    CHECK_CLASS(MPI_Request_free(&request), MPI_ERR_REQUEST);
    OK(rank ? MPI_SUCCESS : MPI_Pready_range(0, 1, request));
    CHECK_CLASS(MPI_Wait(&request, IGNORE), rank ? MPI_ERR_TRUNCATE : MPI_SUCCESS);
    CHECK(values[3] == 4 + rank);
    OK(MPI_Request_free(&request));

    OK(rank ? MPI_Precv_init(values, 2, 2, MPI_INT, MPI_PROC_NULL, 0, WORLD, MPI_INFO_NULL, &request)
            : MPI_Psend_init(values, 2, 2, MPI_INT, MPI_PROC_NULL, 0, WORLD, MPI_INFO_NULL, &request));
    run(2);
    CHECK(rank == 0 || has_arrived(1));
    OK(MPI_Wait(&request, &status));
    CHECK(status.MPI_SOURCE == MPI_PROC_NULL);
    OK(MPI_Request_free(&request));
    CHECK(has_arrived(0));
    CHECK_CLASS(MPI_Precv_init(values, 1, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, MPI_INFO_NULL, &request), MPI_ERR_RANK);
    CHECK_CLASS(MPI_Precv_init(values, 1, 1, MPI_INT, 0, MPI_ANY_TAG, WORLD, MPI_INFO_NULL, &request), MPI_ERR_TAG);
}

int main(void)
{
    rank = start(2);
    one_by_one(12, 4, 4);
    one_by_one(12, 6, 4);
    one_by_one(1200000, 3, 8);
    in_order();
    across_items();
    from_threads();
    edges();
    return finish(0);
}
