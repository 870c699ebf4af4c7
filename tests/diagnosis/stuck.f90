! Waits for a message that never comes, in a module's procedure. With an argument it crashes.
module grid
  use mpi_f08
  implicit none
contains
  subroutine exchange()
    integer :: value
    call MPI_Recv(value, 1, MPI_INTEGER, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE) ! /* receive */
    print *, value
  end subroutine
end module

program stuck
  use grid
  implicit none
  integer, pointer :: nowhere => null()
  call MPI_Init()
  if (command_argument_count() > 0) nowhere = 1 ! /* crash */
  call exchange()
end program
