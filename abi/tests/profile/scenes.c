/* Programs whose profiles are known. The first argument picks one. A comment that starts with @ names a call site. */

#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../check.h"

#define WORLD MPI_COMM_WORLD

static int rank, size;
static char data[4 << 20], room[4 << 20];

/* Rank r sends r + 1 messages of 1,000 bytes to the next, and then one in each other way. */
static void traffic(void)
{
    int next = (rank + 1) % size, last = (rank + size - 1) % size;
    MPI_Request requests[2];
    for (int i = 0; i <= rank; i++)
        MPI_Send(data, 250, MPI_INT, next, 0, WORLD); /* @send */
    for (int i = 0; i <= last; i++)
        MPI_Recv(room, 1000, MPI_BYTE, last, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Send(data, 5, MPI_BYTE, MPI_PROC_NULL, 0, WORLD); /* @nowhere */
    MPI_Sendrecv(data, 1 << 20, MPI_BYTE, next, 1, room, 1 << 20, MPI_BYTE, last, 1, WORLD, MPI_STATUS_IGNORE);

    MPI_Send_init(data, 10, MPI_BYTE, next, 2, WORLD, &requests[0]);
    MPI_Recv_init(room, 10, MPI_BYTE, last, 2, WORLD, &requests[1]);
    for (int i = 0; i < 3; i++) {
        MPI_Startall(2, requests);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    }
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);

    MPI_Psend_init(data, 2, 50, MPI_BYTE, next, 3, WORLD, MPI_INFO_NULL, &requests[0]);
    MPI_Precv_init(room, 2, 50, MPI_BYTE, last, 3, WORLD, MPI_INFO_NULL, &requests[1]);
    MPI_Startall(2, requests);
    MPI_Pready_range(0, 1, requests[0]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);

    MPI_Win window;
    void *base;
    MPI_Win_allocate(64, 1, MPI_INFO_NULL, WORLD, &base, &window);
    MPI_Win_lock_all(0, window);
    MPI_Put(data, 24, MPI_BYTE, next, 0, 24, MPI_BYTE, window);
    MPI_Accumulate(data, 2, MPI_INT, next, 32, 2, MPI_INT, MPI_SUM, window);
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);

    MPI_Allreduce(data, room, 100, MPI_INT, MPI_SUM, WORLD);
    MPI_Bcast(room, 77, MPI_BYTE, 1, WORLD);
    MPI_Alltoall_init(data, 3, MPI_BYTE, room, 3, MPI_BYTE, WORLD, MPI_INFO_NULL, &requests[0]);
    for (int i = 0; i < 2; i++) {
        MPI_Start(&requests[0]);
        MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    }
    MPI_Request_free(&requests[0]);

    MPI_File file;
    OK(MPI_File_open(WORLD, "file", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file));
    MPI_File_write_at_all(file, 9 * rank, data, 9, MPI_BYTE, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
}

/* Swaps messages until both ranks have sent on a lane, and then 100 more. */
static void lane(void)
{
    int provided, index, count, is_open = 0;
    unsigned long bytes;
    MPI_T_pvar_session session;
    MPI_T_pvar_handle handle;
    OK(MPI_T_init_thread(MPI_THREAD_SINGLE, &provided));
    OK(MPI_T_pvar_get_index("lane_copied_bytes", MPI_T_PVAR_CLASS_COUNTER, &index));
    OK(MPI_T_pvar_session_create(&session));
    OK(MPI_T_pvar_handle_alloc(session, index, NULL, &handle, &count));
    OK(MPI_T_pvar_start(session, handle));
    while (!is_open) {
        OK(MPI_T_pvar_read(session, handle, &bytes));
        is_open = bytes > 1000;
        MPI_Allreduce(MPI_IN_PLACE, &is_open, 1, MPI_INT, MPI_MIN, WORLD);
    }
    for (int i = 0; i < 100; i++)
        MPI_Sendrecv(data, 8, MPI_BYTE, !rank, 0, room, 8, MPI_BYTE, !rank, 0, WORLD, MPI_STATUS_IGNORE);
}

