// Waits for a message that never comes, in a method.
#include <mpi.h>

namespace grid {
struct Halo {
    int value;
    void exchange(int from) {
        MPI_Recv(&value, 1, MPI_INT, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); /* receive */
        value++;
    }
};
}

int main() {
    MPI_Init(nullptr, nullptr);
    grid::Halo halo;
    halo.exchange(0);
    return halo.value;
}
