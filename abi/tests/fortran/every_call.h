/* What the generated C functions of every_call.rs share. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(claim) ((claim) ? (void)0 : (fprintf(stderr, "%s: not so: %s\n", __func__, #claim), exit(1)))

static const char *latest = "nothing";
static int calls;

static void callback(void)
{
}

void *callback_address(void)
{
    return callback;
}

void expect(const char *name)
{
    if (strcmp(name, latest) != 0)
        fprintf(stderr, "%s was called, not %s\n", latest, name), exit(1);
    latest = "nothing";
    calls++;
}

/* The Fortran library asks the real one about MPI_COMM_SELF. */
__attribute__((constructor)) static void start(void)
{
    int (*init)(int *, char ***) = dlsym(RTLD_NEXT, "PMPI_Init");
    CHECK(init(NULL, NULL) == MPI_SUCCESS);
}

__attribute__((destructor)) static void finish(void)
{
    int (*finalize)(void) = dlsym(RTLD_NEXT, "PMPI_Finalize");
    CHECK(finalize() == MPI_SUCCESS);
    printf("%d calls\n", calls);
}

