# make                      builds the program and the library
# make install PREFIX=DIR   lays out a prefix that can be moved afterwards; DESTDIR stages it
# make dist                 packs such a prefix as a tarball, a .deb and a wheel, in target/dist
# make demo                 runs a solver that loses a rank and a node, and recovers
# make test                 runs the Rust tests, the C cases, the examples and an mpi4py job
# make chaos                runs 1,000 jobs that shrink and 1,000 that repair under random faults, or SEEDS=FIRST..END
# make lint                 checks the form of all code
#
# PROFILE is a cargo profile: release, quick (optimised, but fast to rebuild) or dev.
# FABRICS names the RDMA back ends to build in: by default those of "ofi verbs" that can be built here.
# OUTRIGGER_SYSROOT is the root of an older system, whose C library a release is linked against: by default the
# glibc 2.28 that `make sysroot` or `make dist` has fetched, if one has.

PREFIX ?= /usr/local
PROFILE ?= release
SEEDS ?= 0..1000
CARGO ?= cargo
CARGO_TARGET_DIR ?= target

declares = $(shell $(CC) -E -include $(1) -x c /dev/null 2>/dev/null | grep -q $(2) && echo yes)
libclang = $(LIBCLANG_PATH)$(shell ls /usr/lib*/libclang*.so* /usr/lib*/llvm*/lib*/libclang*.so* 2>/dev/null)
FABRICS ?= $(if $(libclang),$(if $(call declares,rdma/fabric.h,fi_getinfo),ofi) \
	$(if $(call declares,infiniband/verbs.h,ibv_query_gid_ex),verbs))
features = $(FABRICS:%=--features outrigger-daemon/%)

fetched = $(shell realpath -qe "$(CARGO_TARGET_DIR)/sysroot/root")
sysroot = $(if $(filter release,$(PROFILE)),$(or $(OUTRIGGER_SYSROOT),$(fetched)))
linker = --config 'target."cfg(all())".linker = "deploy/link-in-sysroot"'

# Cargo builds a crate anew for each set of features. All builds get one set by selecting the whole workspace, and
# unoptimised ones get that of `cargo test` by selecting a test too: `saved` is the smallest.
build = $(if $(sysroot),OUTRIGGER_SYSROOT="$(sysroot)") $(CARGO) build --locked --profile $(PROFILE) --workspace \
	$(features) $(if $(sysroot),$(linker)) $(if $(filter dev,$(PROFILE)),--test saved)

built = $(CARGO_TARGET_DIR)/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))

# Passed in the environment, so that the path may hold spaces and quotes. Some shells leave the ~ in
# PREFIX=~/dir alone.
export destination = $(DESTDIR)$(if $(filter ~/%,$(firstword $(PREFIX))),$(subst ~/,$(HOME)/,$(PREFIX)),$(PREFIX))

.PHONY: all install clean compiler venv sysroot prefix dist examples demo
.PHONY: test test-rust test-cases-1 test-cases-2 test-examples test-python lint lint-rust lint-shell lint-python
.PHONY: test-chaos chaos chaos-tools

all:
	$(build) --lib --bin outrigger --bin outrigger-bench --bin mpi-headers --bin write-loader

install: all
	mkdir -p "$$destination/bin" "$$destination/include" "$$destination/lib"
	install -m 755 "$(built)/outrigger" "$(built)/outrigger-bench" "$$destination/bin"
	ln -sf outrigger "$$destination/bin/mpiexec"
	ln -sf outrigger "$$destination/bin/mpirun"
	umask 022 && "$(built)/mpi-headers" "$$destination"
	install -m 755 "$(built)/libmpi_abi.so" "$$destination/lib/libmpi_abi.so.1"
	ln -sf libmpi_abi.so.1 "$$destination/lib/libmpi_abi.so"
	install -m 755 "$(built)/libmpifort_abi.so" "$$destination/lib/libmpifort_abi.so.1"
	ln -sf libmpifort_abi.so.1 "$$destination/lib/libmpifort_abi.so"
	CC="$(CC)" abi/openmpi/install "$(built)" "$$destination/lib/openmpi"
	install -D -m 755 "$(built)/libmpi.so" "$$destination/lib/mpich/libmpi.so.12"
	ln -sf libmpi.so.12 "$$destination/lib/mpich/libmpi.so"
