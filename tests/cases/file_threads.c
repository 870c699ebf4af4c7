/* ranks: 2
 * File calls fit a stack of 32 KiB. Opening, setting a view and closing wait for all members. A
 * conversion may wait for a thread that is in MPI. The library's file threads end when they are idle. */
#include "file.h"
#include <glob.h>
#include <pthread.h>

static int rank;

/* Rank 0 comes late, and leaves a mark first. */
#define WAITS_FOR_ALL(mark, call)                 \
    do {                                          \
        if (rank == 0) {                          \
            nap_ms(20);                           \
            CHECK(mkdir(mark, 0700) == 0);        \
        }                                         \
        OK(call);                                 \
        CHECK(length_of(mark) >= 0);              \
    } while (0)

static void *enter_mpi(void *unused)
{
    int word = 0;
    OK(MPI_Sendrecv_replace(&word, 1, MPI_INT, 0, 0, 0, 0, MPI_COMM_SELF, IGNORE));
    return NULL;
}

static void await_another_thread(void)
{
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, enter_mpi, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

static int extent(MPI_Datatype type, MPI_Aint *bytes, void *state)
{
    await_another_thread();
    *bytes = sizeof(int);
    return MPI_SUCCESS;
}

static int encode(void *data, MPI_Datatype type, int count, void *stored, MPI_Offset position, void *state)
{
    await_another_thread();
    memcpy(stored, (int *)data + position, count * sizeof(int));
    return MPI_SUCCESS;
}

static void *use_files(void *unused)
{
    static int words[1000];
    const char *datareps[] = {"native", "external32", "waiting"};
    MPI_File file;
    MPI_Request req;
    MPI_Datatype strided = every(2, MPI_INT);
    OK(MPI_Register_datarep("waiting", MPI_CONVERSION_FN_NULL, encode, extent, NULL));
    CHECK_CLASS(MPI_File_open(WORLD, "absent", MPI_MODE_RDONLY, MPI_INFO_NULL, &file), MPI_ERR_NO_SUCH_FILE);
    WAITS_FOR_ALL("opened", MPI_File_open(WORLD, "data", SCRATCH, MPI_INFO_NULL, &file));
    OK(MPI_File_preallocate(file, 100));
    for (int i = 0; i < 3; i++) {
        WAITS_FOR_ALL(datareps[i], MPI_File_set_view(file, 4 * rank, MPI_INT, strided, datareps[i], MPI_INFO_NULL));
        OK(MPI_File_set_atomicity(file, i));
        OK(MPI_File_write_all(file, words, 500, strided, IGNORE));
        OK(MPI_File_write_ordered(file, words, 1000, MPI_INT, IGNORE));
        OK(MPI_File_iwrite_shared(file, words, 1000, MPI_INT, &req));
        OK(MPI_Wait(&req, IGNORE));
        OK(MPI_File_seek_shared(file, -1, MPI_SEEK_END));
        OK(MPI_File_read_at_all_begin(file, 0, words, 500, strided));
        OK(MPI_File_read_at_all_end(file, words, IGNORE));
        OK(MPI_File_read_shared(file, words, 500, strided, IGNORE));
        OK(MPI_File_sync(file));
    }
    WAITS_FOR_ALL("closed", MPI_File_close(&file));
    return NULL;
}

/* The thread of the direct lanes may start at any time, and stays. */
static int threads_beside_lanes(void)
{
    glob_t names;
    int count = 0;
    CHECK(glob("/proc/self/task/*/comm", 0, NULL, &names) == 0);
    for (size_t i = 0; i < names.gl_pathc; i++) {
        char name[32];
        FILE *file = fopen(names.gl_pathv[i], "r");
        count += file && fgets(name, sizeof name, file) && strcmp(name, "outrigger-lane\n") != 0;
        if (file)
            fclose(file);
    }
    globfree(&names);
    return count;
}

int main(void)
{
    int level;
    pthread_attr_t small;
    pthread_t thread;
    OK(MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level));
    rank = rank_in(WORLD);
    enter_new_folder();
    int threads = threads_beside_lanes();
    CHECK(pthread_attr_init(&small) == 0);
    /* Some machines have no stacks that small. */
    long least = sysconf(_SC_THREAD_STACK_MIN);
    CHECK(pthread_attr_setstacksize(&small, least > 32 << 10 ? least : 32 << 10) == 0);
    CHECK(pthread_create(&thread, &small, use_files, NULL) == 0 && pthread_join(thread, NULL) == 0);
    while (threads_beside_lanes() > threads)
        nap_ms(10);
    return finish(0);
}
