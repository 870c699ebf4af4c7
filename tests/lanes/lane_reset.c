/* ranks: 3  flags: --with-ft ulfm
 * A lane that is reset costs one of its nodes. */
#include "broken.h"

static void reset(int file) { CHECK(connect(file, &(struct sockaddr){.sa_family = AF_UNSPEC}, sizeof(struct sockaddr)) == 0); }

int main(void) { return break_a_lane(reset); }
