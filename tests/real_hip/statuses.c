// Prints what a HIP answers to calls at the edges of its rules. `run` holds the emulator's own HIP against AMD's
// with it. Calls at which AMD's aborts are left out.
//
//     statuses LIBRARY

#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { NON_BLOCKING = 1, GLOBAL = 0, THREAD_LOCAL = 1, RELAXED = 2, TO_DEVICE = 1, TO_HOST = 2, NO_TIMING = 2 };

static void *library;
static uint64_t memory, stream, other_stream, graph;

// Every argument is a whole number or a pointer, so it goes in a register whatever its declared type.
static int call(const char *name, const uint64_t *a) {
    int (*function)(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t) = dlsym(library, name);
    return function(a[0], a[1], a[2], a[3], a[4]);
}

#define AT(place) ((uint64_t)(place))
#define SHOW(name, ...) printf("%s(%s): %d\n", #name, #__VA_ARGS__, call(#name, (uint64_t[5]){__VA_ARGS__}))

static void *allocate(void *unused) {
    uint64_t more = 0;
    SHOW(hipMalloc, AT(&more), 64);
    SHOW(hipFree, more);
    return unused;
}

static void *clear(void *unused) {
    SHOW(hipMemset, memory, 0, 64);
    return unused;
}

static void *synchronize(void *unused) {
    SHOW(hipDeviceSynchronize, 0);
    return unused;
}

static void *wait_for_other_stream(void *unused) {
    SHOW(hipStreamSynchronize, other_stream);
    return unused;
}

static void *meddle_when_relaxed(void *unused) {
    int mode = RELAXED;
    SHOW(hipThreadExchangeStreamCaptureMode, AT(&mode));
    printf("the thread's mode was %d\n", mode);
    return wait_for_other_stream(allocate(unused));
}

static void *ask(void *unused) {
    int status = -1;
    SHOW(hipStreamIsCapturing, 0, AT(&status));
    SHOW(hipStreamIsCapturing, stream, AT(&status));
    printf("the stream's capture is %d\n", status);
    return unused;
}

// Has `meddle` run during a capture, and then shows what has become of the stream.
static void capture_beside(int mode, void *(*meddle)(void *), int on_another_thread) {
    pthread_t thread;
    SHOW(hipStreamBeginCapture, stream, mode);
    if (on_another_thread) {
        pthread_create(&thread, NULL, meddle, NULL);
        pthread_join(thread, NULL);
    } else {
        meddle(NULL);
    }
    SHOW(hipStreamEndCapture, stream, AT(&graph));
    SHOW(hipStreamEndCapture, stream, AT(&graph));
    SHOW(hipMemsetAsync, memory, 0, 64, stream);
    SHOW(hipStreamSynchronize, stream);
    SHOW(hipStreamBeginCapture, stream, THREAD_LOCAL);
    SHOW(hipStreamEndCapture, stream, AT(&graph));
    SHOW(hipStreamSynchronize, stream);
}

static void memory_rules(void) {
    char *pages = aligned_alloc(4096, 8192);
    uint64_t address;
    SHOW(hipMalloc, AT(&address), 0);
    SHOW(hipMalloc, AT(&address), 1ull << 50);
    SHOW(hipFree, 0);
    SHOW(hipFree, AT(pages));
    SHOW(hipHostMalloc, AT(&address), 64, 0xc0000000);
    SHOW(hipHostMalloc, AT(&address), 64, 0x80000000);
    SHOW(hipHostFree, address);
    SHOW(hipHostRegister, AT(pages), 0, 0);
    SHOW(hipHostGetDevicePointer, AT(&address), AT(pages), 0);
    SHOW(hipHostUnregister, AT(pages));
    SHOW(hipHostRegister, AT(pages + 8), 100, 10);
    SHOW(hipHostGetDevicePointer, AT(&address), AT(pages + 107), 0);
    SHOW(hipHostGetDevicePointer, AT(&address), AT(pages + 108), 0);
    SHOW(hipMemcpyAsync, memory, AT(pages + 8), 101, TO_DEVICE, stream);
    SHOW(hipHostUnregister, AT(pages + 8));
    SHOW(hipMemcpyAsync, AT(pages), memory + 4000, 97, TO_HOST, stream);
    SHOW(hipMemcpyAsync, AT(pages), memory, 0, TO_HOST, stream);
    SHOW(hipMemsetAsync, memory + 4000, 0, 97, stream);
    SHOW(hipMemsetAsync, AT(pages), 0, 64, stream);
}

static void event_rules(void) {
    uint64_t timed, untimed;
    float milliseconds;
    SHOW(hipEventCreateWithFlags, AT(&timed), 0);
    SHOW(hipEventCreateWithFlags, AT(&untimed), NO_TIMING);
    SHOW(hipEventElapsedTime, AT(&milliseconds), timed, timed);
    SHOW(hipEventRecord, timed, stream);
    SHOW(hipEventRecord, untimed, stream);
    SHOW(hipStreamSynchronize, stream);
    SHOW(hipEventElapsedTime, AT(&milliseconds), timed, timed);
    SHOW(hipEventElapsedTime, AT(&milliseconds), timed, untimed);
}

int main(int count, char **arguments) {
    if (count != 2 || !(library = dlopen(arguments[1], RTLD_NOW))) return fputs("it takes a HIP library\n", stderr), 1;
    SHOW(hipInit, 0);
    SHOW(hipSetDevice, 1);
    SHOW(hipSetDevice, 0);
    SHOW(hipStreamCreateWithFlags, AT(&stream), 7);
    SHOW(hipStreamCreateWithFlags, AT(&stream), NON_BLOCKING);
    SHOW(hipMalloc, AT(&memory), 4096);
    memory_rules();
    event_rules();
    SHOW(hipStreamBeginCapture, 0, THREAD_LOCAL);
    SHOW(hipStreamCreateWithFlags, AT(&other_stream), NON_BLOCKING);
    capture_beside(THREAD_LOCAL, allocate, 1);
    capture_beside(THREAD_LOCAL, clear, 1);
    capture_beside(THREAD_LOCAL, synchronize, 1);
    capture_beside(THREAD_LOCAL, clear, 0);
    capture_beside(THREAD_LOCAL, wait_for_other_stream, 0);
    capture_beside(GLOBAL, allocate, 1);
    capture_beside(GLOBAL, wait_for_other_stream, 1);
    capture_beside(GLOBAL, meddle_when_relaxed, 1);
    capture_beside(GLOBAL, ask, 1);
    // This one is blocking.
    SHOW(hipStreamCreateWithFlags, AT(&stream), 0);
    capture_beside(GLOBAL, ask, 1);
    SHOW(hipGraphCreate, AT(&graph), 1);
    SHOW(hipGraphCreate, AT(&graph), 0);
    SHOW(hipGraphDestroy, graph);
    SHOW(hipGraphDestroy, graph);
}
