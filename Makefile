# Everyday commands. CMake does the building, into $(BUILD).
BUILD ?= build
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
CMAKE_FLAGS ?=

.PHONY: all test test-large fuzz coverage mutants analyze demo bench test-python clean

all:
	cmake -S . -B $(BUILD) $(CMAKE_FLAGS)
	cmake --build $(BUILD) --parallel $(JOBS) -- --no-print-directory

test: all
	ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure

test-large:
	cmake -S . -B $(BUILD) $(CMAKE_FLAGS)
	cmake --build $(BUILD) --parallel $(JOBS) --target test_large -- --no-print-directory
	$(BUILD)/tests/test_large --verbose

fuzz:
	tests/fuzz/run calls -max_total_time=600 $(ARGS)
	tests/fuzz/run npy -max_total_time=600 $(ARGS)

coverage:
	JOBS=$(JOBS) tests/coverage $(CMAKE_FLAGS)

mutants:
	JOBS=$(JOBS) tests/mutants/run $(ARGS)

analyze:
	TIDY_FLAGS="$(addprefix --extra-arg=,-Xclang -analyzer-config -Xclang max-nodes=225000)" \
	    .ci/steps/20-lint

# Its build leaves out what the demo does not call, which is most of the compile time.
DEMO_LEAVES_OUT = BACKWARD F16 BF16 QUANTIZED LRN
demo:
	cmake -S . -B $(BUILD)/demo $(DEMO_LEAVES_OUT:%=-DNORMKIT_WITH_%=OFF) $(CMAKE_FLAGS)
	cmake --build $(BUILD)/demo --parallel $(JOBS) --target normkit_demo -- --no-print-directory
	$(BUILD)/demo/normkit_demo examples/demo/data

bench:
	bench/run $(ARGS)

test-python:
	python/run-tests $(ARGS)

include src/cuda/cuda.mk

clean:
	rm -rf $(BUILD)
