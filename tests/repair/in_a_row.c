/* ranks: 4  flags: --with-ft ulfm --max-restarts 100000
 * Ranks die one after another, amid messages, with a window open and a checkpoint saved. The memory and descriptors of rank 0 and
 * of its daemon stay flat. DEATHS sets their number. */
#include "repair.h"
#include <dirent.h>

typedef struct {
    long descriptors, kilobytes;
} Usage;

static Usage usage_of(int pid)
{
    char path[64], line[128];
    Usage usage = {0, 0};
    long kilobytes;
    sprintf(path, "/proc/%d/fd", pid);
    DIR *folder = opendir(path);
    while (readdir(folder))
        usage.descriptors++;
    closedir(folder);
    sprintf(path, "/proc/%d/status", pid);
    FILE *status = fopen(path, "r");
    while (fgets(line, sizeof line, status))
        if (sscanf(line, "RssAnon: %ld", &kilobytes) == 1 || sscanf(line, "RssShmem: %ld", &kilobytes) == 1)
            usage.kilobytes += kilobytes;
    fclose(status);
    return usage;
}

int main(void)
{
    int deaths = getenv("DEATHS") ? atoi(getenv("DEATHS")) : 90, death = 0, is_replacement, *part, flag = 1;
    MPI_Comm comm = enter(4, &is_replacement);
    Usage early[2];
    static int unreceived[20000], state[5000];
    for (;; death++) {
        OK(MPI_Bcast(&death, 1, MPI_INT, 0, comm));
        if (death > 0) {
            OK(MPIX_Checkpoint_load("state", rank_in(comm), state, 5000, MPI_INT, MPI_STATUS_IGNORE));
            CHECK(state[4999] == 4 * (death - 1) + rank_in(comm));
        }
        state[4999] = 4 * death + rank_in(comm);
        OK(MPIX_Checkpoint_save("state", state, 5000, MPI_INT, comm));
        exercise(comm, 4096);
        for (int which = 0; which < 2 && rank_in(comm) == 0 && (death == 30 || death == deaths); which++) {
            Usage now = usage_of(which ? getppid() : getpid());
            fprintf(stderr, "after %d deaths, %s: %ld descriptors, %ld KiB\n", death, which ? "daemon" : "rank", now.descriptors, now.kilobytes);
            if (death == 30)
                early[which] = now;
            CHECK(now.descriptors <= early[which].descriptors + 8 && now.kilobytes <= early[which].kilobytes + 3072);
        }
        if (death == deaths)
            return leave(comm);
        MPI_Win win;
        OK(MPI_Win_allocate(1 << 20, 1, MPI_INFO_NULL, comm, &part, &win));
        memset(part, 1, 1 << 20);
        OK(MPIX_Comm_agree(comm, &flag));
        if (rank_in(comm) == 1 + death % 3) {
            MPI_Request request;
            OK(MPI_Isend(unreceived, 20000, MPI_INT, 0, 9, comm, &request));
            OK(MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win));
            raise(SIGKILL);
        }
        repair(&comm);
        OK(MPI_Win_free(&win));
    }
}
