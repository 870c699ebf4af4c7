# make                      builds the program and the library
# make install PREFIX=DIR   lays out a prefix that can be moved afterwards; DESTDIR stages it
#
# PROFILE is a cargo profile: release, quick (optimised, but fast to rebuild) or dev.

PREFIX ?= /usr/local
PROFILE ?= release
CARGO ?= cargo
CARGO_TARGET_DIR ?= target

built = $(CARGO_TARGET_DIR)/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))

# Passed in the environment, so that the path may hold spaces and quotes. Some shells leave the ~ in
# PREFIX=~/dir alone.
export destination = $(DESTDIR)$(if $(filter ~/%,$(firstword $(PREFIX))),$(subst ~/,$(HOME)/,$(PREFIX)),$(PREFIX))

.PHONY: all install clean

all:
	$(CARGO) build --locked --profile $(PROFILE) --package outrigger-daemon --package outrigger-abi

install: all
	mkdir -p "$$destination/bin" "$$destination/include" "$$destination/lib"
	install -m 755 "$(built)/outrigger" deploy/mpicc "$$destination/bin"
	ln -sf outrigger "$$destination/bin/mpiexec"
	ln -sf outrigger "$$destination/bin/mpirun"
	ln -sf mpicc "$$destination/bin/mpicxx"
	ln -sf mpicc "$$destination/bin/mpic++"
	umask 022 && "$(built)/mpi-headers" "$$destination/include"
	install -m 755 "$(built)/libmpi_abi.so" "$$destination/lib/libmpi_abi.so.1"
	ln -sf libmpi_abi.so.1 "$$destination/lib/libmpi_abi.so"

clean:
	$(CARGO) clean
