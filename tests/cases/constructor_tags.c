/* ranks: 3
 * Constructors that take a tag. One that is new in each step leaves nothing behind. Threads that use old and
 * new tags at once, in any order, each get their own communicator. */
#include "check.h"
#include <malloc.h>
#include <pthread.h>

enum { STEPS = 6000, THREADS = 3 };
enum { GROUP, NONBLOCKING, FROM_GROUP, FROM_GROUPS, KINDS };

static MPI_Group all, ours, theirs;

static MPI_Comm make(int kind, int tag)
{
    MPI_Comm comm;
    MPI_Request request;
    char name[32];
    sprintf(name, "step %d", tag);
    if (kind == GROUP)
        OK(MPI_Comm_create_group(MPI_COMM_WORLD, all, tag * 7, &comm));
    if (kind == NONBLOCKING) {
        OK(MPIX_Comm_icreate_group(MPI_COMM_WORLD, all, tag, &comm, &request));
        OK(MPI_Wait(&request, MPI_STATUS_IGNORE));
    }
    if (kind == FROM_GROUP)
        OK(MPI_Comm_create_from_group(all, name, MPI_INFO_NULL, MPI_ERRORS_RETURN, &comm));
    if (kind == FROM_GROUPS)
        OK(MPI_Intercomm_create_from_groups(ours, 0, theirs, 0, name, MPI_INFO_NULL, MPI_ERRORS_RETURN, &comm));
    return comm;
}

static void use(MPI_Comm comm, int mark)
{
    int most;
    OK(MPI_Allreduce(&mark, &most, 1, MPI_INT, MPI_MAX, comm));
    CHECK(most == mark);
    OK(MPI_Comm_free(&comm));
}

static void *cross(void *first_tag)
{
    for (int step = 0; step < STEPS / 4; step++) {
        int tag = *(int *)first_tag + THREADS * (step % 3 ? step : step % 60);
        use(make(step % KINDS, tag), tag);
    }
    return NULL;
}

/* The least over many steps, which leaves out what is only kept for a while. */
static size_t memory_during(int kind, int first)
{
    size_t least = -1;
    for (int step = first; step < first + STEPS; step++) {
        use(make(kind, step), step);
        if (step >= first + STEPS / 4 && step % 20 == 0) {
            struct mallinfo2 heap = mallinfo2();
            least = least < heap.uordblks + heap.hblkhd ? least : heap.uordblks + heap.hblkhd;
        }
    }
    return least;
}

int main(void)
{
    int rank = start(3), first_tags[THREADS];
    pthread_t threads[THREADS];
    OK(MPI_Comm_group(MPI_COMM_WORLD, &all));
    OK(MPI_Group_incl(all, 1, (int[]){0}, rank == 0 ? &ours : &theirs));
    OK(MPI_Group_excl(all, 1, (int[]){0}, rank == 0 ? &theirs : &ours));
    for (int kind = 0; kind < KINDS; kind++) {
        size_t before = memory_during(kind, 0), after = memory_during(kind, STEPS);
        fprintf(stderr, "kind %d: %zu bytes, then %zu\n", kind, before, after);
        CHECK(after < before + 24 * STEPS);
    }
    for (int i = 0; i < THREADS; i++) {
        first_tags[i] = i;
        CHECK(pthread_create(&threads[i], NULL, cross, &first_tags[i]) == 0);
    }
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_join(threads[i], NULL) == 0);
    return finish(0);
}
