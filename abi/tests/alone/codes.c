#include "../check.h"

int main(void)
{
    char text[MPI_MAX_ERROR_STRING];
    int class, code, found, length;
    for (code = MPI_SUCCESS; code <= MPI_ERR_ABI; code++) {
        OK(MPI_Error_class(code, &found));
        OK(MPI_Error_string(code, text, &length));
        CHECK(found == code && length == (int)strlen(text) && strncmp(text, "MPI_", 4) == 0);
    }
    OK(MPI_Error_class(MPIX_ERR_REVOKED, &found));
    CHECK(found == MPIX_ERR_REVOKED);

    /* The string of a code that a call has just returned names the cause. */
    OK(MPI_Error_string(MPI_Type_contiguous(-7, MPI_INT, &(MPI_Datatype){0}), text, &length));
    CHECK(strstr(text, "MPI_Type_contiguous: count cannot be -7"));

    OK(MPI_Add_error_class(&class));
    OK(MPI_Add_error_code(class, &code));
    OK(MPI_Error_class(code, &found));
    OK(MPI_Error_string(code, text, &length));
    CHECK(class > MPI_ERR_LASTCODE && found == class && length == 0);
    OK(MPI_Add_error_string(code, "out of tea"));
    OK(MPI_Error_string(code, text, &length));
    CHECK(strcmp(text, "out of tea") == 0);

    FAILS(MPI_Add_error_code(code, &found), MPI_ERR_ARG);
    FAILS(MPI_Add_error_string(MPI_ERR_IO, "mine"), MPI_ERR_ARG);
    FAILS(MPI_Remove_error_class(class), MPI_ERR_ARG);
    FAILS(MPI_Remove_error_code(code), MPI_ERR_ARG);
    OK(MPI_Remove_error_string(code));
    OK(MPI_Remove_error_code(code));
    OK(MPI_Remove_error_class(class));
    FAILS(MPI_Error_class(code, &found), MPI_ERR_ARG);
}
