/* Checks for the C tests. One that fails says where, and ends the process. */

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(holds) ((holds) ? (void)0 : fail(__FILE__, __LINE__, #holds, ""))
#define FAILS(call, class) expect(call, class, __FILE__, __LINE__, #call)
#define OK(call) expect(call, MPI_SUCCESS, __FILE__, __LINE__, #call)
#define INTS(...) ((int[]){__VA_ARGS__})
#define SAME(array, ...) CHECK(memcmp(array, INTS(__VA_ARGS__), sizeof INTS(__VA_ARGS__)) == 0)

static inline void fail(const char *file, int line, const char *what, const char *why)
{
    fprintf(stderr, "%s:%d: %s %s\n", file, line, what, why);
    exit(1);
}

static inline void expect(int code, int wanted, const char *file, int line, const char *call)
{
    char text[MPI_MAX_ERROR_STRING] = "gave an unknown code";
    int length;
    if (code != wanted) {
        MPI_Error_string(code, text, &length);
        fail(file, line, call, text);
    }
}