# The loader knows a library by its soname, so Debian's name takes an empty library that needs the real one.
	umask 022 && $(CC) -shared -nostdlib -o "$$destination/lib/mpich/libmpich.so.12" \
		-Wl,-soname,libmpich.so.12,-rpath,'$$ORIGIN',--no-as-needed "$(built)/libmpi.so"
	umask 022 && mkdir -p "$$destination/lib/outrigger" && \
		"$(built)/write-loader" "$$destination/lib/outrigger/liboutrigger-loader.so"
	umask 022 && $(CC) -g -fPIC -shared -nostdlib -fdebug-prefix-map="$$PWD"=. daemon/mpir.c \
		-o "$$destination/lib/outrigger/liboutrigger-mpir.so"
	cd "$$destination/lib/outrigger" && ln -sf ../libmpi*_abi.so.1 .
	deploy/install-extras "$$destination"

# The targets from here on install the tools that they lack.
compiler:
	@tests/need cc:gcc /usr/include/stdio.h:libc6-dev

fabric-headers: compiler
	@tests/need /usr/include/rdma/fabric.h:libfabric-dev /usr/include/infiniband/verbs.h:libibverbs-dev \
		'/usr/lib/llvm*/lib/libclang.so:libclang-dev'

sysroot:
	@[ -n "$$OUTRIGGER_SYSROOT" ] || deploy/fetch-sysroot "$(CARGO_TARGET_DIR)/sysroot"

prefix: fabric-headers sysroot
	$(MAKE) install DESTDIR= PREFIX="$(CARGO_TARGET_DIR)/prefix"

dist: prefix
	@tests/need strip:binutils dpkg-shlibdeps:dpkg-dev python3:python3
	deploy/dist "$(CARGO_TARGET_DIR)/prefix" "$(CARGO_TARGET_DIR)/dist"

examples: compiler
	$(build) --bin outrigger --bin solver --bin library

demo: examples
	@examples/demo "$(built)"

test: test-rust test-chaos test-cases-1 test-cases-2 test-examples test-python

export CASES_CACHE ?= $(shell realpath -m "$(CARGO_TARGET_DIR)/cases")

# What the tests would fetch and build as they go. CI does it ahead of them, with one call of apt.
.PHONY: downloads build-tests build-aarch64
downloads: sysroot venv
	@tests/need $$(sed '/^#/d' tests/packages)
	tests/fabrics/with-soft-roce true
	tests/aarch64 --fetch "$(CARGO_TARGET_DIR)"

# The other MPIs that the tests of the ABIs compare with.
.PHONY: references
references: $(CARGO_TARGET_DIR)/mpich/include/mpi_abi.h $(patsubst %,$(CARGO_TARGET_DIR)/openmpi-%/include/mpi.h,3.1 4.1 5.0)

$(CARGO_TARGET_DIR)/mpich/include/mpi_abi.h:
	micromamba create -yq -p "$(abspath $(@D)/..)" -c conda-forge 'mpich>=5'

$(CARGO_TARGET_DIR)/openmpi-%/include/mpi.h:
	micromamba create -yq --no-deps -p "$(abspath $(@D)/..)" -c conda-forge 'openmpi=$*'

build-tests: override PROFILE = dev
build-tests: fabric-headers
	$(build) --lib --bins --tests

build-aarch64: compiler
	tests/aarch64 --build "$(CARGO_TARGET_DIR)"

test-rust: fabric-headers
	@tests/need c++:g++ gfortran:gfortran
	$(CARGO) test --locked --workspace $(features) --no-fail-fast

# Without optimisation, for the sake of the assertions.
test-chaos: override PROFILE = dev
test-chaos: chaos-tools fabric-headers
	$(build) --bins
	"$(CARGO_TARGET_DIR)/debug/chaos" cases 0..40
	"$(CARGO_TARGET_DIR)/debug/chaos" --libfabric 40..56
	"$(CARGO_TARGET_DIR)/debug/chaos" --repair 0..16

chaos: chaos-tools
	$(build) --bin chaos --bin test-launcher
	"$(built)/chaos" $(SEEDS)
	"$(built)/chaos" --repair $(SEEDS)

