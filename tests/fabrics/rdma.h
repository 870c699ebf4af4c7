/* Helpers for the cases of RDMA transfers. Each rank needs a node of its own. */
#include "check.h"

#include <stdint.h>
#include <sys/mman.h>

#define MIB (1L << 20)

static inline long *pooled(long bytes)
{
    long *memory;
    OK(MPI_Alloc_mem(bytes, MPI_INFO_NULL, &memory));
    return memory;
}

static inline void fill(long *words, long bytes, long seed)
{
    for (long i = 0; i < bytes / 8; i++)
        words[i] = seed << 32 | i;
}

static inline int is_filled(const long *words, long bytes, long seed)
{
    for (long i = 0; i < bytes / 8; i++)
        if (words[i] != (seed << 32 | i))
            return 0;
    return 1;
}

/* While memory is sealed, a rank that copies from or to it crashes. On TCP it has to copy. */
static inline void seal(void *memory, long bytes, int is_sealed)
{
    const char *fabric = getenv("OUTRIGGER_FABRIC");
    if (fabric && strcmp(fabric, "tcp") == 0)
        return;
    uintptr_t page = sysconf(_SC_PAGESIZE), start = ((uintptr_t)memory + page - 1) / page * page;
    uintptr_t end = ((uintptr_t)memory + bytes) / page * page;
    CHECK(mprotect((void *)start, end - start, is_sealed ? PROT_NONE : PROT_READ | PROT_WRITE) == 0);
}
