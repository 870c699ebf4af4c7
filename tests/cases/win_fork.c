/* ranks: 2
 * A forked child has its own copy of memory from MPI_Alloc_mem, small or large, with a window on it or not, whichever
 * thread forks and whatever the child, or a handler, does first. The parent's window goes on working. */
#include "check.h"
#include <pthread.h>
#include <sys/wait.h>

static long *field;
static size_t count;
static int told[2];

/* Its last quarter has never been touched. */
static long original(size_t i) { return i < count / 4 * 3 ? (long)i + 1 : 0; }

static void reap(pid_t child)
{
    int status;
    CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

static void in_child(void) { field[0] = -3; }

static void keep_snapshot(int forks_again)
{
    char word;
    for (int fd = 3; fd < 256; fd++)
        if (fd != told[0])
            close(fd);
    pid_t grandchild = forks_again ? fork() : 0;
    if (grandchild != 0)
        reap(grandchild), _exit(0);
    field[0] = -7;
    CHECK(read(told[0], &word, 1) == 1);
    for (size_t i = 1; i < count; i++)
        CHECK(field[i] == original(i));
    OK(MPI_Free_mem(field));
    _exit(0);
}

static void *fork_and_compute_on(void *forks_again)
{
    pid_t child = fork();
    if (child == 0)
        keep_snapshot(forks_again != NULL);
    for (size_t i = count - 1; i > 0; i--)
        field[i] = -1;
    CHECK(write(told[1], "", 1) == 1);
    reap(child);
    CHECK(field[0] == 1 && field[count - 1] == -1);
    return NULL;
}

int main(void)
{
    int peer = 1 - start(2);
    CHECK(pipe(told) == 0 && pthread_atfork(NULL, NULL, in_child) == 0);
    for (count = 1000; count <= 4000000; count *= 4000) {
        for (int variant = 0; variant < 2; variant++) {
            MPI_Win win;
            pthread_t thread;
            long sent = 42;
            OK(MPI_Alloc_mem(count * sizeof *field, MPI_INFO_NULL, &field));
            for (size_t i = 0; i < count && (count == 1000 || original(i)); i++)
                field[i] = original(i);
            OK(MPI_Win_create(field, count * sizeof *field, sizeof *field, MPI_INFO_NULL, MPI_COMM_WORLD, &win));
            if (variant == 0)
                fork_and_compute_on(NULL);
            else
                CHECK(pthread_create(&thread, NULL, fork_and_compute_on, &thread) == 0 && pthread_join(thread, NULL) == 0);
            pid_t child = fork();
            if (child == 0)
                execlp("true", "true", (char *)NULL), _exit(1);
            reap(child);
            OK(MPI_Win_fence(0, win));
            OK(MPI_Put(&sent, 1, MPI_LONG, peer, 1, 1, MPI_LONG, win));
            OK(MPI_Win_fence(0, win));
            CHECK(field[1] == sent);
            OK(MPI_Win_free(&win));
            OK(MPI_Free_mem(field));
        }
    }
    return finish(0);
}
