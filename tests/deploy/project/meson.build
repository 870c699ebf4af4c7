project('survive', 'c', 'cpp', 'fortran')
executable('in_c', 'survive.c', dependencies: dependency('mpi', language: 'c', method: 'config-tool'))
executable('in_cxx', 'survive.cc', dependencies: dependency('mpi', language: 'cpp', method: 'config-tool'))
executable('mixed', 'mixed.f90', 'size.c', link_language: 'fortran',
           dependencies: dependency('mpi', language: 'fortran', method: 'config-tool'))