# Only root runs the partitions.
chaos-tools: compiler
	@[ "$$(id -u)" != 0 ] || tests/need ip:iproute2 nft:nftables nsenter:util-linux

test-cases-1 test-cases-2: test-cases-%: prefix
	@tests/need python3:python3 ip:iproute2 unshare:util-linux
	tests/cases/run "$(CARGO_TARGET_DIR)/prefix" --nodes $*

.PHONY: test-lanes
test: test-lanes
test-lanes: prefix
	@tests/need python3:python3 ip:iproute2 unshare:util-linux
	OUTRIGGER_FABRIC=tcp tests/cases/run "$(CARGO_TARGET_DIR)/prefix" --folder tests/lanes --nodes 3
	OUTRIGGER_FABRIC=tcp tests/cases/run "$(CARGO_TARGET_DIR)/prefix" --folder tests/lanes/wide --nodes 8
	OUTRIGGER_DIRECT=off tests/cases/run "$(CARGO_TARGET_DIR)/prefix" --nodes 2
	OUTRIGGER_DIRECT=always tests/cases/run "$(CARGO_TARGET_DIR)/prefix" --nodes 4

.PHONY: test-repair
test: test-repair
test-repair: prefix
	@tests/need python3:python3 ip:iproute2 unshare:util-linux
	tests/cases/run "$(CARGO_TARGET_DIR)/prefix" --folder tests/repair
	tests/cases/run "$(CARGO_TARGET_DIR)/prefix" --folder tests/repair --nodes 4
	tests/cases/run "$(CARGO_TARGET_DIR)/prefix" --folder tests/repair/nodes --nodes 3

.PHONY: fabric-headers test-ofi test-psm3 test-verbs bench-fabric
test: test-ofi test-psm3 test-verbs
test-ofi: prefix
	@tests/need python3:python3 ip:iproute2 unshare:util-linux
	OUTRIGGER_FABRIC=ofi FI_PROVIDER=tcp tests/cases/run "$(CARGO_TARGET_DIR)/prefix" --folder tests/fabrics --nodes 3
	OUTRIGGER_FABRIC=ofi FI_PROVIDER=tcp tests/cases/run "$(CARGO_TARGET_DIR)/prefix" --folder tests/lanes/device --nodes 3
	OUTRIGGER_FABRIC=tcp tests/cases/run "$(CARGO_TARGET_DIR)/prefix" --folder tests/fabrics --nodes 3

# It makes namespaces, and so runs only for root.
test-psm3: prefix venv
	tests/fabrics/psm3 "$(CARGO_TARGET_DIR)/prefix" "$(CARGO_TARGET_DIR)/psm3"

# Cargo hands the conformance suite to the script, which runs it in the guest.
test-verbs: prefix
	$(CARGO) test --locked --workspace $(features) --test fabric \
		--config 'target."cfg(all())".runner = ["$(CURDIR)/tests/fabrics/verbs", "$(abspath $(CARGO_TARGET_DIR))/prefix"]'

.PHONY: test-models test-aarch64
test: test-models test-aarch64
# The model of the client's lock needs no flag, and so is among the tests of test-rust.
test-models: compiler
	RUSTFLAGS='--cfg loom' $(CARGO) test --locked --target-dir "$(CARGO_TARGET_DIR)/loom" --package outrigger-proto --lib models

test-aarch64: compiler
	tests/aarch64 "$(CARGO_TARGET_DIR)"

.PHONY: test-nfs bench-costs
test: test-nfs
test-nfs: prefix
	tests/files/nfs "$(CARGO_TARGET_DIR)/prefix" "$(CARGO_TARGET_DIR)/nfs"

# These are timed, and so no part of `make test`.
bench-costs: prefix
	@tests/need python3:python3 ip:iproute2 unshare:util-linux
	tests/cases/run "$(CARGO_TARGET_DIR)/prefix" --folder bench/costs
	OUTRIGGER_FABRIC=tcp tests/cases/run "$(CARGO_TARGET_DIR)/prefix" --folder bench/costs/lanes --nodes 2
	OUTRIGGER_FABRIC=ofi FI_PROVIDER=tcp tests/cases/run "$(CARGO_TARGET_DIR)/prefix" --folder bench/costs/lanes --nodes 2

