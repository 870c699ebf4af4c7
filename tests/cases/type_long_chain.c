/* ranks: 2
 * Datatypes that are grown in a loop are made, used, decoded and freed, on a stack of 32 KiB. */
#include "check.h"
#include <pthread.h>

enum { FIELDS = 20000 };
static int rank, in[2 * FIELDS], out[2 * FIELDS], wanted[FIELDS];

/* Each step is a struct of the last one and one more field, before it or after it. */
static MPI_Datatype chain(void)
{
    MPI_Datatype type = MPI_INT, longer;
    int low = FIELDS / 2, high = low + 1;
    wanted[low] = 0;
    for (int i = 1; i < FIELDS; i++, type = longer) {
        MPI_Datatype field = i % 3 ? MPI_INT : MPI_UNSIGNED;
        if (i % 2) {
            OK(MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){8 * i, 0}, (MPI_Datatype[]){field, type}, &longer));
            wanted[--low] = 2 * i;
        } else {
            OK(MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 8 * i}, (MPI_Datatype[]){type, field}, &longer));
            wanted[high++] = 2 * i;
        }
        if (i > 1)
            OK(MPI_Type_free(&type));
    }
    OK(MPI_Type_commit(&type));
    return type;
}

static int depth_of(MPI_Datatype top)
{
    int depth = 0, integers[3], counts[3], combiner;
    MPI_Aint addresses[2];
    for (MPI_Datatype type = top, olds[2];; depth++) {
        OK(MPI_Type_get_envelope(type, counts, counts + 1, counts + 2, &combiner));
        if (combiner == MPI_COMBINER_NAMED)
            return depth;
        OK(MPI_Type_get_contents(type, 3, 2, 2, integers, addresses, olds));
        if (type != top)
            OK(MPI_Type_free(&type));
        type = olds[addresses[0] != 0];
    }
}

static void *work(void *unused)
{
    MPI_Datatype type = chain(), view = MPI_INT, wrapped;
    MPI_Status status;
    MPI_Aint position = 0;
    MPI_File file;
    int elements;
    for (int i = 0; i < 2 * FIELDS; i++)
        in[i] = i;

    OK(MPI_Sendrecv(in, 1, type, !rank, 0, out, FIELDS, MPI_INT, !rank, 0, MPI_COMM_WORLD, &status));
    CHECK(memcmp(out, wanted, sizeof wanted) == 0);
    OK(MPI_Sendrecv(wanted, FIELDS / 2, MPI_INT, !rank, 0, out, 1, type, !rank, 0, MPI_COMM_WORLD, &status));
    OK(MPI_Get_elements(&status, type, &elements));
    CHECK(elements == FIELDS / 2 && out[wanted[7]] == wanted[7]);
    OK(MPI_Sendrecv(in, 1, type, 0, 0, out, 1, type, 0, 0, MPI_COMM_SELF, &status));
    for (int i = 0; i < FIELDS; i++)
        CHECK(out[2 * i] == 2 * i);
    OK(MPI_Pack_external("external32", in, 1, type, out, sizeof out, &position));
    for (int i = 0; i < FIELDS; i++)
        CHECK((int)__builtin_bswap32(out[i]) == wanted[i]);
    CHECK(depth_of(type) == FIELDS - 1);
    OK(MPI_Type_free(&type));

    for (int i = 0; i < FIELDS; i++, view = wrapped) {
        OK(i == 0 ? MPI_Type_create_resized(view, 0, 8, &wrapped) : MPI_Type_contiguous(1, view, &wrapped));
        if (i > 0)
            OK(MPI_Type_free(&view));
    }
    OK(MPI_Type_commit(&view));
    OK(MPI_File_open(MPI_COMM_WORLD, "chain", MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file));
    OK(MPI_File_set_view(file, 0, MPI_INT, view, "external32", MPI_INFO_NULL));
    OK(MPI_Type_free(&view));
    MPI_Offset byte;
    OK(MPI_File_get_byte_offset(file, 5, &byte));
    CHECK(byte == 40);
    OK(MPI_File_close(&file));
    return unused;
}

int main(void)
{
    int level;
    pthread_attr_t small;
    pthread_t thread;
    OK(MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &level));
    rank = rank_in(MPI_COMM_WORLD);
    pthread_attr_init(&small);
    /* Where the least stack is larger, the default stays. */
    pthread_attr_setstacksize(&small, 32 << 10);
    CHECK(pthread_create(&thread, &small, work, NULL) == 0 && pthread_join(thread, NULL) == 0);
    return finish(0);
}
