/* How much of the node's memory the ranks' pools hold. */
#ifndef POOL_H
#define POOL_H

#include "check.h"
#include <sys/stat.h>

static inline long pool_mib(void)
{
    char path[64], target[128];
    struct stat file;
    for (int fd = 3; fd < 1024; fd++) {
        snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
        ssize_t length = readlink(path, target, sizeof target - 1);
        target[length < 0 ? 0 : length] = 0;
        if (strstr(target, "outrigger-pools") && fstat(fd, &file) == 0)
            return file.st_blocks >> 11;
    }
    CHECK(!"the pools are among the descriptors");
    return 0;
}

#endif
