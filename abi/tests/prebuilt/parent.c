/* Starts children whose variables the loader has to change. */
#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static long pages(void)
{
    long count;
    FILE *file = fopen("/proc/self/statm", "r");
    assert(fscanf(file, "%ld", &count) == 1 && !fclose(file));
    return count;
}

static void *cancelled(void *unused)
{
    pthread_cancel(pthread_self());
    return system("exec tail -f /dev/null"), unused;
}

int main(void)
{
    static char path[16000] = "LD_LIBRARY_PATH=";
    memset(strchr(path, 0), '/', 15000);
    long before = pages();
    for (int round = 0, status; round < 40; round++) {
        if (!vfork())
            _exit(execle("/bin/true", "true", (char *)NULL, (char *[]){path, NULL}));
        assert(wait(&status) > 0 && !status);
    }
    assert(pages() - before < 32);

    setenv("LD_PRELOAD", "", 1);
    setenv("LD_LIBRARY_PATH", "/it's $mine", 1);
    assert(!system("test \"${LD_LIBRARY_PATH##*:}\" = \"/it's \\$mine\""));
    pthread_t thread;
    void *result;
    assert(!pthread_create(&thread, NULL, cancelled, NULL) && !pthread_join(thread, &result));
    return result != PTHREAD_CANCELED;
}
