/* ranks: 2
 * A registration is used again while its pages last, and never after: not past munmap, mremap, madvise, fork, the
 * trimming of malloc's heap, the truncation of a file, or MPI_Free_mem. CACHES is set where the device has a cache. */
#include "device.h"
#include <malloc.h>
#include <sys/wait.h>

enum { BYTES = 256 * KIB };

static int rank, seed;

static char *passed_on(char *memory)
{
    pass(rank, memory, BYTES, ++seed);
    return memory;
}

static void mappings(void)
{
    char *whole = mapped(NULL, 4 * BYTES), *memory = passed_on(whole + BYTES);
    take_count(REGISTRATIONS);
    passed_on(memory);
    CHECK((take_count(REGISTRATIONS) == 0) == (getenv("CACHES") != NULL));

    /* To register a part of a mapping has not split it. */
    char *moved = mremap(whole, 4 * BYTES, 4 * BYTES, MREMAP_MAYMOVE | MREMAP_FIXED, mapped(NULL, 4 * BYTES));
    CHECK(moved != MAP_FAILED);
    passed_on(mapped(whole, 4 * BYTES) + BYTES);
    passed_on(moved + BYTES);
    CHECK(munmap(memory, BYTES) == 0);
    passed_on(mapped(memory, BYTES));
    mapped(memory + BYTES / 2, 64 * KIB);
    passed_on(memory);
    CHECK(madvise(memory, BYTES, MADV_DONTNEED) == 0);
    passed_on(memory);
    CHECK(mremap(moved, BYTES, BYTES, MREMAP_MAYMOVE | MREMAP_FIXED, memory) == memory);
    passed_on(memory);

    int status, child = fork();
    if (child == 0)
        _exit(holds(memory, BYTES, seed) && filled(memory, BYTES, 0) && munmap(memory, BYTES) == 0 ? 0 : 1);
    passed_on(memory);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    passed_on(memory);
}

static void heaps(void)
{
    CHECK(mallopt(M_MMAP_THRESHOLD, 16 * MIB) == 1);
    for (int round = 0; round < 2; round++) {
        /* The second keeps the first from the top of the heap. */
        char *inside = passed_on(malloc(BYTES)), *top = passed_on(malloc(BYTES));
        free(inside);
        malloc_trim(0);
        free(passed_on(malloc(BYTES)));
        free(top);
        malloc_trim(0);

        char *pooled;
        OK(MPI_Alloc_mem(32 * MIB, MPI_INFO_NULL, &pooled));
        OK(MPI_Free_mem(passed_on(pooled)));
    }
}

static void files(void)
{
    int file = memfd_create("file", 0);
    char *memory = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    for (int round = 0; round < 2; round++) {
        CHECK(ftruncate(file, 0) == 0 && ftruncate(file, BYTES) == 0);
        passed_on(memory);
    }
}

int main(void)
{
    rank = start(2);
    open_device_lane(!rank);
    mappings();
    heaps();
    files();
    return finish(0);
}