/* Rank 1 is 100 ms late for a call that rank 0 has begun. Then it sends a long message that rank 0 has seen coming. */
static void late(void)
{
    if (rank == 0) {
        MPI_Sendrecv(data, 1, MPI_BYTE, 1, 0, room, 1, MPI_BYTE, 1, 0, WORLD, MPI_STATUS_IGNORE); /* @early */
        MPI_Probe(1, 1, WORLD, MPI_STATUS_IGNORE);
        MPI_Recv(room, sizeof room, MPI_BYTE, 1, 1, WORLD, MPI_STATUS_IGNORE); /* @long */
    } else {
        MPI_Recv(room, 1, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
        usleep(100000);
        MPI_Send(data, 1, MPI_BYTE, 0, 0, WORLD);
        MPI_Send(data, sizeof data, MPI_BYTE, 0, 1, WORLD);
    }
}

/* Rank 1 waits for good, from before rank 0 ends in some way. */
static void ending(const char *how)
{
    if (rank == 1)
        MPI_Sendrecv(data, 7, MPI_BYTE, 0, 0, room, 1, MPI_BYTE, 0, 1, WORLD, MPI_STATUS_IGNORE); /* @stuck */
    MPI_Recv(room, 7, MPI_BYTE, 1, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Send(data, 11, MPI_BYTE, 1, 2, WORLD);
    if (strcmp(how, "abort") == 0)
        MPI_Abort(WORLD, 5);
    if (strcmp(how, "kill") == 0)
        raise(SIGKILL);
    puts("stuck");
    fflush(stdout);
    for (;;)
        pause();
}

static void *swap(void *tag)
{
    char in, out = 0;
    for (int i = 0; i < 20; i++)
        MPI_Sendrecv(&out, 1, MPI_BYTE, !rank, (long)tag, &in, 1, MPI_BYTE, !rank, (long)tag, WORLD, MPI_STATUS_IGNORE);
    return NULL;
}

static void threads(void)
{
    pthread_t threads[4];
    for (int round = 0; round < 3; round++) {
        for (long i = 0; i < 4; i++)
            CHECK(pthread_create(&threads[i], NULL, swap, (void *)i) == 0);
        for (int i = 0; i < 4; i++)
            pthread_join(threads[i], NULL);
    }
    int status;
    if (fork() == 0)
        _exit(MPI_Finalize());
    CHECK(wait(&status) > 0 && status == 0);
}

/* Rank 0 fills the memory of its counts with noise. */
static void scribble(void)
{
    char line[4096];
    unsigned long start = 0, end = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps))
        if (strstr(line, "memfd:outrigger-profile"))
            sscanf(line, "%lx-%lx", &start, &end);
    CHECK(start != 0);
    for (unsigned long *word = (unsigned long *)start; rank == 0 && word < (unsigned long *)end; word++)
        *word = (unsigned long)random() % 2 ? (unsigned long)random() << 33 ^ random() : (random() % 999) << 32 | random() % 64;
    if (rank == 1)
        MPI_Send(data, 13, MPI_BYTE, 0, 0, WORLD);
}

static void ring(void)
{
    MPI_Sendrecv(data, 2, MPI_BYTE, (rank + 1) % size, 0, room, 2, MPI_BYTE, (rank + size - 1) % size, 0, WORLD,
                 MPI_STATUS_IGNORE);
}

static void in_vain(void)
{
    int has_come;
    for (int i = 0; i < 100; i++)
        MPI_Iprobe(0, 0, WORLD, &has_come, MPI_STATUS_IGNORE);
}

/* Rank 1 kills its daemon. */
static void lost_node(void)
{
    ring();
    MPI_Barrier(WORLD);
    CHECK(rank == 0 || kill(getppid(), SIGKILL) == 0);
    for (;;)
        pause();
}

static void named(void);

int main(int argc, char **argv)
{
    int provided;
    CHECK(argc > 1);
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
#define SCENE(name, ...) if (strcmp(argv[1], #name) == 0) name(__VA_ARGS__)
    SCENE(traffic);
    SCENE(lane);
    SCENE(late);
    SCENE(ending, argv[2]);
    SCENE(threads);
    SCENE(scribble);
    SCENE(ring);
    SCENE(in_vain);
    SCENE(lost_node);
    SCENE(named);
    return MPI_Finalize();
}

#line 1 "<img src=x>\"&\033[2J.c"
static void named(void)
{
    MPI_Barrier(WORLD);
}
