/* Two ranks share a file through two NFS clients, which are mounted at `client0` and `client1`. */
#include "file.h"

enum { PAGE = 4096, WORDS = 200 };

static int rank;
static char name[32];

static void sync_barrier_sync(MPI_File file)
{
    OK(MPI_File_sync(file));
    OK(MPI_Barrier(WORLD));
    OK(MPI_File_sync(file));
}

static const char *own_name(const char *file)
{
    sprintf(name, "client%d/%s", rank, file);
    return name;
}

/* Both cache a page, and each then changes a byte of it. Without MPI one of those is lost, or else the
 * mounts are not two clients and nothing here would be a test. */
static void plain_writes_lose_bytes(void)
{
    char page[PAGE] = {0};
    int fd = open(own_name("plain"), O_RDWR | O_CREAT, 0600);
    CHECK(rank || (pwrite(fd, page, PAGE, 0) == PAGE && fsync(fd) == 0));
    OK(MPI_Barrier(WORLD));
    close(fd);
    fd = open(name, O_RDWR);
    CHECK(pread(fd, page, PAGE, 0) == PAGE);
    OK(MPI_Barrier(WORLD));
    CHECK(pwrite(fd, "x", 1, rank) == 1);
    OK(MPI_Barrier(WORLD));
    CHECK(close(fd) == 0);
    OK(MPI_Barrier(WORLD));
    CHECK(slurp("export/plain", page, 2) == 2 && page[0] != page[1]);
}

static void neighbouring_writes_are_kept(void)
{
    char page[PAGE] = {0};
    /* Its client has just seen that there is no such file. */
    CHECK(length_of(own_name("neighbours")) < 0);
    MPI_File file = opened(WORLD, name, NEW);
    OK(MPI_File_write_at(file, 0, page, rank ? 0 : PAGE, MPI_CHAR, IGNORE));
    for (char value = 1; value < 5; value++) {
        sync_barrier_sync(file);
        OK(MPI_File_read_at_all(file, 0, page, PAGE, MPI_CHAR, IGNORE));
        CHECK(page[0] == value - 1 && page[1] == value - 1);
        OK(MPI_File_write_at(file, rank, &value, 1, MPI_CHAR, IGNORE));
    }
    OK(MPI_File_write_at(file, PAGE, page, rank, MPI_CHAR, IGNORE));
    sync_barrier_sync(file);
    CHECK(asked(MPI_File_get_size, file) == PAGE + 1);
    OK(MPI_File_close(&file));
}

static void shared_and_collective_writes_are_kept(void)
{
    int words[2 * WORDS], sum = 0;
    MPI_File file = opened(WORLD, own_name("log"), MPI_MODE_CREATE | MPI_MODE_WRONLY);
    for (int i = 0; i < 10; i++)
        OK(MPI_File_write_shared(file, (int[]){1 + rank}, 1, MPI_INT, IGNORE));
    OK(MPI_File_preallocate(file, 3 * PAGE));
    for (int i = 0; i < WORDS; i++)
        words[i] = 2 * i + rank;
    view_ints(file, 80 + 4 * rank, every(2, MPI_INT));
    OK(MPI_File_write_all(file, words, WORDS - 10, MPI_INT, IGNORE));
    OK(MPI_File_close(&file));
    CHECK(length_of("export/log") == 3 * PAGE && slurp("export/log", words, sizeof words) == sizeof words);
    for (int i = 0; i < 20; i++)
        sum += words[i];
    CHECK(sum == 30);
    for (int i = 20; i < 2 * WORDS; i++)
        CHECK(words[i] == i - 20);
}

static void atomic_accesses_are_whole(void)
{
    int words[WORDS];
    MPI_File file = opened(WORLD, own_name("atomic"), SCRATCH);
    view_ints(file, 0, every(2, MPI_INT));
    OK(MPI_File_set_atomicity(file, 1));
    for (int round = 0; round < 10; round++) {
        for (int i = 0; i < 20; i++)
            words[i] = 1 + 2 * round + rank;
        OK(MPI_File_write_at(file, 0, words, 20, MPI_INT, IGNORE));
        OK(MPI_File_read_at(file, 0, words, 20, MPI_INT, IGNORE));
        for (int i = 0; i < 20; i++)
            CHECK(words[i] == words[0]);
    }
    OK(MPI_File_close(&file));
    CHECK(length_of("export/atomic") < 0);
}

/* Only the server knows that its disk is full. */
static void a_full_disk_is_reported(void)
{
    static char data[2 << 20];
    MPI_File file = opened(WORLD, own_name("large"), SCRATCH);
    CHECK_CLASS(MPI_File_write_all(file, data, rank * sizeof data, MPI_CHAR, IGNORE), MPI_ERR_NO_SPACE);
    MPI_File_close(&file);
}

int main(void)
{
    rank = start(2);
    plain_writes_lose_bytes();
    neighbouring_writes_are_kept();
    shared_and_collective_writes_are_kept();
    atomic_accesses_are_whole();
    a_full_disk_is_reported();
    return finish(0);
}
