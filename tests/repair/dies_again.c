/* ranks: 4  flags: --with-ft ulfm
 * The first replacement dies before MPI_Init, and the second once it has attached. Each is a dead member of the result. */
#include "repair.h"
#include <fcntl.h>

static int is_first_to_make(const char *file) { return open(file, O_CREAT | O_EXCL | O_WRONLY, 0600) >= 0; }

int main(void)
{
    int is_last = strcmp(getenv("OUTRIGGER_RANK"), "3") == 0, is_replacement, repairs = 0, flag = 1;
    if (is_last && !is_first_to_make("original") && is_first_to_make("first"))
        return 7;
    MPI_Comm comm = enter(4, &is_replacement);
    if (!is_replacement)
        kill_rank(comm, 3);
    else if (is_first_to_make("second"))
        raise(SIGKILL);
    for (; MPIX_Comm_agree(comm, &flag) != MPI_SUCCESS; repairs++)
        repair(&comm);
    CHECK(repairs == (is_replacement ? 0 : 3));
    exercise(comm, 256);
    return leave(comm);
}
