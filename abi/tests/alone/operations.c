#include "../check.h"

static MPI_Datatype seen;

static void subtract_c(void *in, void *inout, MPI_Count *count, MPI_Datatype *type)
{
    seen = *type;
    for (MPI_Count i = 0; i < *count; i++)
        ((int *)inout)[i] = ((int *)in)[i] - ((int *)inout)[i];
}

static void subtract(void *in, void *inout, int *count, MPI_Datatype *type)
{
    subtract_c(in, inout, &(MPI_Count){*count}, type);
}

int main(void)
{
    int values[] = {1, 2}, commutes;
    MPI_Op op = MPI_SUM, stale;
    MPI_Datatype derived;
    OK(MPI_Reduce_local(INTS(10, 20), values, 2, MPI_INT, MPI_SUM));
    SAME(values, 11, 22);
    OK(MPI_Reduce_local_c(INTS(11, 5), values, 1, MPI_2INT, MPI_MAXLOC));
    SAME(values, 11, 5);
    FAILS(MPI_Reduce_local(INTS(0), values, 1, MPI_FLOAT, MPI_BAND), MPI_ERR_OP);
    FAILS(MPI_Reduce_local(INTS(0), values, 1, MPI_INT, MPI_OP_NULL), MPI_ERR_OP);
    FAILS(MPI_Reduce_local(MPI_IN_PLACE, values, 1, MPI_INT, MPI_SUM), MPI_ERR_BUFFER);
    FAILS(MPI_Op_free(&op), MPI_ERR_OP);
    FAILS(MPI_Op_create(NULL, 0, &op), MPI_ERR_ARG);

    OK(MPI_Op_create(subtract, 0, &op));
    OK(MPI_Op_commutative(op, &commutes));
    OK(MPI_Reduce_local(INTS(20, 20), values, 2, MPI_INT, op));
    SAME(values, 9, 15);
    CHECK(seen == MPI_INT && !commutes);
    stale = op;
    OK(MPI_Op_free(&op));
    CHECK(op == MPI_OP_NULL);

    OK(MPI_Op_create_c(subtract_c, 1, &op));
    FAILS(MPI_Op_commutative(stale, &commutes), MPI_ERR_OP);
    OK(MPI_Type_dup(MPI_INT, &derived));
    OK(MPI_Reduce_local(INTS(20, 20), values, 2, derived, op));
    SAME(values, 11, 5);
    CHECK(seen == derived);
}
