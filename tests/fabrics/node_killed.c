/* ranks: 3  flags: --with-ft ulfm
 * A job outlives a daemon that is killed in the middle of RDMA transfers. */
#include "node_lost.h"

int main(void)
{
    return lose_a_node(SIGKILL);
}
