AC_INIT([mixed], [1])
m4_include([ax_mpi.m4])
m4_foreach([language], [[C], [C++], [Fortran 77], [Fortran]], [
  AC_LANG(language)
  MPILIBS=
  AX_MPI([:], [AC_MSG_ERROR([no MPI for language])])
])
AC_CONFIG_FILES([Makefile])
AC_OUTPUT
