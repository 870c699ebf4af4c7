/* ranks: 2
 * On NFS every access is under a lock on its bytes, and a write is flushed before that goes. The
 * functions here stand in for the C library's. tests/files/nfs has the same on real NFS. */
#define _GNU_SOURCE
#include "file.h"
#include <errno.h>
#include <linux/magic.h>
#include <stdarg.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

static int is_nfs, lacks_locks, locks, writes, is_dirty;
static struct flock held = {.l_type = F_UNLCK}, last;

int fstatfs(int fd, struct statfs *status)
{
    int result = syscall(SYS_fstatfs, fd, status);
    status->f_type = is_nfs ? NFS_SUPER_MAGIC : EXT4_SUPER_MAGIC;
    return result;
}

int fcntl(int fd, int command, ...)
{
    va_list rest;
    va_start(rest, command);
    struct flock *lock = va_arg(rest, struct flock *);
    va_end(rest);
    if (command == F_OFD_SETLKW) {
        if (lacks_locks)
            return errno = ENOLCK, -1;
        CHECK(!is_dirty);
        held = *lock;
        if (held.l_type != F_UNLCK)
            last = held, locks++;
    }
    return syscall(SYS_fcntl, fd, command, lock);
}

ssize_t pwrite64(int fd, const void *data, size_t bytes, off64_t offset)
{
    if (is_nfs && !lacks_locks) {
        CHECK(held.l_type == F_WRLCK && held.l_start <= offset && offset + bytes <= held.l_start + held.l_len);
        is_dirty = 1, writes++;
    }
    return syscall(SYS_pwrite64, fd, data, bytes, offset);
}

int fdatasync(int fd)
{
    is_dirty = 0;
    return syscall(SYS_fdatasync, fd);
}

int main(void)
{
    int rank = start(2), words[8] = {0};
    MPI_Request req;

    MPI_File file = opened(WORLD, "data", SCRATCH);
    OK(MPI_File_write_ordered(file, words, 8, MPI_INT, IGNORE));
    OK(MPI_File_close(&file));
    CHECK(locks == 0);

    is_nfs = 1;
    file = opened(WORLD, "data", NEW);
    OK(MPI_File_write_shared(file, words, 1, MPI_INT, IGNORE));
    OK(MPI_File_iwrite_at(file, 8, words, 1, MPI_INT, &req));
    OK(MPI_Wait(&req, IGNORE));
    view_ints(file, 4 * rank, every(2, MPI_INT));
    OK(MPI_File_write(file, words, 3, MPI_INT, IGNORE));
    /* Rank 0 writes one piece for both, and then reads one. */
    OK(MPI_File_write_all(file, words, 8, MPI_INT, IGNORE));
    CHECK(writes == 6 - rank && locks == 4 - rank);
    OK(MPI_File_read_at_all(file, 3, words, 8, MPI_INT, IGNORE));
    CHECK(rank ? locks == 3 : locks == 5 && last.l_type == F_RDLCK && last.l_start == 24 && last.l_len == 64);
    locks = 0;
    OK(MPI_File_read_at(file, 1, words, 2, MPI_INT, IGNORE));
    CHECK(locks == 1 && last.l_type == F_RDLCK && last.l_start == 8 + 4 * rank && last.l_len == 12);
    CHECK(asked(MPI_File_get_size, file) == 88 && locks == 2 && held.l_type == F_UNLCK);
    OK(MPI_File_close(&file));

    /* Where the server has no locks, only a prefix lets a program go without. */
    lacks_locks = 1;
    file = opened(WORLD, "data", NEW);
    CHECK_CLASS(MPI_File_write(file, words, 1, MPI_INT, IGNORE), MPI_ERR_IO);
    OK(MPI_File_close(&file));
    file = opened(WORLD, "ufs:data", SCRATCH);
    OK(MPI_File_write(file, words, 1, MPI_INT, IGNORE));
    OK(MPI_File_close(&file));
    return finish(0);
}
