// Notices, on the card, that tensors have changed. runtime/sentry.py launches it, with a row of
// blocks for each tensor. In one turn they read every n-th line of it, where n is its `turns`.

typedef unsigned long long u64;

constexpr int THREADS = 512;  // each loads 16 bytes
constexpr int LINE = 4;       // the threads that read neighbouring bytes

struct Span { unsigned char *start, *end; u64 turns; };
struct Spans { Span of[128]; };
struct Outputs { Span of[16]; };

extern "C" __device__ int cudaGraphLaunch(u64 graph, u64 stream);
constexpr u64 TAIL_LAUNCH = 1ull << 56;  // cudaStreamGraphTailLaunch

// `state` has a flag, and then `width` words for each block: its next turn, and each turn's sum.
__device__ u64* words_of_block(u64* state, u64 width) {
  return state + 1 + (blockIdx.y * gridDim.x + blockIdx.x) * width;
}

__device__ u64 mixed(u64 x) {
  x = (x ^ x >> 32) * 0x9e3779b97f4a7c15ull;
  x = (x ^ x >> 29) * 0xbf58476d1ce4e5b9ull;
  return x ^ x >> 32;
}

__device__ u64 hash_of_16_bytes(const Span& span, const unsigned char* at) {
  u64 hash = mixed(threadIdx.x + 1);
  if (at >= span.start && at + 16 <= span.end) {
    ulonglong2 words = *(const ulonglong2*)at;
    return mixed(mixed(hash + words.x) + words.y);
  }
  for (const unsigned char* byte = at; byte < at + 16 && byte < span.end; byte++)
    if (byte >= span.start) hash = mixed(hash + *byte);
  return hash;
}

// Every thread gets the block's sum.
__device__ u64 sum_of_turn(const Span& span, u64 turn) {
  __shared__ u64 of_warp[THREADS / 32];
  u64 line = (blockIdx.x * THREADS + threadIdx.x) / LINE * span.turns + turn;
  const unsigned char* base = span.start - u64(span.start) % 16;
  u64 sum = hash_of_16_bytes(span, base + 16 * (line * LINE + threadIdx.x % LINE));
  for (int lanes = 16; lanes; lanes /= 2) sum += __shfl_xor_sync(~0u, sum, lanes);
  __syncthreads();
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = sum;
  __syncthreads();
  sum = 0;
  for (int warp = 0; warp < THREADS / 32; warp++) sum += of_warp[warp];
  return sum;
}

// A block that has found a change keeps its turn, and so finds it at every later call.
__device__ bool has_changed(const Span& span, u64* words) {
  __shared__ u64 turn;  // read once, since a call on another stream may move it
  if (threadIdx.x == 0) turn = span.turns > 1 ? words[0] : 0;
  __syncthreads();
  u64 expected = words[1 + turn];
  if (sum_of_turn(span, turn) != expected) return true;
  if (threadIdx.x == 0) words[0] = turn + 1 < span.turns ? turn + 1 : 0;
  return false;
}

extern "C" __global__ void remember(const __grid_constant__ Spans spans, u64* state, u64 width) {
  const Span span = spans.of[blockIdx.y];
  u64* words = words_of_block(state, width);
  if (threadIdx.x == 0) state[0] = words[0] = 0;
  for (u64 turn = blockIdx.z; turn < span.turns; turn += gridDim.z) {
    u64 sum = sum_of_turn(span, turn);
    if (threadIdx.x == 0) words[1 + turn] = sum;
  }
}

// The graph runs once this kernel has ended, and before whatever the stream holds next.
extern "C" __global__ void run_if_changed(const __grid_constant__ Spans spans, u64* state,
                                          u64 width, u64 graph) {
  if (!has_changed(spans.of[blockIdx.y], words_of_block(state, width))) return;
  if (threadIdx.x == 0 && !atomicExch(state, 1ull) && cudaGraphLaunch(graph, TAIL_LAUNCH)) __trap();
}

extern "C" __global__ void spoil_if_changed(const __grid_constant__ Spans spans, u64* state,
                                            u64 width, const __grid_constant__ Outputs outputs,
                                            int* alarm) {
  if (!has_changed(spans.of[blockIdx.y], words_of_block(state, width))) return;
  if (threadIdx.x == 0) *alarm = 1;
  for (const Span& output : outputs.of)
    for (unsigned char* byte = output.start + threadIdx.x; byte < output.end; byte += THREADS)
      *byte = 0xff;  // NaN in every floating type
}
