/* ranks: 3
 * An independent access through a view with holes takes few system calls, and a write undoes no other's bytes, even
 * those of a writer that knows nothing of MPI. The functions here stand in for the C library's. */
#define _GNU_SOURCE
#include "file.h"
#include <errno.h>
#include <linux/magic.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/vfs.h>

/* The file's words lie across the border of two mappings. */
enum { WORDS = 6000, START = (64 << 20) - 30000, FAR = 1024 };
enum { WORKS, REFUSED, SHRINKS };

static int rank, writes, copies, trouble, plain, words[WORDS], image[3 * WORDS];

int fstatfs(int fd, struct statfs *status)
{
    int result = syscall(SYS_fstatfs, fd, status);
    status->f_type = EXT4_SUPER_MAGIC;
    return result;
}

ssize_t pwrite64(int fd, const void *data, size_t bytes, off64_t offset)
{
    writes++;
    return syscall(SYS_pwrite64, fd, data, bytes, offset);
}

static ssize_t copy(long call, pid_t pid, const void *local, long locals, const void *remote, long remotes)
{
    int is_file = pid == getpid() && locals > 1;
    if (is_file && trouble == REFUSED)
        return errno = EPERM, -1;
    if (is_file && trouble == SHRINKS) {
        CHECK(ftruncate(plain, 0) == 0);
        trouble = WORKS;
    }
    ssize_t copied = syscall(call, pid, local, locals, remote, remotes, 0L);
    copies += is_file && copied > 0;
    return copied;
}

ssize_t process_vm_readv(pid_t pid, const struct iovec *local, unsigned long locals, const struct iovec *remote,
                         unsigned long remotes, unsigned long flags)
{
    return copy(SYS_process_vm_readv, pid, local, locals, remote, remotes);
}

ssize_t process_vm_writev(pid_t pid, const struct iovec *local, unsigned long locals, const struct iovec *remote,
                          unsigned long remotes, unsigned long flags)
{
    return copy(SYS_process_vm_writev, pid, local, locals, remote, remotes);
}

static int can_copy(void)
{
    int from = 0, to;
    return syscall(SYS_process_vm_readv, getpid(), &(struct iovec){&to, 4}, 1L, &(struct iovec){&from, 4}, 1L, 0L) == 4;
}

/* Ranks 0 and 1 write every third word by MPI, and rank 2 does so by `pwrite`, while the file grows. */
static void interleave(int amode, int seed)
{
    MPI_File file = opened(WORLD, "data", MPI_MODE_CREATE | MPI_MODE_DELETE_ON_CLOSE | amode);
    plain = open("data", O_RDWR);
    view_ints(file, START + 4 * rank, every(3, MPI_INT));
    for (int round = seed; round < seed + 3; round++) {
        for (int i = 0; i < WORDS; i++)
            words[i] = round + 3 * i + rank;
        writes = 0;
        if (rank < 2)
            OK(MPI_File_write_at(file, 0, words, WORDS, MPI_INT, IGNORE));
        for (int i = 0; rank == 2 && i < WORDS; i++)
            CHECK(pwrite(plain, &words[i], 4, START + 12 * i + 8) == 4);
        CHECK(rank == 2 || trouble || !can_copy() || writes < WORDS / 100);
        OK(MPI_Barrier(WORLD));
        CHECK(length_of("data") == START + sizeof image && pread(plain, image, sizeof image, START) == sizeof image);
        for (int i = 0; i < 3 * WORDS; i++)
            CHECK(image[i] == round + i);
        OK(MPI_Barrier(WORLD));
    }
    OK(MPI_File_close(&file));
    close(plain);
}

int main(void)
{
    rank = start(3);
    enter_new_folder();
    interleave(MPI_MODE_RDWR, 10);
    interleave(MPI_MODE_WRONLY, 20);
    trouble = REFUSED;
    interleave(MPI_MODE_RDWR, 30);
    if (rank > 0)
        return finish(0);

    /* A file that is cut short under a write raises no signal. */
    MPI_Status status;
    MPI_File file = opened(MPI_COMM_SELF, "own", SCRATCH);
    plain = open("own", O_RDWR);
    view_ints(file, 0, every(3, MPI_INT));
    trouble = SHRINKS;
    OK(MPI_File_write_at(file, 0, words, WORDS, MPI_INT, IGNORE));
    CHECK(trouble == WORKS && slurp("own", image, sizeof image) == sizeof image - 8);
    for (int i = 0; i < WORDS; i++)
        CHECK(image[3 * i] == words[i]);

    /* Words that lie far apart are read without their holes, and only up to the end of the file. */
    view_ints(file, 4, every(FAR, MPI_INT));
    OK(MPI_File_set_size(file, 0));
    OK(MPI_File_write_at(file, 0, words, 1500, MPI_INT, IGNORE));
    OK(MPI_File_set_size(file, 1499 * FAR * 4 + 4));
    for (trouble = WORKS; trouble <= REFUSED; trouble++) {
        copies = 0;
        memset(image, 0xff, sizeof image);
        OK(MPI_File_read_at(file, 0, image, 1500, MPI_INT, &status));
        CHECK(count_in(&status, MPI_INT) == 1499 && !memcmp(image, words, 4 * 1499) && image[1499] == -1);
        CHECK(trouble || !can_copy() || copies > 0);
    }
    OK(MPI_File_close(&file));
    return finish(0);
}
