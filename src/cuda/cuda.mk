# The CUDA library's commands, for the top-level Makefile to include.
.PHONY: cuda test-cuda gpu-check

cuda:
	cmake -S . -B $(BUILD) -DNORMKIT_CUDA=ON $(CMAKE_FLAGS)
	cmake --build $(BUILD) --parallel $(JOBS) --target normkit_cuda -- --no-print-directory

# Needs neither a GPU nor nvcc.
test-cuda:
	cmake -S . -B $(BUILD) -DNORMKIT_CUDA_HARNESS=ON $(CMAKE_FLAGS)
	cmake --build $(BUILD) --parallel $(JOBS) --target harness_tests -- --no-print-directory
	ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure -R '^harness\.'

gpu-check:
	bench/gpu/check $(ARGS)
