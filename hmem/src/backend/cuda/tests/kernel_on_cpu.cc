// Runs the kernel's own source on the CPU, for every pair of alignments, and checks each access.
// Built with -fsanitize=kernel-address, which calls the hooks below before a load or store.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct {
    unsigned x;
} threadIdx, blockIdx, blockDim;

// A group's threads run one by one, twice: up to the barrier, and then through it.
static bool barrier_is_open;
#define __syncthreads() if (!barrier_is_open) return
#define __shared__ static
#define __device__
#define __global__
#include "../../copy_blocks.cu"

#define UNCHECKED __attribute__((no_sanitize("kernel-address"), noinline))

enum { LONGEST = 64 << 10, GUARD = 64 };
alignas(16) static char source[LONGEST + 3 * GUARD], target[sizeof source];
static Block block;
static volatile Word stored;  // the optimiser does not see the calls to the hooks

UNCHECKED static void require(bool holds, const char *what) {
    if (holds) return;
    printf("%s: to %% 16 = %llu, from %% 16 = %llu, %llu bytes, %u threads\n", what, block.to % 16,
           block.from % 16, block.len, blockDim.x);
    exit(1);
}

UNCHECKED static void access(void *at, Word len, bool is_store) {
    Word address = (Word)at;
    bool in_source = address - (Word)source < sizeof source;
    bool in_target = address - (Word)target < sizeof target;
    if (!in_source && !in_target) return;
    Word start = is_store ? block.to : block.from;
    require(address >= start && address + len <= start + block.len, "an access outside the block");
    if (is_store) stored = stored + len;
}

#define HOOKS(name, len, ...) \
    extern "C" UNCHECKED void __asan_load##name##_noabort(__VA_ARGS__) { access(at, len, false); } \
    extern "C" UNCHECKED void __asan_store##name##_noabort(__VA_ARGS__) { access(at, len, true); }
HOOKS(1, 1, void *at)
HOOKS(2, 2, void *at)
HOOKS(4, 4, void *at)
HOOKS(8, 8, void *at)
HOOKS(16, 16, void *at)
HOOKS(N, len, void *at, long len)
extern "C" void __asan_handle_no_return() {}

UNCHECKED static void check(unsigned to_offset, unsigned from_offset, unsigned len) {
    char *to = target + GUARD + to_offset, *from = source + GUARD + from_offset;
    memset(to, 0, len);
    block = Block{(Word)to, (Word)from, len};
    stored = 0;
    for (int pass = 0; pass < 2; pass++) {
        barrier_is_open = pass;
        for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++) hmem_copy_blocks(&block);
    }
    require(stored == len, "not one store for each byte");
    require(memcmp(to, from, len) == 0, "wrong bytes");
}

UNCHECKED int main() {
    for (char &byte : source) byte = 1 + rand() % 255;
    const unsigned group_sizes[] = {1, 2, 33, 128}, long_lens[] = {4096, 8209, LONGEST};
    for (unsigned threads : group_sizes) {
        blockDim.x = threads;
        for (unsigned offsets = 0; offsets < 256; offsets++) {
            for (unsigned len = 1; len <= 130; len++) check(offsets / 16, offsets % 16, len);
            for (unsigned len : long_lens) check(offsets / 16, offsets % 16, len);
        }
    }
}
