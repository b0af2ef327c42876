// Copies many blocks in one launch: thread group N, of any size, copies table[N].
//
// clang makes cuda/copy_blocks.ptx from this (run cuda/regenerate after a change), and hiprtc
// compiles it at run time, so it includes nothing and uses nothing of one vendor's.

typedef unsigned long long Word;

struct Block {
    Word to, from, len;
};

struct alignas(16) Vector {
    Word low, high;
};

enum { VECTOR = sizeof(Vector), LOADS_IN_FLIGHT = 4 };

// The 8 bytes that start `bits` into `low`. Two left shifts, since one of 64 is undefined.
static __device__ inline Word straddle(Word low, Word high, unsigned bits) {
    return (low >> bits) | (high << 1 << (63 - bits));
}

// The 16 bytes that start `skew` bytes into `first`.
static __device__ inline Vector straddle(Vector first, Vector second, unsigned skew) {
    Word a = skew < 8 ? first.low : first.high;
    Word b = skew < 8 ? first.high : second.low;
    Word c = skew < 8 ? second.low : second.high;
    return Vector{straddle(a, b, skew % 8 * 8), straddle(b, c, skew % 8 * 8)};
}

// A skewed copy reads one vector more than it writes.
template <bool skewed>
static __device__ inline void copy_vectors(Vector *to, const Vector *from, unsigned count,
                                           unsigned skew) {
    for (unsigned start = threadIdx.x; start < count; start += LOADS_IN_FLIGHT * blockDim.x) {
        Vector first[LOADS_IN_FLIGHT] = {}, second[LOADS_IN_FLIGHT] = {};
#pragma unroll
        for (unsigned load = 0; load < LOADS_IN_FLIGHT; load++) {
            unsigned at = start + load * blockDim.x;
            if (at < count) {
                first[load] = from[at];
                if (skewed) second[load] = from[at + 1];
            }
        }
#pragma unroll
        for (unsigned load = 0; load < LOADS_IN_FLIGHT; load++) {
            unsigned at = start + load * blockDim.x;
            Vector value = skewed ? straddle(first[load], second[load], skew) : first[load];
            if (at < count) to[at] = Vector{value.low, value.high};
        }
    }
}

extern "C" __global__ void hmem_copy_blocks(const Block *table) {
    // The table is in host memory, so the group fetches its entry once, in one request.
    __shared__ Word entry[3];
#pragma unroll 1
    for (unsigned word = threadIdx.x; word < 3; word += blockDim.x) {
        entry[word] = ((const Word *)&table[blockIdx.x])[word];
    }
    __syncthreads();
    char *to = (char *)entry[0];
    const char *from = (const char *)entry[1];
    unsigned len = (unsigned)entry[2];

    // The body is whole vectors of the destination. Where the source is skewed against them, its
    // aligned vectors reach past the body at both ends, and must still lie inside the block.
    unsigned head = (unsigned)(0 - entry[0]) % VECTOR;
    unsigned skew = (unsigned)(entry[1] + head) % VECTOR;
    if (head < skew) head += VECTOR;
    unsigned overreach = (VECTOR - skew) % VECTOR;
    unsigned count = len > head + overreach ? (len - head - overreach) / VECTOR : 0;
    unsigned body = count * VECTOR;

    if (skew == 0) {
        copy_vectors<false>((Vector *)(to + head), (const Vector *)(from + head), count, 0);
    } else {
        copy_vectors<true>((Vector *)(to + head), (const Vector *)(from + head - skew), count, skew);
    }
#pragma unroll 1
    for (unsigned edge = threadIdx.x; edge < len - body; edge += blockDim.x) {
        unsigned at = edge < head ? edge : edge + body;
        to[at] = from[at];
    }
}
