/* ranks: 3  flags: --with-ft ulfm
 * A lane that is shut from outside is not taken for the end of its peer. */
#include "broken.h"

static void shut(int file) { CHECK(shutdown(file, SHUT_WR) == 0); }

int main(void) { return break_a_lane(shut); }
