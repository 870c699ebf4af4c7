/* Gets stuck in the way that its argument names. The test finds lines by the words in their comments. */
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define LONG (4 << 20)

static int rank, size, value, next;
static char data[LONG], *path;
static MPI_Comm halo;

static void idle(void) {
    for (;;) pause(); /* idle */
}

static void receive(int from, int tag) {
    MPI_Recv(&value, 1, MPI_INT, from, tag, halo, MPI_STATUS_IGNORE); /* receive */
}

static void ring(void) { receive(next, 7); /* ring */ }

static void sends(void) { MPI_Send(data, LONG, MPI_CHAR, size - 1 - rank, 0, halo); /* sends */ }

/* Rank 0 may be served by either of the last two, and the last one is not waiting. */
static void either(void) {
    MPI_Request requests[2];
    if (rank == size - 1) idle();
    if (rank == 1) receive(MPI_ANY_SOURCE, 0);
    if (rank > 0) receive(0, 0);
    for (int i = 0; i < 2; i++) MPI_Irecv(&data[i], 1, MPI_CHAR, size - 2 + i, 0, halo, &requests[i]);
    MPI_Waitany(2, requests, &value, MPI_STATUS_IGNORE);
}

static void missing(void) {
    if (rank == size - 1) idle(); /* absent */
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, halo); /* allreduce */
}

/* The senders return at once, and are not missing. */
static void gather(void) {
    if (rank != 2) MPI_Gather(&value, 1, MPI_INT, data, 1, MPI_INT, 0, halo);
    idle();
}

static void nonblocking(void) {
    MPI_Request request;
    if (rank == size - 1) idle();
    MPI_Ibarrier(halo, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void mismatch(void) {
    if (rank == size - 1) MPI_Bcast(&value, 1, MPI_INT, 0, halo); /* bcast */
    else MPI_Comm_split(halo, 0, 0, &halo);
}

static void roots(void) { MPI_Bcast(&value, 1, MPI_INT, next, halo); }

/* The last rank's reduction sends to rank 0, and so ends. */
static void past(void) {
    if (rank == size - 1) MPI_Reduce(&value, NULL, 1, MPI_INT, MPI_SUM, 0, halo);
    else MPI_Bcast(&value, 1, MPI_INT, size - 1, halo);
}

static void near_miss(int from, int tag, MPI_Comm comm) {
    if (rank == from) MPI_Send(&value, 1, MPI_INT, 0, tag, comm);
    if (rank == 0) receive(size - 1, 7);
}

static void tag(void) { near_miss(size - 1, 8, halo); }
static void communicator(void) { near_miss(size - 1, 7, MPI_COMM_WORLD); }
static void source(void) { near_miss(1, 7, halo); }

static void unreceived(void) {
    if (rank == 0) sends();
    idle();
}

static void flood(void) {
    while (rank == 0) MPI_Send(data, 4096, MPI_CHAR, size - 1, 0, halo);
    idle();
}

static void stopped(void) {
    if (rank == size - 1) raise(SIGSTOP);
    flood();
}

static void look_out(void) {
    for (;; usleep(1000)) MPI_Iprobe(MPI_ANY_SOURCE, 6, halo, &value, MPI_STATUS_IGNORE);
}

static void spin(void) {
    MPI_Request request;
    MPI_Irecv(data, 1, MPI_CHAR, 0, 5, halo, &request);
    while (rank == 1) MPI_Test(&request, &value, MPI_STATUS_IGNORE); /* test */
    while (rank == 2) MPI_Testall(1, &request, &value, MPI_STATUSES_IGNORE), usleep(1000); /* testall */
    while (rank == 3) MPI_Iprobe(0, 6, halo, &value, MPI_STATUS_IGNORE); /* iprobe */
    idle();
}

static void compute(void) {
    for (volatile unsigned long count = 0;; count++) {} /* compute */
}

static void stacks(void) {
    if (rank == 0) compute(); /* busy */
    missing(); /* stacks */
}

static void *work_then_send(void *is_asleep) {
    for (time_t start = time(NULL); time(NULL) - start < 4;)
        if (is_asleep) usleep(100000);
    for (int to = 0; to < size; to++) MPI_Send(&value, 1, MPI_INT, to, 1, halo);
    return NULL;
}

static void *stay_parked(void *lock) { return pthread_mutex_lock(lock), NULL; }

/* All ranks wait for a thread of rank 0, and are stuck only after that, beside a thread that is idle for good. */
static void wait_for_thread(void *is_asleep) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_t thread;
    pthread_mutex_lock(&lock);
    pthread_create(&thread, NULL, stay_parked, &lock);
    if (rank == 0) pthread_create(&thread, NULL, work_then_send, is_asleep);
    receive(0, 1);
    ring();
}

static void computing_thread(void) { wait_for_thread(NULL); }
static void sleeping_thread(void) { wait_for_thread(&value); }

/* The last rank keeps all others in one wait, for longer than a stall lasts. */
static void slow(void) {
    for (int step = 0; step < 10; step++) {
        if (rank == size - 1) usleep(300000), MPI_Send(&value, 1, MPI_INT, 0, 1, halo);
        if (rank == 0) receive(size - 1, 1);
    }
    MPI_Barrier(halo);
    ring();
}

/* All ranks wait for a job that they have spawned, which takes its time. */
static void spawn(void) {
    MPI_Comm other;
    MPI_Comm_get_parent(&other);
    if (other != MPI_COMM_NULL) sleep(3), MPI_Barrier(other), idle();
    MPI_Comm_spawn(path, (char *[]){"spawn", NULL}, 1, MPI_INFO_NULL, 0, halo, &other, MPI_ERRCODES_IGNORE);
    MPI_Barrier(other);
    ring();
}

int main(int count, char **words) {
#define WAY(name) {#name, name}
    const struct { const char *name; void (*run)(void); } ways[] = {
        WAY(ring), WAY(sends), WAY(either), WAY(missing), WAY(gather), WAY(nonblocking), WAY(mismatch), WAY(roots),
        WAY(past), WAY(tag), WAY(communicator), WAY(source), WAY(unreceived), WAY(flood), WAY(stopped), WAY(spin),
        WAY(stacks), WAY(computing_thread), WAY(sleeping_thread), WAY(slow), WAY(look_out), WAY(spawn),
    };
    path = words[0];
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &value);
    MPI_Comm_dup(MPI_COMM_WORLD, &halo);
    MPI_Comm_set_name(halo, count > 2 ? words[2] : "halo");
    MPI_Comm_rank(halo, &rank);
    MPI_Comm_size(halo, &size);
    next = (rank + 1) % size;
    for (size_t i = 0; i < sizeof ways / sizeof *ways; i++)
        if (!strcmp(words[1], ways[i].name)) ways[i].run(); /* main */
    MPI_Finalize();
}
