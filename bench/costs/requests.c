/* ranks: 2
 * Many requests of each kind at once. */
#include "growth.h"

enum { MOST = 200000 };

static MPI_Request requests[MOST];
static MPI_Comm comms[MOST], world = MPI_COMM_WORLD;
static int in[MOST], out[MOST], other;

static void wait_all(int count)
{
    OK(MPI_Waitall(count, requests, MPI_STATUSES_IGNORE));
}

static void cancel_all(int count)
{
    for (int i = count - 1; i >= 0; i--)
        OK(MPI_Cancel(&requests[i]));
    wait_all(count);
}

static void cancelled_receives(int count)
{
    for (int i = 0; i < count; i++)
        OK(MPI_Irecv(&in[i], 1, MPI_INT, other, 0, world, &requests[i]));
    cancel_all(count);
}

static void cancelled_sends(int count)
{
    for (int i = 0; i < count; i++)
        OK(MPI_Issend(&out[i], 1, MPI_INT, other, 0, world, &requests[i]));
    OK(MPI_Barrier(world));
    cancel_all(count);
}

static void partitioned(int count)
{
    for (int i = 0; i < count; i++)
        OK(other ? MPI_Precv_init(&in[i], 1, 1, MPI_INT, other, i % 2, world, MPI_INFO_NULL, &requests[i])
                 : MPI_Psend_init(&out[i], 1, 1, MPI_INT, other, i % 2, world, MPI_INFO_NULL, &requests[i]));
    OK(MPI_Startall(count, requests));
    for (int i = count - 1; !other && i >= 0; i--)
        OK(MPI_Pready(0, requests[i]));
    wait_all(count);
    for (int i = 0; i < count; i++)
        OK(MPI_Request_free(&requests[i]));
}

/* One partition of the receive is polled while its many parts come. */
static void polled_partition(int count)
{
    MPI_Request *send = &requests[0], *receive = &requests[1];
    OK(MPI_Psend_init(out, count, 1, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_INFO_NULL, send));
    OK(MPI_Precv_init(in, 1, count, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_INFO_NULL, receive));
    OK(MPI_Startall(2, requests));
    for (int i = 0, has_arrived; i < count; i++) {
        OK(MPI_Parrived(*receive, 0, &has_arrived));
        CHECK(!has_arrived);
        OK(MPI_Pready(i, *send));
    }
    wait_all(2);
    OK(MPI_Request_free(send) | MPI_Request_free(receive));
}

static void wildcard_swaps(int count)
{
    for (int i = 0; i < count; i++)
        OK(MPI_Isendrecv(&out[i], 1, MPI_INT, other, i, &in[i], 1, MPI_INT, MPI_ANY_SOURCE, count - 1 - i, world,
                         &requests[i]));
    wait_all(count);
}

static void buffered_sends(int count)
{
    void *buffer;
    int bytes;
    OK(MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0));
    for (int i = 0; i < count; i++)
        OK(MPI_Bsend(out, 100, MPI_INT, other, i, world));
    for (int i = count - 1; i >= 0; i--)
        OK(MPI_Recv(in, 100, MPI_INT, other, i, world, MPI_STATUS_IGNORE));
    OK(MPI_Buffer_detach(&buffer, &bytes));
}

static void reductions(int count)
{
    for (int i = 0; i < count; i++)
        OK(MPI_Iallreduce(&out[i], &in[i], 1, MPI_INT, MPI_SUM, world, &requests[i]));
    wait_all(count);
}

static void add(void *from, void *to, int *count, MPI_Datatype *type)
{
    OK(MPI_Reduce_local(from, to, *count, *type, MPI_SUM));
}

static void own_reductions(int count)
{
    MPI_Op op;
    OK(MPI_Op_create(add, 1, &op));
    for (int i = 0; i < count; i++)
        OK(MPI_Iallreduce(&out[i], &in[i], 1, MPI_INT, op, world, &requests[i]));
    wait_all(count);
    OK(MPI_Op_free(&op));
}

static void splits_of_many(int count)
{
    static MPI_Comm parts[MOST];
    for (int i = 0; i < count; i++)
        OK(MPI_Comm_dup(world, &comms[i]));
    for (int i = 0; i < count; i++)
        OK(MPIX_Comm_isplit(comms[other ? i : count - 1 - i], 0, 0, &parts[i], &requests[i]));
    wait_all(count);
    for (int i = 0; i < count; i++)
        OK(MPI_Comm_free(&comms[i]) | MPI_Comm_free(&parts[i]));
}

static int query(void *state, MPI_Status *status) { return (void)state, (void)status, MPI_SUCCESS; }
static int release(void *state) { return (void)state, MPI_SUCCESS; }
static int cancel(void *state, int is_complete) { return (void)state, (void)is_complete, MPI_SUCCESS; }

static void generalized(int count)
{
    for (int i = 0; i < count; i++)
        OK(MPI_Grequest_start(query, release, cancel, NULL, &requests[i]));
    for (int i = 0; i < count; i++)
        OK(MPI_Grequest_complete(requests[i]));
    wait_all(count);
}

int main(void)
{
    other = !start(2);
    GROWS_LINEARLY(cancelled_receives, MOST / 10);
    GROWS_LINEARLY(cancelled_sends, MOST / 10);
    GROWS_LINEARLY(partitioned, MOST / 20);
    GROWS_LINEARLY(polled_partition, MOST / 20);
    GROWS_LINEARLY(wildcard_swaps, MOST / 20);
    GROWS_LINEARLY(buffered_sends, MOST / 20);
    GROWS_LINEARLY(reductions, MOST / 20);
    GROWS_LINEARLY(own_reductions, MOST / 20);
    GROWS_LINEARLY(generalized, MOST / 10);
    GROWS_LINEARLY(splits_of_many, MOST / 100);
    return finish(0);
}
