#include "../check.h"

static int key, deleted, verdict;
static MPI_Datatype last;

static int copy(MPI_Datatype type, int keyval, void *state, void *value, void *out, int *flag)
{
    CHECK(keyval == key && state == &key);
    last = type;
    *(char **)out = (char *)value + 1;
    *flag = 1;
    return verdict;
}

static int delete(MPI_Datatype type, int keyval, void *value, void *state)
{
    CHECK(keyval == key && state == &key && value);
    last = type;
    deleted++;
    return verdict;
}

int main(void)
{
    char text[] = "ab", *value;
    int shared, private, flag, freed;
    MPI_Datatype first, second, held;
    OK(MPI_Type_create_keyval(copy, delete, &key, &key));
    OK(MPI_Type_create_keyval(MPI_TYPE_DUP_FN, MPI_TYPE_NULL_DELETE_FN, &shared, NULL));
    OK(MPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, MPI_TYPE_NULL_DELETE_FN, &private, NULL));
    OK(MPI_Type_dup(MPI_INT, &first));
    OK(MPI_Type_set_attr(first, key, text));
    OK(MPI_Type_set_attr(first, shared, text));
    OK(MPI_Type_set_attr(first, private, text));

    OK(MPI_Type_dup(first, &second));
    CHECK(last == first);
    OK(MPI_Type_get_attr(second, key, &value, &flag));
    CHECK(flag && value == text + 1);
    OK(MPI_Type_get_attr(second, shared, &value, &flag));
    CHECK(flag && value == text);
    OK(MPI_Type_get_attr(second, private, &value, &flag));
    CHECK(!flag);

    /* A callback's code is the call's, and the datatype stays. */
    verdict = MPI_ERR_QUOTA;
    FAILS(MPI_Type_dup(first, &held), MPI_ERR_QUOTA);
    CHECK(held == MPI_DATATYPE_NULL);
    FAILS(MPI_Type_free(&second), MPI_ERR_QUOTA);
    verdict = deleted = 0;
    held = second;
    OK(MPI_Type_free(&second));
    CHECK(deleted == 1 && last == held);

    /* A freed key lasts as long as its attributes. */
    freed = key;
    OK(MPI_Type_free_keyval(&freed));
    CHECK(freed == MPI_KEYVAL_INVALID);
    OK(MPI_Type_free_keyval(INTS(key)));
    OK(MPI_Type_delete_attr(first, key));
    CHECK(deleted == 2);
    FAILS(MPI_Type_get_attr(first, key, &value, &flag), MPI_ERR_KEYVAL);
    FAILS(MPI_Type_set_attr(first, MPI_TAG_UB, text), MPI_ERR_KEYVAL);
}
