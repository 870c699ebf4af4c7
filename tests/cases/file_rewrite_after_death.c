/* ranks: 3  flags: --with-ft ulfm
 * A death fails a two-phase write while its aggregator is amid the store. What a member then writes alone stays. */
#define _GNU_SOURCE
#include "file.h"
#include <signal.h>
#include <sys/syscall.h>

enum { WORDS = 1000, AGGREGATOR = 0, REWRITER = 1, VICTIM = 2 };

static int rank, words[WORDS];

static void note(const char *name)
{
    CHECK(close(creat(name, 0600)) == 0);
}

static int is_noted(const char *name)
{
    return length_of(name) == 0;
}

ssize_t pwrite64(int fd, const void *data, size_t bytes, off64_t offset)
{
    if (rank == AGGREGATOR) {
        note("storing");
        UNTIL(is_noted("looked"));
    }
    return syscall(SYS_pwrite64, fd, data, bytes, offset);
}

static void fill(int value)
{
    for (int i = 0; i < WORDS; i++)
        words[i] = value;
}

static int has_seen_a_death(void)
{
    MPI_Group failed;
    int count;
    OK(MPIX_Comm_get_failed(WORLD, &failed));
    OK(MPI_Group_size(failed, &count));
    OK(MPI_Group_free(&failed));
    return count;
}

int main(void)
{
    MPI_Request request;
    rank = start(3);
    enter_new_folder();
    MPI_File file = opened(WORLD, "data", NEW);
    set_hint(file, "cb_nodes", "1");
    view_ints(file, 4 * rank, every(3, MPI_INT));
    fill(1);
    OK(MPI_File_iwrite_at_all(file, 0, words, WORDS, MPI_INT, &request));
    UNTIL(is_noted("storing"));
    if (rank == VICTIM)
        raise(SIGKILL);
    if (rank == REWRITER) {
        UNTIL(has_seen_a_death());
        CHECK(is_pending(request));
        note("looked");
    }
    CHECK_CLASS(MPI_Wait(&request, IGNORE), MPIX_ERR_PROC_FAILED);
    if (rank == REWRITER) {
        fill(2);
        OK(MPI_File_write_at(file, 0, words, WORDS, MPI_INT, IGNORE));
        hear(AGGREGATOR);
        fill(0);
        OK(MPI_File_read_at(file, 0, words, WORDS, MPI_INT, IGNORE));
        for (int i = 0; i < WORDS; i++)
            CHECK(words[i] == 2);
    } else {
        tell(REWRITER);
    }
    OK(MPI_File_close(&file));
    return finish(1 << VICTIM);
}
