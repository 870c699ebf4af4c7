! The module mpi: strings, sentinels, spawning, and what passes between Fortran and C.
program languages
  use iso_c_binding
  use mpi
  implicit none
  interface
    integer(c_intptr_t) function swap_attribute(comm, keyval, address) bind(C)
      import
      integer(c_int), value :: comm, keyval
      integer(c_intptr_t) :: address
    end function
    integer(c_int) function copying_key() bind(C)
      import
    end function
    integer(c_int) function wait_in_c(request, status) bind(C)
      import
      integer(c_int) :: request, status(*)
    end function
    integer(c_int) function are_predefined(world, real, sum) bind(C)
      import
      integer(c_int), value :: world, real, sum
    end function
  end interface
  integer :: e, me, ranks, parent

  call MPI_Init(e)
  call MPI_Comm_rank(MPI_COMM_WORLD, me, e)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, e)
  call MPI_Comm_get_parent(parent, e)
  if (parent == MPI_COMM_NULL) then
    call strings
    call attributes
    call requests
    call topologies
    call memory
    call spawn
  else
    call child
  end if
  call MPI_Finalize(e)
  if (me == 0 .and. command_argument_count() == 0) print '(a)', 'passed'

contains

  include 'check.inc'

  subroutine strings
    character(len=MPI_MAX_OBJECT_NAME) :: name
    character(len=MPI_MAX_ERROR_STRING) :: text
    character(len=8) :: value
    integer :: info, length
    logical :: flag
    call MPI_Comm_get_name(MPI_COMM_WORLD, name, length, e)
    call check(name == 'MPI_COMM_WORLD' .and. length == 14, 'a name is padded')
    call MPI_Error_string(MPI_ERR_RANK, text, length, e)
    call check(length == len_trim(text) .and. length > 0, 'an error string has its length')
    call MPI_Info_create(info, e)
    call MPI_Info_set(info, '  key ', ' a value that is long ', e)
    call MPI_Info_get_valuelen(info, 'key', length, flag, e)
    call check(flag .and. length == 20, 'keys and values lose their blanks')
    call MPI_Info_get(info, 'key', 8, value, flag, e)
    call check(value == 'a value', 'a value is cut')
    call MPI_Info_get(info, 'other', 8, value, flag, e)
    call check(.not. flag .and. value == 'a value', 'a missing key leaves the value')
    call MPI_Info_free(info, e)
  end subroutine

  subroutine attributes
    integer(kind=MPI_ADDRESS_KIND) :: value, address
    integer :: key, first, second
    logical :: flag
    call check(are_predefined(MPI_COMM_WORLD, MPI_REAL, MPI_SUM) == 1, 'C has the same handles')
    key = copying_key()
    call MPI_Comm_dup(MPI_COMM_SELF, first, e)
    call MPI_Comm_set_attr(first, key, 2_MPI_ADDRESS_KIND**40, e)
    call MPI_Comm_dup(first, second, e)
    call check(swap_attribute(first, key, address) == 2_8**40, 'C reads the address of the integer')
    call MPI_Comm_get_attr(first, key, value, flag, e)
    call check(flag .and. value == address, 'Fortran reads the address that C has set')
    call MPI_Comm_free(first, e)
    call MPI_Comm_get_attr(second, key, value, flag, e)
    call check(flag .and. value == 2_8**40, 'the copy outlives the original')
    call MPI_Comm_free(second, e)
  end subroutine

  subroutine requests
    integer :: got(100), pending(100), indices(100), status(MPI_STATUS_SIZE), count, i, datatype
    integer(kind=MPI_ADDRESS_KIND) :: address(1)
    integer, volatile :: far
    do i = 1, 100
      call MPI_Irecv(got(i), 1, MPI_INTEGER, 0, i, MPI_COMM_SELF, pending(i), e)
    end do
    far = 70
    call MPI_Get_address(far, address(1), e)
    call MPI_Type_create_hindexed_block(1, 1, address, MPI_INTEGER, datatype, e)
    call MPI_Type_commit(datatype, e)
    call MPI_Ssend(MPI_BOTTOM, 1, datatype, 0, 70, MPI_COMM_SELF, e)
    call MPI_Waitsome(100, pending, count, indices, MPI_STATUSES_IGNORE, e)
    call check(count == 1 .and. indices(1) == 70 .and. got(70) == 70, 'indices count from 1')
    do i = 1, 100
      if (i /= 70) call MPI_Send(i, 1, MPI_INTEGER, 0, i, MPI_COMM_SELF, e)
    end do
    call check(wait_in_c(pending(1), MPI_STATUS_IGNORE) == 1, 'C knows an ignored status')
    call check(wait_in_c(pending(2), status) == 0, 'C converts a status')
    call MPI_Get_count(status, MPI_INTEGER, count, e)
    call check(status(MPI_TAG) == 2 .and. count == 1, 'the status has its fields')
    call MPI_Waitall(100, pending, MPI_STATUSES_IGNORE, e)
    call check(all(pending == MPI_REQUEST_NULL) .and. sum(got) == 5050, 'all have come')
  end subroutine

  subroutine topologies
    integer :: grid, ring, dims(2), coords(2), ins, outs, got(1), types(1), blocks(ranks), sent(ranks), i
    integer(kind=MPI_ADDRESS_KIND) :: zero(1)
    logical :: periods(2), weighted
    call MPI_Cart_create(MPI_COMM_WORLD, 2, [ranks, 1], [.false., .true.], .false., grid, e)
    call MPI_Cart_get(grid, 2, dims, periods, coords, e)
    call check(all(periods .eqv. [.false., .true.]) .and. coords(1) == me, 'logicals pass both ways')
    call MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, 1, [mod(me + 1, ranks)], MPI_UNWEIGHTED, &
      1, [mod(me + ranks - 1, ranks)], MPI_UNWEIGHTED, MPI_INFO_NULL, .false., ring, e)
    call MPI_Dist_graph_neighbors_count(ring, ins, outs, weighted, e)
    call check(.not. weighted, 'the graph has no weights')
    zero = 0
    types = MPI_INTEGER
    call MPI_Neighbor_alltoallw(me, [1], zero, types, got, [1], zero, types, ring, e)
    call check(got(1) == mod(me + 1, ranks), 'each neighbour has its datatype')
    sent = me
    blocks = MPI_INTEGER
    call MPI_Alltoallw(MPI_IN_PLACE, [0], [0], [0], sent, [(1, i = 1, ranks)], [(4 * i, i = 0, ranks - 1)], blocks, grid, e)
    call check(all(sent == [(i, i = 0, ranks - 1)]), 'each rank has its datatype')
  end subroutine

  subroutine memory
    type(c_ptr) :: pointer
    integer(kind=MPI_ADDRESS_KIND) :: address, value
    real, pointer :: reals(:)
    integer :: win, bytes
    logical :: flag
    call MPI_Alloc_mem(40_MPI_ADDRESS_KIND, MPI_INFO_NULL, pointer, e)
    call c_f_pointer(pointer, reals, [10])
    call MPI_Sizeof(reals, bytes, e)
    call check(bytes == 4, 'a real has four bytes')
    call MPI_Free_mem(reals, e)
    call MPI_Win_allocate(48_MPI_ADDRESS_KIND, 8, MPI_INFO_NULL, MPI_COMM_WORLD, address, win, e)
    call MPI_Win_get_attr(win, MPI_WIN_BASE, value, flag, e)
    call check(flag .and. value == address, 'the base is an integer')
    call MPI_Win_get_attr(win, MPI_WIN_SIZE, value, flag, e)
    call check(flag .and. value == 48, 'so is the size')
    call MPI_Win_free(win, e)
  end subroutine

  subroutine spawn
    character(len=1000) :: commands(2)
    character(len=6) :: arguments(2, 3)
    integer :: children, codes(2), counts(2)
    call get_command_argument(0, commands(1))
    commands(2) = commands(1)
    arguments(1, :) = [' one  ', '      ', '      ']
    arguments(2, :) = ['one   ', 'a b   ', '      ']
    call MPI_Comm_spawn_multiple(2, commands, arguments, [1, 1], [MPI_INFO_NULL, MPI_INFO_NULL], 0, &
      MPI_COMM_WORLD, children, codes, e)
    call MPI_Allgather(0, 0, MPI_INTEGER, counts, 1, MPI_INTEGER, children, e)
    call check(all(counts == [3, 6]), 'each child has its own arguments')
    call MPI_Comm_disconnect(children, e)
  end subroutine

  subroutine child
    integer :: lengths(2), i
    do i = 1, 2
      call get_command_argument(i, length=lengths(i))
    end do
    call MPI_Allgather(sum(lengths), 1, MPI_INTEGER, i, 0, MPI_INTEGER, parent, e)
    call MPI_Comm_disconnect(parent, e)
  end subroutine
end program
