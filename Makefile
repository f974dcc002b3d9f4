# `make X` installs what X needs, then runs the task of that name in Makefile.toml.

export PATH := $(CURDIR)/target/tools/bin:$(PATH)

TASKS := build libskelf fuzz demo lint test linux-test qemu-test dpdk-test package-test image-test bench bench-full image dist

.PHONY: $(TASKS)
$(TASKS):
	@tools/setup.sh $@
	@cargo make $@
