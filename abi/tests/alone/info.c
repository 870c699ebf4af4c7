#include "../check.h"

int main(int argc, char **argv)
{
    MPI_Info info, copy, env = MPI_INFO_ENV;
    char text[MPI_MAX_INFO_VAL + 1] = "?";
    int length = 0, flag;
    OK(MPI_Info_create(&info));
    OK(MPI_Info_set(info, "colour", "green"));
    OK(MPI_Info_set(info, "age", "7"));
    OK(MPI_Info_dup(info, &copy));
    OK(MPI_Info_delete(info, "colour"));
    FAILS(MPI_Info_delete(info, "colour"), MPI_ERR_INFO_NOKEY);
    FAILS(MPI_Info_set(info, "", "x"), MPI_ERR_INFO_KEY);
    FAILS(MPI_Info_get_nthkey(info, 1, text), MPI_ERR_ARG);
    OK(MPI_Info_free(&info));
    FAILS(MPI_Info_get_nkeys(info, &length), MPI_ERR_INFO);
    FAILS(MPI_Info_free(&env), MPI_ERR_INFO);

    /* A value is cut to fit, and the length that it needs is reported. */
    OK(MPI_Info_get_string(copy, "colour", &length, text, &flag));
    CHECK(flag && length == 6 && text[0] == '?');
    length = 3;
    OK(MPI_Info_get_string(copy, "colour", &length, text, &flag));
    CHECK(length == 6 && strcmp(text, "gr") == 0);
    OK(MPI_Info_get(copy, "colour", 3, text, &flag));
    CHECK(strcmp(text, "gre") == 0);
    OK(MPI_Info_get_valuelen(copy, "height", &length, &flag));
    CHECK(!flag && length == 6);
    OK(MPI_Info_get_nthkey(copy, 1, text));
    CHECK(strcmp(text, "age") == 0);

    OK(MPI_Info_create_env(argc, argv, &info));
    OK(MPI_Info_get(info, "command", MPI_MAX_INFO_VAL, text, &flag));
    CHECK(flag && strcmp(text, argv[0]) == 0);
    OK(MPI_Abi_get_info(&info));
    OK(MPI_Info_get(info, "mpi_count_size", MPI_MAX_INFO_VAL, text, &flag));
    CHECK(flag && atoi(text) == sizeof(MPI_Count));
    OK(MPI_Abi_get_fortran_info(&info));
    OK(MPI_Info_get(info, "mpi_double_precision_size", MPI_MAX_INFO_VAL, text, &flag));
    CHECK(flag && atoi(text) == 8);
    FAILS(MPI_Abi_set_fortran_info(info), MPI_ERR_ABI);
}
