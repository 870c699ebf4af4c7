/* ranks: 3  flags: --with-ft ulfm --lease 2
 * A lane on which nothing gets through costs one of its nodes, though their daemons hear each other. */
#include "broken.h"
#include <linux/filter.h>

static void deafen(int file)
{
    struct sock_filter drop_all = BPF_STMT(BPF_RET | BPF_K, 0);
    CHECK(setsockopt(file, SOL_SOCKET, SO_ATTACH_FILTER, &(struct sock_fprog){1, &drop_all}, sizeof(struct sock_fprog)) == 0);
    OK(MPI_Send(NULL, 0, MPI_INT, 2, 1, WORLD));
}

int main(void) { return break_a_lane(deafen); }
