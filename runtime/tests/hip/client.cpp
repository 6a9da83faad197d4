// Uses the emulator's shared library through HIP's own headers, so that its numbers are checked by name.
// It prints an assertion for each status that the emulator has, which the caller compiles.

#include <hip/hip_runtime_api.h>

#include <cassert>
#include <cstdio>
#include <cstring>

static int attribute(hipDeviceAttribute_t name) {
    int value = -1;
    assert(hipDeviceGetAttribute(&value, name, 0) == hipSuccess);
    return value;
}

int main() {
    hipDeviceProp_t device;
    assert(hipGetDeviceProperties(&device, 0) == hipSuccess);
    assert(!strcmp(device.name, "Emulated mi300a") && !strcmp(device.gcnArchName, "gfx942:sramecc+:xnack-"));
    assert(device.totalGlobalMem == 512 << 20 && device.maxThreadsDim[2] == 1024 && device.maxGridSize[2] == 65535);
#define BOTH(field, name, value) assert(device.field == value && attribute(hipDeviceAttribute##name) == value)
    BOTH(integrated, Integrated, 1);
    BOTH(canMapHostMemory, CanMapHostMemory, 1);
    BOTH(pageableMemoryAccess, PageableMemoryAccess, 0);
    BOTH(warpSize, WarpSize, 64);
    BOTH(multiProcessorCount, MultiprocessorCount, 228);
    BOTH(l2CacheSize, L2CacheSize, 1 << 20);
    BOTH(sharedMemPerBlock, MaxSharedMemoryPerBlock, 65536);
    BOTH(maxThreadsPerBlock, MaxThreadsPerBlock, 1024);
    BOTH(maxGridSize[0], MaxGridDimX, 0x7fffffff);

    static int numbers[4] = {1, 2, 3, 4};
    int* alias;
    hipStream_t stream;
    hipGraph_t graph;
    hipGraphExec_t replay;
    assert(hipHostRegister(numbers, sizeof numbers, hipHostRegisterMapped) == hipSuccess);
    assert(hipHostRegister(numbers + 1, 4, 0) == hipErrorHostMemoryAlreadyRegistered);
    assert(hipHostGetDevicePointer((void**)&alias, numbers, 0) == hipSuccess);
    assert(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking) == hipSuccess);
    assert(hipStreamBeginCapture(stream, hipStreamCaptureModeThreadLocal) == hipSuccess);
    assert(hipMemcpyAsync(alias, alias + 2, 8, hipMemcpyDeviceToDevice, stream) == hipSuccess);
    assert(hipStreamEndCapture(stream, &graph) == hipSuccess);
    assert(hipGraphInstantiate(&replay, graph, nullptr, nullptr, 0) == hipSuccess);
    assert(hipGraphLaunch(replay, stream) == hipSuccess && numbers[1] == 2);
    assert(hipStreamSynchronize(stream) == hipSuccess && numbers[1] == 4);

    puts("#include <hip/hip_runtime_api.h>");
    for (int code = 0; code < 1024; code++) {
        const char* name = hipGetErrorName((hipError_t)code);
        if (strcmp(name, "hipErrorUnknown")) printf("static_assert(%s == %d);\n", name, code);
    }
}
