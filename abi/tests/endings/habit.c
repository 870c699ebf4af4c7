/* A rank that does what its argument names. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

static int rank, size;
static char *program;
static volatile sig_atomic_t caught;

static void hello(void)
{
    int sum;
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0)
        printf("hello from %d, sum %d\n", size, sum);
}

static void universe(void)
{
    int *slots, found;
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_UNIVERSE_SIZE, &slots, &found);
    if (rank == 0 && found)
        printf("%d\n", *slots);
}

static void crash(void)
{
    puts("got here");
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1)
        raise(SIGSEGV);
    pause();
}

/* The last rank dies, and leaves a child that has only been forked. */
static void survive(void)
{
    MPI_Comm survivors;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    if (rank == size - 1 && getenv("DIE")) {
        if (fork() == 0)
            close(1), close(2), pause();
        raise(SIGKILL);
    }
    MPIX_Comm_shrink(MPI_COMM_WORLD, &survivors);
    MPI_Comm_size(survivors, &size);
    if (rank == 0)
        printf("%d survive\n", size);
}

static void nest(void)
{
    char command[4096];
    snprintf(command, sizeof command, "'%s' hello 2>&1 | grep -c 'one MPI program at a time'", program);
    if (rank == 0 && system(command) != 0)
        exit(1);
    hello();
}

/* Finds nothing of an earlier run, and its own name though another job has published the same since. */
static void publish(void)
{
    char ours[MPI_MAX_PORT_NAME], found[MPI_MAX_PORT_NAME];
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    printf("found %d\n", MPI_Lookup_name("service", MPI_INFO_NULL, found) == MPI_SUCCESS);
    MPI_Open_port(MPI_INFO_NULL, ours);
    MPI_Publish_name("service", MPI_INFO_NULL, ours);
    if (getenv("MEANWHILE") && system(getenv("MEANWHILE")) != 0)
        exit(1);
    MPI_Lookup_name("service", MPI_INFO_NULL, found);
    printf("ours %d\n", strcmp(ours, found) == 0);
}

static void note(int signal) { caught = signal; }

/* Says that it is ready, and works until all members have had a signal. */
static void checkpoint_on(MPI_Comm comm)
{
    int mine, all = 0;
    struct sigaction action = {.sa_handler = note};
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGUSR1, &action, NULL);
    MPI_Barrier(comm);
    MPI_Comm_rank(comm, &rank);
    if (rank == 0)
        puts("ready");
    while (!all) {
        usleep(5000);
        mine = caught;
        MPI_Allreduce(&mine, &all, 1, MPI_INT, MPI_MIN, comm);
    }
    usleep(200000);
    MPI_Barrier(comm);
    puts("saved");
}

static void checkpoint(void) { checkpoint_on(MPI_COMM_WORLD); }

static void checkpoint_with_child(void)
{
    char *arguments[] = {"checkpoint_with_child", NULL};
    MPI_Comm parents, others, all;
    MPI_Comm_get_parent(&parents);
    others = parents;
    if (parents == MPI_COMM_NULL)
        MPI_Comm_spawn(program, arguments, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &others, MPI_ERRCODES_IGNORE);
    MPI_Intercomm_merge(others, parents != MPI_COMM_NULL, &all);
    checkpoint_on(all);
}

/* Aborts rank 0, whose last output is then still in its buffer. */
static void give_up(void)
{
    if (rank == 0)
        MPI_Abort(MPI_COMM_WORLD, 59);
}

static void operation(void *in, void *inout, int *count, MPI_Datatype *type)
{
    (void)in, (void)inout, (void)count, (void)type;
    give_up();
}

static void abort_in_operation(void)
{
    MPI_Op op;
    int values[2] = {0};
    MPI_Op_create(operation, 1, &op);
    MPI_Allreduce(&values[0], &values[1], 1, MPI_INT, op, MPI_COMM_WORLD);
    MPI_Reduce_local(&values[0], &values[1], 1, MPI_INT, op);
}

static void handler(int signal) { (void)signal, give_up(); }

static void abort_in_handler(void)
{
    struct itimerval soon = {.it_value.tv_usec = 20000};
    signal(SIGALRM, handler);
    setitimer(ITIMER_REAL, &soon, NULL);
    for (int flag; rank == 0;) {
        MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &flag, MPI_STATUS_IGNORE);
        free(malloc(1 << 16));
    }
}

static void *in_thread(void *nothing) { return give_up(), nothing; }

static void abort_in_thread(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, in_thread, NULL);
    MPI_Recv(NULL, 0, MPI_INT, rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static pthread_barrier_t locked;

static void *sit_in_stdio(void *input)
{
    char line[8];
    flockfile(stdout), flockfile(input);
    pthread_barrier_wait(&locked);
    return fgets(line, sizeof line, input);
}

static void start_reader(void)
{
    pthread_t thread;
    int ends[2];
    pthread_barrier_init(&locked, NULL, 2);
    if (pipe(ends) == 0 && pthread_create(&thread, NULL, sit_in_stdio, fdopen(ends[0], "r")) == 0)
        pthread_barrier_wait(&locked);
}

static void abort_beside_reader(void) { start_reader(), give_up(); }

static void mistake_beside_reader(void)
{
    start_reader();
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
    if (rank == 0)
        MPI_Send(NULL, 0, MPI_INT, size, 0, MPI_COMM_WORLD);
}

static void abort_after_finalize(void) { MPI_Finalize(), give_up(); }

int main(int argc, char **argv)
{
    int aborts = strncmp(argv[1], "abort", 5) == 0 || strncmp(argv[1], "mistake", 7) == 0;
    program = argv[0];
    rank = atoi(getenv("PMI_RANK"));
    if (!strcmp(argv[1], "crash"))
        puts("starting"), fflush(stdout);
    if (!strcmp(argv[1], "abort_before_init") && rank == 0)
        printf("last words"), give_up();
    MPI_Init(&argc, &argv);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (aborts) {
        MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
        if (rank == 0)
            printf("last words");
    }
#define HABIT(name) if (!strcmp(argv[1], #name)) name()
    HABIT(hello);
    HABIT(universe);
    HABIT(crash);
    HABIT(survive);
    HABIT(nest);
    HABIT(publish);
    HABIT(checkpoint);
    HABIT(checkpoint_with_child);
    HABIT(abort_in_operation);
    HABIT(abort_in_handler);
    HABIT(abort_in_thread);
    HABIT(abort_beside_reader);
    HABIT(mistake_beside_reader);
    HABIT(abort_after_finalize);
    /* Only an abort of the whole job ends the other ranks. It takes them a minute to prove otherwise. */
    if (aborts)
        return sleep(60), 0;
    return MPI_Finalize();
}
