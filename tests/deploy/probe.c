/* A job that does what its first argument says, for the tests of launching. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int rank, size, is_giving_up;

static void ready(void)
{
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0)
        puts("ready");
}

/* Prints the rank, its host, the ranks on its node and the rank before it. */
static void where(void)
{
    char host[MPI_MAX_PROCESSOR_NAME];
    int length, neighbours, before;
    MPI_Comm node;
    MPI_Get_processor_name(host, &length);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &neighbours);
    MPI_Sendrecv(&rank, 1, MPI_INT, (rank + 1) % size, 0, &before, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    printf("%d %s %d %d\n", rank, host, neighbours, before);
}

/* Runs until a rank dies, and counts the survivors. */
static void outlive(void)
{
    MPI_Comm survivors;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    ready();
    while (MPI_Barrier(MPI_COMM_WORLD) == MPI_SUCCESS)
        usleep(10000);
    for (int left = size; left > size / 2; MPI_Comm_size(survivors, &left))
        MPIX_Comm_shrink(MPI_COMM_WORLD, &survivors);
    int one = 1, count;
    MPI_Allreduce(&one, &count, 1, MPI_INT, MPI_SUM, survivors);
    if (rank == 0)
        printf("%d of %d are left\n", count, size);
}

/* Rank 1 kills itself or its daemon. Its replacement prints its rank, its host and the job's size. */
static void replace(int is_node_lost)
{
    char host[MPI_MAX_PROCESSOR_NAME];
    int one = 1, count;
    MPI_Comm comm;
    MPIX_Comm_get_repaired(&comm);
    int is_replacement = comm != MPI_COMM_NULL;
    if (!is_replacement) {
        MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
        MPIX_Comm_agree(MPI_COMM_WORLD, &one);
        if (rank == 1) {
            kill(is_node_lost ? getppid() : getpid(), SIGKILL);
            pause();
        }
        if (MPIX_Comm_repair(MPI_COMM_WORLD, &comm) != MPI_SUCCESS) {
            puts("no repair");
            return;
        }
    }
    MPI_Get_processor_name(host, &count);
    MPI_Allreduce(&one, &count, 1, MPI_INT, MPI_SUM, comm);
    if (is_replacement)
        printf("%d %s of %d\n", rank, host, count);
}

/* Waits for SIGUSR1, and uses MPI after it. */
static void be_warned(const sigset_t *warning)
{
    int number;
    ready();
    sigwait(warning, &number);
    where();
}

/* The sender exits as soon as its messages have left it. Closing a session waits for no other rank. */
static int hand_over(int sender)
{
    enum { MESSAGES = 24, LENGTH = 8192 };
    static int message[LENGTH];
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "probe", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Comm_rank(comm, &rank);
    int sum = 0;
    for (int number = 1; number <= MESSAGES; number++) {
        if (rank == sender) {
            message[LENGTH - 1] = number;
            MPI_Send(message, LENGTH, MPI_INT, 1 - rank, 0, comm);
        } else {
            usleep(20000);
            MPI_Recv(message, LENGTH, MPI_INT, sender, 0, comm, MPI_STATUS_IGNORE);
            sum += message[LENGTH - 1];
        }
    }
    MPI_Session_finalize(&session);
    if (rank != sender)
        printf("got %d\n", sum);
    return 0;
}

/* After finalizing, all but one rank leave without their exit handlers. That one works on. */
static int outstay(int last)
{
    MPI_Finalize();
    if (rank != last)
        _exit(0);
    sleep(1);
    puts("the result");
    return 0;
}

/* Spawns two ranks, on node3 unless any host will do, and counts all ranks with them. */
static void spawn(char *program, int is_anywhere)
{
    MPI_Comm others, all;
    MPI_Info info;
    MPI_Comm_get_parent(&others);
    int is_child = others != MPI_COMM_NULL, one = 1, count;
    MPI_Info_create(&info);
    if (!is_anywhere)
        MPI_Info_set(info, "host", "node3:2");
    if (is_child)
        where();
    else
        MPI_Comm_spawn(program, (char *[]){"spawn", NULL}, 2, info, 0, MPI_COMM_WORLD, &others, MPI_ERRCODES_IGNORE);
    MPI_Intercomm_merge(others, is_child, &all);
    MPI_Allreduce(&one, &count, 1, MPI_INT, MPI_SUM, all);
    if (rank == 0 && !is_child)
        printf("%d in all\n", count);
}

static void program(void)
{
    int *number, is_set;
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_APPNUM, &number, &is_set);
    printf("%d runs %d\n", rank, *number);
}

static void finalize(void)
{
    int is_done;
    MPI_Finalized(&is_done);
    if (!is_done && !is_giving_up)
        MPI_Finalize();
}

int main(int count, char **words)
{
    const char *task = words[1];
    int chosen = count > 2 ? atoi(words[2]) : -1;
    setvbuf(stdout, NULL, _IOLBF, 0);
    sigset_t warning;
    sigemptyset(&warning);
    sigaddset(&warning, SIGUSR1);
    sigprocmask(SIG_BLOCK, &warning, NULL);
    if (!strcmp(task, "hand-over"))
        return hand_over(chosen);

    atexit(finalize);
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (!strcmp(task, "where"))
        where();
    if (!strcmp(task, "spawn") || !strcmp(task, "spawn-anywhere"))
        spawn(words[0], strcmp(task, "spawn"));
    if (!strcmp(task, "replace-rank") || !strcmp(task, "replace-node"))
        replace(!strcmp(task, "replace-node"));
    if (!strcmp(task, "outlive"))
        outlive();
    if (!strcmp(task, "outstay"))
        return outstay(chosen);
    if (!strcmp(task, "be-warned"))
        be_warned(&warning);
    if (!strcmp(task, "abort") && rank == chosen)
        MPI_Abort(MPI_COMM_WORLD, 7);
    if (!strcmp(task, "crash") && rank == chosen)
        abort();
    if (!strcmp(task, "give-up") && rank == chosen) {
        is_giving_up = 1;
        exit(5);
    }
    if (!strcmp(task, "abort") || !strcmp(task, "crash") || !strcmp(task, "give-up"))
        pause();
    if (!strcmp(task, "program"))
        program();
    if (!strcmp(task, "run") && system(words[2]))
        return 1;
    return !strcmp(task, "fail") && rank == chosen ? 3 : 0;
}
