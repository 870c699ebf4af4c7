/* ranks: 3  flags: --with-ft ulfm
 * An aggregator that dies amid a two-phase write fails it in all members, who can then write alone and close. */
#define _GNU_SOURCE
#include "file.h"
#include <signal.h>
#include <sys/syscall.h>

enum { WORDS = 30000 };

static int rank, writes, words[WORDS];

ssize_t pwrite64(int fd, const void *data, size_t bytes, off64_t offset)
{
    if (rank == 0 && ++writes == 2)
        raise(SIGKILL);
    return syscall(SYS_pwrite64, fd, data, bytes, offset);
}

int main(void)
{
    rank = start(3);
    MPI_Request req[2];
    MPI_File file = opened(WORLD, "data", SCRATCH);
    set_hint(file, "cb_buffer_size", "32768");
    view_ints(file, 4 * rank, every(3, MPI_INT));
    for (int i = 0; i < 2; i++)
        OK(MPI_File_iwrite_all(file, words, WORDS, MPI_INT, &req[i]));
    for (int i = 0; i < 2; i++)
        CHECK_CLASS(MPI_Wait(&req[i], IGNORE), MPIX_ERR_PROC_FAILED);
    OK(MPI_File_write_at(file, 0, words, WORDS, MPI_INT, IGNORE));
    OK(MPI_File_close(&file));
    return finish(1);
}
