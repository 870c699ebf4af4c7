! The module mpi_f08: array sections with strides, large counts, and the MPIX_ calls.
program sections
  use mpi_f08
  implicit none
  integer, asynchronous :: a(6, 8), b(6, 8)
  integer :: me, ranks, left, right, i
  type(MPI_Request) :: requests(2)

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, me)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  left = mod(me + ranks - 1, ranks)
  right = mod(me + 1, ranks)
  call check(MPI_SUBARRAYS_SUPPORTED .and. MPI_ASYNC_PROTECTS_NONBLOCKING, 'the module says that it takes sections')
  call messages
  call persistent
  call collectives
  call windows
  call files
  call large_counts
  call soil_stack
  call unallocated
  call constructors
  call MPI_Finalize()
  if (me == 0) print '(a)', 'passed'

contains

  include 'check.inc'

  function of(rank)
    integer, intent(in) :: rank
    integer :: of(6, 8)
    of = reshape([(100 * rank + i, i = 1, 48)], [6, 8])
  end function

  subroutine reset(expected)
    integer, intent(out) :: expected(6, 8)
    a = of(me)
    b = -1
    expected = -1
  end subroutine

  subroutine messages
    integer :: want(6, 8), theirs(6, 8)
    type(MPI_Datatype) :: pair
    logical :: done
    theirs = of(left)
    call reset(want)
    call MPI_Irecv(b(2, 8:1:-1), 8, MPI_INTEGER, left, 0, MPI_COMM_WORLD, requests(1))
    call MPI_Isend(a(3, :), 5, MPI_INTEGER, right, 0, MPI_COMM_WORLD, requests(2))
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
    want(2, 8:4:-1) = theirs(3, :5)
    call check(all(b == want), 'part of a row arrives backwards')

    call reset(want)
    call MPI_Type_vector(2, 1, 2, MPI_INTEGER, pair)
    call MPI_Type_commit(pair)
    call MPI_Irecv(b(2:4, 1:7:3), 2, pair, left, 0, MPI_COMM_WORLD, requests(1))
    b(3, 1) = 55
    call MPI_Send(a(1:5:2, 2:3), 4, MPI_INTEGER, right, 0, MPI_COMM_WORLD)
    done = .false.
    do while (.not. done)
      call MPI_Request_get_status(requests(1), done, MPI_STATUS_IGNORE)
    end do
    want(2:4, 1) = [theirs(1, 2), 55, theirs(3, 2)]
    want(2:4:2, 4) = [theirs(5, 2), theirs(1, 3)]
    call check(all(b == want), 'a datatype lies over the elements, and its holes stay the program''s')
    b = 0
    call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
    call check(all(b == 0), 'the data is stored once')
    call MPI_Sendrecv(a(1:0, :), 0, MPI_INTEGER, right, 0, b(1:6:2, 3:2), 0, MPI_INTEGER, left, 0, &
      MPI_COMM_WORLD, MPI_STATUS_IGNORE)
  end subroutine

  subroutine persistent
    integer :: want(6, 8), theirs(6, 8), round
    call reset(want)
    call MPI_Recv_init(b(5:6, 2:8:2), 8, MPI_INTEGER, left, 0, MPI_COMM_WORLD, requests(1))
    call MPI_Send_init(a(1:4, 1:2), 8, MPI_INTEGER, right, 0, MPI_COMM_WORLD, requests(2))
    do round = 1, 3
      a = of(me) + mod(round, 2)
      b = -1
      call MPI_Startall(2, requests)
      call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
      theirs = of(left) + mod(round, 2)
      want(5:6, 2:8:2) = reshape(theirs(1:4, 1:2), [2, 4])
      call check(all(b == want), 'each start takes the values of that time')
    end do
    call MPI_Request_free(requests(1))
    call MPI_Request_free(requests(2))
  end subroutine

  subroutine collectives
    integer :: want(6, 8), rank
    call reset(want)
    call MPI_Iallreduce(a(1, :), b(1:2, 1:4), 8, MPI_INTEGER, MPI_MAX, MPI_COMM_WORLD, requests(1))
    call MPI_Iallgather(a(2, 1:2), 2, MPI_INTEGER, b(6, :), 2, MPI_INTEGER, MPI_COMM_WORLD, requests(2))
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
    want(1:2, 1:4) = reshape(a(1, :) + 100 * (ranks - 1 - me), [2, 4])
    want(6, :2 * ranks) = [(100 * rank + [2, 8], rank = 0, ranks - 1)]
    call check(all(b == want), 'nonblocking collectives take sections')
    want = a
    call MPI_Allreduce(MPI_IN_PLACE, a(4, ::2), 4, MPI_INTEGER, MPI_MIN, MPI_COMM_WORLD)
    want(4, ::2) = want(4, ::2) - 100 * me
    call check(all(a == want), 'so does one in place')
  end subroutine

  subroutine windows
    integer :: want(6, 8), theirs(6, 8), code
    integer, asynchronous :: exposed(8)
    type(MPI_Win) :: win
    call reset(want)
    theirs = of(me)
    call MPI_Win_create(exposed, 32_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, MPI_COMM_WORLD, win)
    call MPI_Win_fence(0, win)
    call MPI_Put(a(1:2, 1:2), 4, MPI_INTEGER, right, 0_MPI_ADDRESS_KIND, 4, MPI_INTEGER, win)
    call MPI_Put(a(6, 1:4), 4, MPI_INTEGER, right, 4_MPI_ADDRESS_KIND, 4, MPI_INTEGER, win)
    call MPI_Win_fence(0, win)
    call MPI_Get(b(3:6, 1:2), 8, MPI_INTEGER, right, 0_MPI_ADDRESS_KIND, 8, MPI_INTEGER, win)
    call MPI_Win_fence(0, win)
    want(3:6, 1) = [theirs(1:2, 1), theirs(1:2, 2)]
    want(3:6, 2) = theirs(6, 1:4)
    call check(all(b == want), 'puts and gets take sections')
    call MPI_Win_free(win)
    call MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN)
    call MPI_Win_create(a(1, :), 32_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, MPI_COMM_WORLD, win, code)
    call check(code == MPI_ERR_BUFFER, 'a window''s own memory must lie together')
    call MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL)
  end subroutine

  subroutine files
    integer :: want(6, 8)
    type(MPI_File) :: fh
    call reset(want)
    call MPI_File_open(MPI_COMM_WORLD, 'sections.dat', MPI_MODE_CREATE + MPI_MODE_RDWR + MPI_MODE_DELETE_ON_CLOSE, &
      MPI_INFO_NULL, fh)
    call MPI_File_iwrite_at(fh, 24_MPI_OFFSET_KIND * me, a(1:3, 1:2), 6, MPI_INTEGER, requests(1))
    call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
    call MPI_File_read_at_all_begin(fh, 24_MPI_OFFSET_KIND * me, b(4:6, 7:8), 6, MPI_INTEGER)
    call MPI_File_read_at_all_end(fh, b(4:6, 7:8), MPI_STATUS_IGNORE)
    want(4:6, 7:8) = a(1:3, 1:2)
    call check(all(b == want), 'files take sections')
    call MPI_File_close(fh)
  end subroutine

  subroutine soil_stack
    integer(kind=8), volatile :: words(400)
    words = [(1000 + i, i = 1, 400)]
  end subroutine

  subroutine unallocated
    use mpi_f08_types, only: MPI_Request
    integer, allocatable :: gathered(:, :)
    integer, pointer :: total(:)
    type(MPI_Request) :: request
    nullify(total)
    if (me == 0) allocate(gathered(1, ranks), total(1))
    call MPI_Gather(me, 1, MPI_INTEGER, gathered, 1, MPI_INTEGER, 0, MPI_COMM_WORLD)
    call MPI_Reduce(me, total, 1, MPI_INTEGER, MPI_SUM, 0, MPI_COMM_WORLD)
    if (me == 0) call check(total(1) == sum(gathered), 'only the root needs memory for the result')
    call MPI_Irecv(a, 1, MPI_INTEGER, left, 99, MPI_COMM_WORLD, request)
    call cancel(request)
    call MPI_Wait(request, MPI_STATUS_IGNORE)
  end subroutine

  subroutine cancel(request)
    type(MPI_Request), intent(in) :: request
    call MPI_Cancel(request)
  end subroutine

  subroutine large_counts
    integer(kind=MPI_COUNT_KIND) :: bytes
    type(MPI_Datatype) :: huge_type
    call MPI_Type_contiguous(2_MPI_COUNT_KIND**33, MPI_INTEGER, huge_type)
    call MPI_Type_size(huge_type, bytes)
    call check(bytes == 2_8**35, 'a count has 64 bits')
  end subroutine

  subroutine constructors
    type(MPI_Comm), asynchronous :: part
    integer, asynchronous :: flag
    call MPIX_Comm_isplit(MPI_COMM_WORLD, merge(MPI_UNDEFINED, 0, me == 0), 0, part, requests(1))
    flag = 4 + me
    call MPIX_Comm_iagree(MPI_COMM_WORLD, flag, requests(2))
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
    call check((part == MPI_COMM_NULL) .eqv. (me == 0), 'a handle is set when its request is completed')
    call check(flag == 4, 'so is a flag')
  end subroutine
end program
