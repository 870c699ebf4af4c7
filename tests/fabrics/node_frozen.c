/* ranks: 3  flags: --with-ft ulfm --lease 5
 * A job outlives a daemon that stops for good in the middle of RDMA transfers. */
#include "node_lost.h"

int main(void)
{
    return lose_a_node(SIGSTOP);
}