bench-fabric: fabric-headers
	@tests/need fi_pingpong:libfabric-bin ss:iproute2 unshare:util-linux
	$(CARGO) build --locked --profile $(PROFILE) $(FABRICS:%=--features %) --package outrigger-fabric --example pingpong
	bench/fabric-latency "$(built)/examples/pingpong"

.PHONY: test-serving
test: test-serving
test-serving: prefix
	@tests/need systemd-analyze:systemd
	$(CARGO) test --locked --workspace $(features) --test jobs -- --ignored serving
	OUTRIGGER_TEST_STANDING=1 $(CARGO) test --locked --workspace $(features) --test api
	cd "$(CARGO_TARGET_DIR)" && export PATH="$$PWD/prefix/bin:$$PATH" OUTRIGGER_VENUE=test-$$$$ && \
		mpicc "$(CURDIR)/tests/serving/all_to_all.c" -o all_to_all && mpiexec -n 256 --timeout 600 ./all_to_all

test-examples: prefix examples
	examples/check "$(CARGO_TARGET_DIR)/prefix" "$(built)"

.PHONY: test-diagnosis
test: test-diagnosis
test-diagnosis: prefix
	@tests/need python3:python3 c++:g++ gfortran:gfortran gdb:gdb valgrind:valgrind strip:binutils
	tests/diagnosis/run "$(CARGO_TARGET_DIR)/prefix"

.PHONY: test-bench
test: test-bench
test-bench: prefix
	@tests/need python3:python3 unshare:util-linux
	bench/tests/jobs "$(CARGO_TARGET_DIR)/prefix"

test-python: prefix venv
	@tests/need '/usr/include/python3*/Python.h:python3-dev'
	tests/python/run "$(CARGO_TARGET_DIR)/prefix" "$(CARGO_TARGET_DIR)/mpi4py"

# The suites that need namespaces run only for root.
.PHONY: test-deploy
test: test-deploy
test-deploy: dist venv
	tests/deploy/run "$(CARGO_TARGET_DIR)"

venv:
	@python3 -c 'import ensurepip' 2>/dev/null || tests/need '/usr/lib/python3*/ensurepip:python3-venv'

# The files whose first line or name ends in an interpreter's name or in an extension.
scripts = $(shell git ls-files | xargs awk 'FNR == 1 && (/^#!.*$(1)$$/ || FILENAME ~ /\.$(2)$$/) { print FILENAME }')
linters = $(CARGO_TARGET_DIR)/linters/bin

lint: lint-layers lint-rust lint-shell lint-python

.PHONY: lint-layers
lint-layers:
	@tests/need python3:python3
	tests/layers-test
	tests/layers

lint-rust: fabric-headers
	@{ $(CARGO) fmt --version && $(CARGO) clippy --version; } >/dev/null || rustup component add rustfmt clippy
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets --all-features -- -D warnings
# No other package has code that is built only without a back end.
	$(CARGO) clippy --locked --package outrigger-fabric --all-targets -- -D warnings

lint-shell:
	@tests/need shellcheck:shellcheck
	shellcheck $(call scripts,sh,sh)

lint-python: $(linters)/mypy
	"$(linters)/ruff" check --no-cache $(call scripts,python3,py)
	"$(linters)/mypy" --strict --scripts-are-modules --cache-dir /dev/null $(filter-out deploy/spack/% tests/diagnosis/% tests/python/% tests/prebuilt/%,$(call scripts,python3,py))

$(linters)/mypy: | venv
	python3 -m venv "$(CARGO_TARGET_DIR)/linters"
	"$(linters)/pip" install --quiet 'ruff==0.17.*' 'mypy==2.5.*'

clean:
	$(CARGO) clean

# These fetch large packages or are timed, and so are no part of `make test`. OPENMPI is a prefix of Open MPI 4 or 5.
.PHONY: test-apps bench-languages
test-apps: prefix
	@tests/need ip:iproute2 unshare:util-linux /usr/bin/python3:python3
	tests/apps/run "$(CARGO_TARGET_DIR)/prefix" "$(CARGO_TARGET_DIR)/apps"

bench-languages: prefix
	@tests/need gfortran:gfortran python3:python3
	bench/languages/run "$(CARGO_TARGET_DIR)/prefix" "$(OPENMPI)"
