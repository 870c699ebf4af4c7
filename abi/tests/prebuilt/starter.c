/* Runs `sh -c COMMAND` with no LD_PRELOAD, by the call that its first argument names. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* More arguments than there are registers for them. */
#define ARGS "sh", "-c", "exec \"$7\"", "0", "1", "2", "3", "4", "5", "6", argv[2], (char *)NULL
#define TRY(call, ...) (!strcmp(argv[1], #call) && call(__VA_ARGS__))

int main(int argc, char **argv)
{
    char *args[] = {ARGS};
    int pid, status;
    unsetenv("LD_PRELOAD");
    if (!strcmp(argv[1], "system"))
        return !system(NULL) || system(argv[2]);
    if (!strcmp(argv[1], "popen"))
        return pclose(popen(argv[2], "w"));
    /* A call that fails must return. */
    if (execl("/", ARGS) != -1 || TRY(execl, "/bin/sh", ARGS) || TRY(execlp, "sh", ARGS) ||
        TRY(execle, "/bin/sh", ARGS, environ) || TRY(execv, "/bin/sh", args) || TRY(execvp, "sh", args) ||
        TRY(execve, "/bin/sh", args, environ) || TRY(execvpe, "sh", args, environ) ||
        TRY(fexecve, open("/bin/sh", O_RDONLY), args, environ) ||
        TRY(posix_spawn, &pid, "/bin/sh", NULL, NULL, args, environ) ||
        TRY(posix_spawnp, &pid, "sh", NULL, NULL, args, environ))
        return 1;
    return wait(&status) < 0 || status;
}
