/* ranks: 3
 * Atomic mode holds where a lock reaches no other rank, or there is none, and a write-only file is
 * preallocated where the C library would have to read it. The functions here stand in for that library's. */
#define _GNU_SOURCE
#include "file.h"
#include <errno.h>
#include <stdarg.h>
#include <sys/syscall.h>

enum { WORDS = 50 };

static int lacks_locks;

int fcntl(int fd, int command, ...)
{
    va_list rest;
    va_start(rest, command);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    if (command == F_OFD_SETLKW)
        return lacks_locks ? (errno = ENOSYS, -1) : 0;
    return syscall(SYS_fcntl, fd, command, argument);
}

/* Gives the other ranks every chance to come between the runs of a write, in whichever order those go. */
ssize_t pwrite64(int fd, const void *data, size_t bytes, off64_t offset)
{
    ssize_t written = syscall(SYS_pwrite64, fd, data, bytes, offset);
    if (offset == WORDS * sizeof(int) || offset == 2 * (WORDS - 1) * sizeof(int))
        nap_ms(1);
    return written;
}

int posix_fallocate(int fd, off_t offset, off_t bytes)
{
    return EBADF;
}

int main(void)
{
    int rank = start(3), words[WORDS];
    MPI_Request req;

    for (lacks_locks = 0; lacks_locks < 2; lacks_locks++) {
        MPI_File file = opened(WORLD, "data", SCRATCH);
        view_ints(file, 0, every(2, MPI_INT));
        OK(MPI_File_set_atomicity(file, 1));
        for (int round = 0; round < 20; round++) {
            for (int i = 0; i < WORDS; i++)
                words[i] = 1 + 3 * round + rank;
            OK(MPI_File_iwrite_at(file, 0, words, WORDS, MPI_INT, &req));
            OK(MPI_Wait(&req, IGNORE));
            OK(MPI_File_read_at(file, 0, words, WORDS, MPI_INT, IGNORE));
            for (int i = 0; i < WORDS; i++)
                CHECK(words[i] == words[0]);
        }
        OK(MPI_File_close(&file));
    }

    MPI_File file = opened(WORLD, "data", MPI_MODE_CREATE | MPI_MODE_WRONLY | MPI_MODE_DELETE_ON_CLOSE);
    OK(MPI_File_write_ordered(file, &rank, 1, MPI_INT, IGNORE));
    OK(MPI_File_preallocate(file, 3000000));
    CHECK(length_of("data") == 3000000 && slurp("data", words, 16) == 16);
    CHECK(!memcmp(words, (int[]){0, 1, 2, 0}, 16));
    OK(MPI_File_close(&file));
    return finish(0);
}
