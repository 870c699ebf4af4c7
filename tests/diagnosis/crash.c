/* The last rank crashes in the way that the argument names, or all do. The test finds lines by the words in their comments. */
#include <mpi.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static int *volatile nowhere = (int *)16;
static void (*volatile nothing)(void);
static sigjmp_buf recovery;

static void *fault(void *unused) {
    *nowhere = 1; /* fault */
    return unused;
}

static int descend(volatile char *above) {
    volatile char room[1000] = {1};
    return *above ? descend(room) + room[1] : 0;
}

/* Leaves the unwinder a frame pointer and a return address that lead nowhere. */
static void smash(void) {
    memset(__builtin_frame_address(0), 0x41, 2 * sizeof(void *));
    abort(); /* smash */
}

static void say_and_die(int number) {
    write(2, "own handler\n", 12);
    signal(number, SIG_DFL);
}

static void recover(int number) { siglongjmp(recovery, number); }

int main(int count, char **words) {
#define IS(how) (count > 1 && !strcmp(words[1], how))
    int rank, size, status;
    pthread_t thread;
    if (IS("handler_before")) signal(SIGSEGV, say_and_die);
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Barrier(MPI_COMM_WORLD);
    if (IS("handler_after")) signal(SIGSEGV, say_and_die);
    if (rank == size - 1 || (IS("most") && rank > 0)) {
        if (IS("fault") || IS("most") || IS("handler_before") || IS("handler_after")) fault(NULL); /* call */
        if (IS("thread")) pthread_create(&thread, NULL, fault, NULL), pthread_join(thread, NULL);
        if (IS("abort")) abort(); /* abort */
        if (IS("trap")) raise(SIGFPE); /* trap */
        if (IS("null")) nothing(); /* null */
        if (IS("overflow")) descend("deep");
        if (IS("smash")) smash();
        if (IS("in_mpi")) MPI_Sendrecv(nowhere, 1, MPI_INT, 0, 0, &status, 1, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE); /* in_mpi */
        /* As a virtual machine does, for which a fault is no crash. */
        if (IS("recover") && signal(SIGSEGV, recover) != SIG_ERR && !sigsetjmp(recovery, 1)) fault(NULL);
        if (IS("child") && !fork()) fault(NULL);
        if (IS("child") && (wait(&status) < 0 || WTERMSIG(status) != SIGSEGV)) return 1;
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
}
