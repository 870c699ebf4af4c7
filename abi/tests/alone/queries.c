#include "../check.h"
#include <unistd.h>

static void statuses(void)
{
    MPI_Status status = {0};
    MPI_Count large;
    int value;
    OK(MPI_Status_set_cancelled(&status, 1));
    OK(MPI_Status_set_elements(&status, MPI_2INT, 3));
    OK(MPI_Get_count(&status, MPI_2INT, &value));
    CHECK(value == MPI_UNDEFINED);
    OK(MPI_Get_elements(&status, MPI_2INT, &value));
    CHECK(value == 3);
    OK(MPI_Status_set_elements_c(&status, MPI_INT, (1LL << 40) - 1));
    OK(MPI_Get_count(&status, MPI_INT, &value));
    OK(MPI_Get_count_c(&status, MPI_INT, &large));
    CHECK(value == MPI_UNDEFINED && large == (1LL << 40) - 1);
    OK(MPI_Test_cancelled(&status, &value));
    CHECK(value == 1);
    OK(MPI_Status_set_source(&status, 4));
    OK(MPI_Status_set_tag(&status, 5));
    OK(MPI_Status_set_error(&status, 6));
    CHECK(status.MPI_SOURCE == 4 && status.MPI_TAG == 5 && status.MPI_ERROR == 6);
    FAILS(MPI_Get_count(MPI_STATUS_IGNORE, MPI_INT, &value), MPI_ERR_ARG);
}

static void empty_group(void)
{
    MPI_Group group;
    int value;
    OK(MPI_Group_union(MPI_GROUP_EMPTY, MPI_GROUP_EMPTY, &group));
    CHECK(group == MPI_GROUP_EMPTY);
    FAILS(MPI_Group_incl(group, 1, INTS(0), &group), MPI_ERR_RANK);
    OK(MPI_Group_translate_ranks(group, 1, INTS(MPI_PROC_NULL), group, &value));
    CHECK(value == MPI_PROC_NULL);
    OK(MPI_Group_free(&group));
    FAILS(MPI_Group_size(group, &value), MPI_ERR_GROUP);
    OK(MPI_Group_size(MPI_GROUP_EMPTY, &value));
    CHECK(value == 0);
}

int main(void)
{
    char name[MPI_MAX_LIBRARY_VERSION_STRING], host[256];
    int dims[] = {0, 2, 0}, length, major, minor;
    MPI_Aint first, second;
    double before = MPI_Wtime();
    statuses();
    empty_group();
    OK(MPI_Dims_create(24, 3, dims));
    SAME(dims, 4, 2, 3);
    FAILS(MPI_Dims_create(7, 2, INTS(2, 0)), MPI_ERR_DIMS);
    OK(MPI_Get_address(&dims[0], &first));
    OK(MPI_Get_address(&dims[2], &second));
    CHECK(MPI_Aint_diff(second, first) == 8 && MPI_Aint_add(first, 8) == second);
    OK(MPI_Abi_get_version(&major, &minor));
    CHECK(major == MPI_ABI_VERSION && minor == MPI_ABI_SUBVERSION);
    OK(MPI_Get_library_version(name, &length));
    CHECK(strcmp(name, "Outrigger " OUTRIGGER_VERSION) == 0);
    OK(MPI_Get_processor_name(name, &length));
    CHECK(gethostname(host, sizeof host) == 0 && strcmp(name, host) == 0);
    CHECK(MPI_Wtime() >= before && MPI_Wtick() > 0);
}
