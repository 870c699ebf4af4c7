/* ranks: 3
 * Many threads at once make and free communicators, windows, datatypes and attributes, and talk on them and on
 * the world. */
#include "check.h"
#include <pthread.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE

enum { RANKS = 3, THREADS = 8, ROUNDS = 30, LONG = 20000 };

static int rank, keyval;
static MPI_Comm parents[THREADS];
static MPI_Group everyone;
static _Atomic int copied, deleted, claimed;

static int copy(MPI_Comm comm, int key, void *state, void *value, void *new, int *flag)
{
    copied++;
    *(void **)new = value;
    *flag = 1;
    return MPI_SUCCESS;
}

static int delete(MPI_Comm comm, int key, void *value, void *state)
{
    deleted++;
    return MPI_SUCCESS;
}

/* A child of the thread's own parent, or of the world that all threads share. Its ranks are the world's. */
static MPI_Comm child(int thread, int round)
{
    MPI_Comm parent = parents[thread], comm;
    MPI_Request request;
    char tag[16];
    switch ((thread + round) % 6) {
    case 0:
        OK(MPI_Comm_dup(parent, &comm));
        break;
    case 1:
        OK(MPI_Comm_split(parent, thread, rank, &comm));
        break;
    case 2:
        OK(MPI_Comm_create_group(WORLD, everyone, thread, &comm));
        break;
    case 3:
        snprintf(tag, sizeof tag, "thread %d", thread);
        OK(MPI_Comm_create_from_group(everyone, tag, MPI_INFO_NULL, MPI_ERRORS_RETURN, &comm));
        break;
    case 4:
        OK(MPIX_Comm_isplit(parent, 0, 0, &comm, &request));
        for (int flag = 0; !flag;)
            OK(MPI_Test(&request, &flag, IGNORE));
        break;
    default:
        OK(MPIX_Comm_shrink(parent, &comm));
    }
    return comm;
}

static void *work(void *argument)
{
    int thread = (int)(long)argument, next = (rank + 1) % RANKS, last = (rank + RANKS - 1) % RANKS;
    int *out = malloc(2 * LONG * sizeof(int)), *in = malloc(LONG * sizeof(int));
    for (int round = 0; round < ROUNDS; round++) {
        int mark = (round * THREADS + thread) * RANKS, count = round % 4 ? 3 : LONG, sum, word, *cell;
        MPI_Comm comm = child(thread, round);
        MPI_Request requests[3];
        MPI_Datatype spaced;
        MPI_Message message;
        MPI_Win win;

        for (int i = 0; i < count; i++)
            out[2 * i] = mark + rank + i;
        OK(MPI_Type_vector(count, 1, 2, MPI_INT, &spaced));
        OK(MPI_Type_commit(&spaced));
        OK(MPI_Iallreduce(out, &sum, 1, MPI_INT, MPI_SUM, comm, &requests[0]));
        OK(MPI_Isend(out, 1, spaced, next, thread, round % 2 ? comm : WORLD, &requests[1]));
        OK(MPI_Type_free(&spaced));
        OK(MPI_Recv(in, count, MPI_INT, MPI_ANY_SOURCE, thread, round % 2 ? comm : WORLD, IGNORE));
        for (int i = 0; i < count; i++)
            CHECK(in[i] == mark + last + i);

        /* All threads compete for these messages. */
        OK(MPI_Issend(&thread, 1, MPI_INT, next, THREADS, WORLD, &requests[2]));
        OK(MPI_Mprobe(last, THREADS, WORLD, &message, IGNORE));
        OK(MPI_Mrecv(&word, 1, MPI_INT, &message, IGNORE));
        claimed += word;
        OK(MPI_Waitall(3, requests, MPI_STATUSES_IGNORE));
        CHECK(sum == RANKS * mark + 3 && sum_over(comm, thread) == RANKS * thread);

        if (round % 5 == thread % 5) {
            OK(MPI_Win_allocate(sizeof(int), 1, MPI_INFO_NULL, comm, &cell, &win));
            *cell = mark;
            OK(MPI_Win_fence(0, win));
            for (int target = 0; target < RANKS; target++)
                OK(MPI_Accumulate(&rank, 1, MPI_INT, target, 0, 1, MPI_INT, MPI_SUM, win));
            OK(MPI_Win_fence(0, win));
            CHECK(*cell == mark + 3);
            OK(MPI_Win_free(&win));
        }
        OK(round % 3 ? MPI_Comm_free(&comm) : MPI_Comm_disconnect(&comm));
    }
    free(out);
    free(in);
    return NULL;
}

int main(void)
{
    int provided;
    pthread_t threads[THREADS];
    OK(MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided));
    CHECK(provided == MPI_THREAD_MULTIPLE);
    rank = rank_in(WORLD);
    OK(MPI_Comm_group(WORLD, &everyone));
    OK(MPI_Comm_create_keyval(copy, delete, &keyval, NULL));
    for (long i = 0; i < THREADS; i++) {
        OK(MPI_Comm_dup(WORLD, &parents[i]));
        OK(MPI_Comm_set_attr(parents[i], keyval, NULL));
        CHECK(pthread_create(&threads[i], NULL, work, (void *)i) == 0);
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    CHECK(claimed == ROUNDS * THREADS * (THREADS - 1) / 2 && copied == THREADS * ROUNDS / 6 && deleted == copied);
    return finish(0);
}
