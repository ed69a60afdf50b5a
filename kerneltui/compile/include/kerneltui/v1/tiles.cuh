// What the main loops of every GPU share: operands, jobs, masks, and the epilogue's tile.
#ifndef KT_V1_TILES
#define KT_V1_TILES
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#error the main loops need sm_80 or newer
#endif
#include <kerneltui/v1/vec.cuh>

namespace kerneltui::v1 {
namespace detail {

template <class T> __device__ T& some();
template <class F, class... Args>
__host__ __device__ constexpr auto can_call(int) -> decltype(some<F>()(some<Args>()...), true) {
  return true;
}
template <class F, class... Args> __host__ __device__ constexpr bool can_call(...) { return false; }
template <class F, class... Args> constexpr bool takes = can_call<F, Args...>(0);

// A hook that was not given.
struct Nothing {};

// 64 rows of 128 bytes, swizzled as TMA and wgmma do. Rows run on into the boxes that follow.
struct Box {
  uint4 chunks[64 * 8];

  KT_FN uint4* at(int row, int chunk) {
    return reinterpret_cast<uint4*>(this) + row * 8 + (chunk ^ row % 8);
  }
};

// The registers of a product's first operand: 16 rows from `row`, and the step's 32 bytes of K.
template <bool TRANSPOSED> KT_FN void read_a(uint32_t* to, Box* boxes, int row, int step) {
  const int lane = threadIdx.x % 32;
  if constexpr (TRANSPOSED)
    ldmatrix_x4_trans(to, boxes[row / 64].at(16 * step + lane / 16 * 8 + lane % 8,
                                             row % 64 / 8 + lane / 8 % 2));
  else
    ldmatrix_x4(to, boxes->at(row + lane % 16, 2 * step + lane / 16));
}

// Starts to fill the first ROWS rows of a box from `source(row, col)`, which gives the address or
// the values of 16 bytes. What lies outside `rows` × `cols` becomes zeros.
template <class T, int THREADS, int ROWS = 64, class Source>
KT_FN void copy_box(Box& box, Source source, int row0, int col0, int rows, int cols) {
  constexpr int COUNT = 16 / sizeof(T);
  const int thread = threadIdx.x % THREADS, col = col0 + thread % 8 * COUNT;
#pragma unroll
  for (int first = 0; first < ROWS; first += THREADS / 8) {
    const int row = row0 + first + thread / 8;
    const bool inside = row < rows && col < cols;
    uint4* to = box.at(first + thread / 8, thread % 8);
    // Clamped and not skipped, so that the loads of several turns can be in flight together.
    auto got = source(min(row, rows - 1), col < cols ? col : 0);
    if constexpr (same<decltype(got), Vec<COUNT>>) {
#pragma unroll
      for (int i = 0; i < COUNT; ++i) {
        if constexpr (same<T, float>) got[i] = __uint_as_float(cvt_rna_tf32(got[i]));
        if (!inside || (cols % COUNT && col + i >= cols)) got[i] = 0.f;
      }
      store(reinterpret_cast<T*>(to), got);
    } else {
      static_assert(same<decltype(got), const T*> || same<decltype(got), T*>,
                    "an operand gives a pointer to the main loop's type, or a Vec<16 / sizeof(T)>");
      const int bytes = cols % COUNT ? min(cols - col, COUNT) * sizeof(T) : 16;
      cp_async_partial(to, got, inside && got ? bytes : 0);
    }
  }
}

}  // namespace detail

/// An operand in global memory. Its rows are `stride` elements apart, and aligned to 16 bytes.
template <class T> KT_FN auto matrix(const T* data, size_t stride, size_t batch_stride = 0) {
  return [=](int batch, int row, int col) { return data + batch * batch_stride + row * stride + col; };
}

namespace detail {

// One source of a product's operand. sm90.cuh adds tensor maps.
template <class Source> struct Operand {
  static constexpr bool is_transposed = false, is_tma = false;
  Source source;

  template <class T, int THREADS>
  KT_FN void copy(Box& box, int batch, int row0, int col0, int rows, int cols) const {
    static_assert(takes<const Source, int, int> || takes<const Source, int, int, int>,
                  "an operand is a kt::matrix, a function of (row, k), or a kt::TensorMap in kt::sm90");
    auto read = [&](int row, int col) {
      if constexpr (takes<const Source, int, int>) return source(row, col);
      else return source(batch, row, col);
    };
    copy_box<T, THREADS>(box, read, row0, col0, rows, cols);
  }
};

template <class Plain> struct Transposed : Plain {
  static constexpr bool is_transposed = true;
};

template <class Gate, class Up, class Combine> struct Gated {
  static_assert(Gate::is_transposed == Up::is_transposed && Gate::is_tma == Up::is_tma,
                "gate and up must be operands of one kind");
  static constexpr bool is_transposed = Gate::is_transposed, is_tma = Gate::is_tma;
  Gate gate;
  Up up;
  Combine combine;
};

template <class B> constexpr bool is_gated = false;
template <class G, class U, class C> constexpr bool is_gated<Gated<G, U, C>> = true;

// Holds by value what a caller may have passed as a temporary.
template <class Source> struct Wrap {
  static KT_FN Operand<Source> of(const Source& source) { return {source}; }
};
template <class Plain> struct Wrap<Transposed<Plain>> {
  static KT_FN auto of(const Transposed<Plain>& operand) { return operand; }
};
template <class G, class U, class C> struct Wrap<Gated<G, U, C>> {
  static KT_FN auto of(const Gated<G, U, C>& operand) { return operand; }
};
template <class Source> KT_FN auto operand(const Source& source) { return Wrap<Source>::of(source); }

// Calls f(source, box, its first row within the tile) for each box of an operand.
template <int BOXES, class Any, class F> KT_FN void for_boxes(const Any& operand, F f) {
#pragma unroll
  for (int i = 0; i < BOXES; ++i) {
    if constexpr (!is_gated<Any>) f(operand, i, 64 * i);
    else if (i < BOXES / 2) f(operand.gate, i, 64 * i);
    else f(operand.up, i, 64 * (i - BOXES / 2));
  }
}

// Starts to copy one slab of an operand, with a block's or a warpgroup's threads.
template <class T, int THREADS, int BOXES, class Any>
KT_FN void copy_slab(Box (&boxes)[BOXES], const Any& operand, int batch, int row0, int rows, int k,
                     int k_end) {
  for_boxes<BOXES>(operand, [&](const auto& source, int box, int row) {
    if constexpr (Any::is_transposed)
      source.template copy<T, THREADS>(boxes[box], batch, k, row0 + row, k_end, rows);
    else
      source.template copy<T, THREADS>(boxes[box], batch, row0 + row, k, rows, k_end);
  });
}

}  // namespace detail

/// An operand of half or bf16 that is stored as [K, rows], such as B in `A @ B`.
template <class Operand> KT_FN auto transposed(const Operand& stored) {
  return detail::Transposed<decltype(detail::operand(stored))>{detail::operand(stored)};
}

/// Two matrices as `b`. combine(row, col, g, u) merges their products, and is called as a function
/// of `map` is. So the epilogue's tile is TILE_N / 2 wide, and N counts the rows of one matrix.
template <class Gate, class Up, class Combine>
KT_FN auto gated(const Gate& gate, const Up& up, Combine combine) {
  using namespace detail;
  return Gated<decltype(operand(gate)), decltype(operand(up)), Combine>{operand(gate), operand(up),
                                                                        combine};
}

/// Of a Gemm. `splits` divides K among blocks, and the epilogue then sees partial sums.
struct Shape { int m, n, k, batches = 1, splits = 1; };

/// One tile, from (row, col), of a product that ends at `rows` × `cols`. `col` is a multiple of the
/// tile's width, and a job with row >= rows is skipped. K's ends are multiples of 128 bytes, or its end.
struct Job { int row, col, rows, cols, k_begin, k_end, batch = 0, split = 0; };

/// Of an Attention. `heads` is a multiple of `kv_heads`.
struct Heads { int batches, heads, kv_heads, queries, keys; };

// The default lets every query see every key.
struct Mask {
  bool is_causal = false;
  int offset = 0, window = 0;
};

/// Query i sees the keys up to i + offset, or the last `window` of those. is_causal=True is causal().
KT_FN Mask causal(int offset = 0, int window = 0) { return {true, offset, window}; }

namespace detail {

// A value for each of a thread's rows, which lie 0, 8, 64 and 72 rows below its first.
template <int ROW_TILES> struct PerRow {
  float values[2 * ROW_TILES];
  int first;

  KT_FN float operator[](int row) const {
    float value = values[0];
#pragma unroll
    for (int i = 1; i < 2 * ROW_TILES; ++i)
      if (row - first >= i / 2 * 64 + i % 2 * 8) value = values[i];
    return value;
  }
};

// A tile of 16-bit results that waits in registers, so that it can leave behind other work.
template <int ROW_TILES, int WIDTH> struct Outbox {
  static constexpr int parts = cdiv(WIDTH, 64);
  uint32_t pairs[ROW_TILES][WIDTH / 4];
  bool is_full = false;
  uint16_t* to;  // for the thread's first 8 values
  size_t stride;
  int rows, cols = WIDTH;  // that lie inside the result, counted from `to`

  KT_FN void send(int part) {
#pragma unroll
    for (int i = 0; i < 2 * ROW_TILES; ++i)
#pragma unroll
      for (int col = 64 * part; col < 64 * part + 64 && col + 32 <= WIDTH; col += 32) {
        const uint32_t* first = pairs[i / 2] + col / 4 + i % 2;
        uint32_t spread[4] = {first[0], first[2], first[4], first[6]};
        const uint4 adjacent = quad_transpose(spread);
        const int row = i / 2 * 64 + i % 2 * 8;
        if (row < rows && col < cols) *reinterpret_cast<uint4*>(to + row * stride + col) = adjacent;
      }
  }
  KT_FN void flush() {
    if (!is_full) return;
#pragma unroll
    for (int part = 0; part < parts; ++part) send(part);
    is_full = false;
  }
};

}  // namespace detail

/// What an epilogue is given: float sums in registers. All threads call each method together. A
/// function takes (int row, int col, float v), with rows and columns of the whole result, never out
/// of bounds. If the columns are even in number it may take a Vec<2> of col and col + 1 instead,
/// which loads faster: `v + kt::load<2>(bias + col)`.
template <int ROW_TILES, int WIDTH> struct Tile {
  float sums[ROW_TILES][WIDTH / 2];
  /// `col` is the tile's first column.
  int batch, head, split, col;
  /// After an Attention, lse[row] is the log of the softmax's sum.
  detail::PerRow<ROW_TILES> lse;
  int first_row, rows, cols;
  detail::Outbox<ROW_TILES, WIDTH>* outbox = nullptr;

  /// v = f(row, col, v). It may be called again for an edge, so it must not write memory.
  template <class F> KT_FN void map(F f) {
    visit([&](int r, int i) {
      if constexpr (detail::takes<F, int, int, float>) {
        sums[r][i] = f(row_within(r, i), col_within(i, 1), sums[r][i]);
        sums[r][i + 1] = f(row_within(r, i), col_within(i + 1, 1), sums[r][i + 1]);
      } else {
        put(r, i, f(row_within(r, i), col_within(i, 2), pair(r, i)));
      }
    });
  }

  /// Likewise f(row, col, float& v, float& w), with w at col + APART, in groups of 2 * APART, as
  /// for RoPE. Write `tile.template map_pairs<64>(f)`.
  template <int APART, class F> KT_FN void map_pairs(F f) {
    static_assert(APART % 8 == 0 && WIDTH % (2 * APART) == 0, "the tile must hold whole groups");
    visit([&](int r, int i) {
      if (i / 4 * 8 % (2 * APART) >= APART) return;
#pragma unroll
      for (int j = i; j < i + 2; ++j)
        f(row_within(r, j), col_within(j, 1 + APART), sums[r][j], sums[r][j + APART / 2]);
    });
  }

  /// To out[row * stride + col], of any type. It may land as late as the kernel's end.
  template <class T> KT_FN void store(T* out, size_t stride) {
    if constexpr (detail::is_half<T> && WIDTH % 32 == 0) {
      if (stride % 8 == 0 && cols % 8 == 0) {
        if (outbox) return outbox->flush(), post(*outbox, out, stride);
        detail::Outbox<ROW_TILES, WIDTH> now;
        return post(now, out, stride), now.flush();
      }
    }
    if (stride % 2 == 0 && cols % 2 == 0)
      each([&](int row, int col, Vec<2> v) { v1::store(out + row * stride + col, v); });
    else
      each([&](int row, int col, float v) { out[row * stride + col] = T(v); });
  }

  /// f(row, col, v) exactly once for each value: for atomics, and for other layouts.
  template <class F> KT_FN void each(F f) const {
    visit([&](int r, int i) {
      if (row_of(r, i) >= rows || !has_col(i)) return;
      if constexpr (detail::takes<F, int, int, float>) {
        f(row_of(r, i), col_of(i), sums[r][i]);
        if (cols % 2 == 0 || has_col(i + 1)) f(row_of(r, i), col_of(i + 1), sums[r][i + 1]);
      } else {
        f(row_of(r, i), col_of(i), pair(r, i));
      }
    });
  }

  /// Sums f(row, col, float v) over this tile's columns. Read the result as total[row], within a
  /// function of this tile. Also row_max.
  template <class F> KT_FN auto row_sum(F f) const { return reduce(f, detail::Add{}, 0.f); }
  template <class F> KT_FN auto row_max(F f) const { return reduce(f, detail::Max{}, -INFINITY); }

  /// f(row) exactly once for each row.
  template <class F> KT_FN void each_row(F f) const {
#pragma unroll
    for (int i = 0; i < 2 * ROW_TILES; ++i)
      if (threadIdx.x % 4 == 0 && row_of(i / 2, 2 * i) < rows) f(row_of(i / 2, 2 * i));
  }

  // The rest is for the main loops. Element i of row tile r is laid out as wgmma leaves it.
  KT_FN void place(const Job& job, int warp_row) {
    batch = job.batch, head = 0, split = job.split, col = job.col, rows = job.rows, cols = job.cols;
    first_row = job.row + warp_row + threadIdx.x % 32 / 4;
  }
  template <class F> KT_FN void visit(F f) const {
#pragma unroll
    for (int r = 0; r < ROW_TILES; ++r)
#pragma unroll
      for (int i = 0; i < WIDTH / 2; i += 2) f(r, i);
  }
  KT_FN int row_of(int r, int i) const { return first_row + 64 * r + i / 2 % 2 * 8; }
  KT_FN int col_of(int i) const { return col + int(threadIdx.x % 4 * 2) + (i / 4 * 8 + i % 2); }
  KT_FN bool has_col(int i) const { return cols % WIDTH == 0 || col_of(i) < cols; }
  KT_FN int row_within(int r, int i) const { return min(row_of(r, i), rows - 1); }
  KT_FN int col_within(int i, int reach) const { return has_col(i) ? col_of(i) : cols - reach; }
  KT_FN Vec<2> pair(int r, int i) const { return {sums[r][i], sums[r][i + 1]}; }
  KT_FN void put(int r, int i, Vec<2> v) { sums[r][i] = v[0], sums[r][i + 1] = v[1]; }

  template <class F, class Op> KT_FN auto reduce(F f, Op op, float identity) const {
    detail::PerRow<ROW_TILES> result;
    result.first = first_row;
#pragma unroll
    for (int row = 0; row < 2 * ROW_TILES; ++row) {
      float total = identity;
#pragma unroll
      for (int j = 0; j < WIDTH / 4; ++j) {
        const int r = row / 2, i = j / 2 * 4 + row % 2 * 2 + j % 2;
        const float v = f(row_within(r, i), col_within(i, 1), sums[r][i]);
        total = op(total, has_col(i) ? v : identity);
      }
      result.values[row] = quad_reduce(total, op);
    }
    return result;
  }

  template <class T> KT_FN void post(detail::Outbox<ROW_TILES, WIDTH>& box, T* out, size_t stride) {
    visit([&](int r, int i) { box.pairs[r][i / 2] = pack<T>(sums[r][i], sums[r][i + 1]); });
    const int first_col = col + threadIdx.x % 4 * 8;
    box.to = reinterpret_cast<uint16_t*>(out) + first_row * stride + first_col;
    box.is_full = true, box.stride = stride, box.rows = rows - first_row;
    box.cols = cols % WIDTH == 0 ? WIDTH : cols - first_col;
  }
};

namespace detail {

template <class T, int TILE_N, class A, class B> struct Product {
  static_assert(!is_gated<A>, "only b can be gated");
  static_assert(sizeof(T) == 2 || !(A::is_transposed || B::is_transposed),
                "only half and bf16 can be transposed; repack the operand in an earlier launch");
  static_assert(!same<T, int8_t> && !same<T, uint8_t>, "Gemm sums floats; for integers, use wgmma or mma_sync");
  static_assert(TILE_N % (is_gated<B> ? 128 : 64) == 0 && TILE_N <= 256,
                "TILE_N is 64, 128, 192 or 256, and 128 or 256 for a gated product");
  static constexpr int width = is_gated<B> ? TILE_N / 2 : TILE_N, depth = 128 / sizeof(T);

  // An empty split still takes one slab, of zeros.
  static KT_FN int slabs(const Job& job) { return max(cdiv(job.k_end - job.k_begin, depth), 1); }

  static KT_FN int count(Shape shape, int height) {
    return cdiv(shape.m, height) * cdiv(shape.n, width) * shape.batches * shape.splits;
  }

  static KT_FN Job job(Shape shape, int height, int index) {
    const int down = cdiv(shape.m, height), across = cdiv(shape.n, width);
    const int layer = shape.batches * shape.splits > 1 ? index / (down * across) : 0;
    const int2 tile = banded_tile(index - layer * down * across, down, across);
    const int split = layer % shape.splits, share = cdiv(shape.k, depth * shape.splits) * depth;
    return {tile.y * height, tile.x * width, shape.m, shape.n, split * share,
            min(split * share + share, shape.k), layer / shape.splits, split};
  }

  template <int ROW_TILES>
  static KT_FN auto tile(const float (&sums)[ROW_TILES][TILE_N / 2], const B& b, const Job& job,
                         int warp_row) {
    Tile<ROW_TILES, width> tile;
    tile.place(job, warp_row);
    tile.visit([&](int r, int i) {
      Vec<2> v = {sums[r][i], sums[r][i + 1]};
      if constexpr (is_gated<B>) {
        const Vec<2> up = {sums[r][i + width / 2], sums[r][i + width / 2 + 1]};
        const int row = tile.row_within(r, i);
        if constexpr (takes<decltype(b.combine), int, int, float, float>)
          v = {b.combine(row, tile.col_within(i, 1), v[0], up[0]),
               b.combine(row, tile.col_within(i + 1, 1), v[1], up[1])};
        else
          v = b.combine(row, tile.col_within(i, 2), v, up);
      }
      tile.put(r, i, v);
    });
    return tile;
  }
};

// The fewest workers that finish in as many rounds as all of them would. They share L2 better.
KT_FN int fewest_workers(int jobs, int available) { return cdiv(jobs, max(cdiv(jobs, available), 1)); }

// One tile of queries, and the tiles of keys that it sees.
struct Strip {
  int batch, head, kv_head, query, first, steps;
};

template <class T, int DIM, int QUERIES, int KEYS> struct Flash {
  static_assert(is_half<T>, "attention takes half or bf16");
  static_assert(DIM % 16 == 0 && DIM <= 256, "the head size is a multiple of 16, up to 256");
  static constexpr int across = cdiv(DIM, 64);  // boxes
  static constexpr float log2e = 1.4426950408889634f;
  Heads shape;
  Mask mask;
  float scale;

  // Under a mask, strips differ in length. They go out longest first, and odd rounds are dealt
  // backwards. That keeps all heads in flight at once, so if their keys overflow L2, most heads go
  // out before that, one after another, in pairs of a long strip and a short one.
  template <class F> KT_FN void for_strips(F f) const {
    const int heads = shape.batches * shape.heads, blocks = gridDim.x;
    const int tiles = cdiv(shape.queries, QUERIES), pairs = cdiv(tiles, 2);
    const bool fit = size_t(shape.batches * shape.kv_heads) * shape.keys * DIM <= 4 << 20;
    const int pair_rounds = mask.is_causal && !fit ? max(heads * pairs / blocks - 1, 0) : 0;
    const int paired = pair_rounds * blocks / pairs, rest = heads - paired;
#pragma unroll 1
    for (int round = -2 * pair_rounds;; ++round) {
      int head, tile;
      if (round < 0) {
        const int index = (round + 2 * pair_rounds) / 2 * blocks + blocks - 1 - blockIdx.x;
        head = index / pairs, tile = round % 2 ? index % pairs : tiles - 1 - index % pairs;
        if (head >= paired || (round % 2 && 2 * tile == tiles - 1)) continue;
      } else {
        const bool backwards = mask.is_causal && round % 2;
        const int index = round * blocks + (backwards ? blocks - 1 - blockIdx.x : blockIdx.x);
        if (index >= rest * tiles) break;
        if (mask.is_causal) head = paired + index % rest, tile = tiles - 1 - index / rest;
        else head = index / tiles, tile = index % tiles;
      }
      f(strip(head, tile));
    }
  }

  KT_FN Strip strip(int head, int tile) const {
    const int query = tile * QUERIES, group = shape.heads / shape.kv_heads;
    int first = 0, last = max(shape.keys - 1, 0) / KEYS;
    if (mask.is_causal) last = min(last, max(query + QUERIES - 1 + mask.offset, 0) / KEYS);
    if (mask.window) first = min(last, max(query + mask.offset - mask.window + 1, 0) / KEYS);
    return {head / shape.heads, head % shape.heads, head % shape.heads / group, query, first,
            last - first + 1};
  }

  template <int ROW_TILES> KT_FN void place(Tile<ROW_TILES, DIM>& tile, const Strip& strip) const {
    tile.place({strip.query, 0, shape.queries, DIM, 0, 0, strip.batch}, threadIdx.x / 32 * 16);
    tile.head = strip.head;
  }

  // Lets the prologue change this warp's queries where they lie.
  template <int ROW_TILES, class Prologue>
  KT_FN void rewrite(Box (&queries)[across][QUERIES / 64], const Strip& strip, Prologue prologue) const {
    Tile<ROW_TILES, DIM> tile;
    place(tile, strip);
    auto word = [&](int r, int i) -> uint32_t& {
      uint4* chunk = queries[i / 32]->at(tile.row_of(r, i) - strip.query, i / 4 % 8);
      return reinterpret_cast<uint32_t*>(chunk)[threadIdx.x % 4];
    };
    tile.visit([&](int r, int i) { tile.put(r, i, unpack<T>(word(r, i))); });
    prologue(tile);
    tile.visit([&](int r, int i) { word(r, i) = pack<T>(tile.sums[r][i], tile.sums[r][i + 1]); });
    __syncwarp();
  }

  // Applies the hook and the mask to the scores of 16 queries from `query`, and the keys from `key`.
  template <class Score>
  KT_FN void adjust(float (&scores)[KEYS / 2], const Strip& strip, int query, int key, Score score) const {
    const int row = query + threadIdx.x % 32 / 4, col = key + threadIdx.x % 4 * 2;
    if constexpr (!same<Score, Nothing>) {
#pragma unroll
      for (int i = 0; i < KEYS / 2; ++i) {
        const int at = col + i / 4 * 8 + i % 2;
        scores[i] = score(strip.batch, strip.head, min(row + i / 2 % 2 * 8, shape.queries - 1),
                          shape.keys % KEYS ? min(at, shape.keys - 1) : at, scores[i] * scale);
      }
    }
    const bool is_edge = (shape.keys % KEYS && key + KEYS > shape.keys) ||
                         (mask.is_causal && key + KEYS - 1 > query + mask.offset) ||
                         (mask.window && key <= query + 15 + mask.offset - mask.window);
    if (!is_edge) return;
#pragma unroll
    for (int i = 0; i < KEYS / 2; ++i) {
      const int diagonal = row + i / 2 % 2 * 8 + mask.offset, at = i / 4 * 8 + i % 2;
      const int last = mask.is_causal ? min(diagonal, shape.keys - 1) : shape.keys - 1;
      if (at > last - col || (mask.window && at <= diagonal - mask.window - col)) scores[i] = -INFINITY;
    }
  }

  // The running softmax of a thread's two rows. Element i of an accumulator is in row i / 2 % 2.
  struct Softmax {
    float top[2] = {-3.402823466e38f, -3.402823466e38f}, sum[2] = {}, fade[2];

    // Scores become weights. The maximum is subtracted before scaling, which is exact for any size.
    // fmaxf drops a NaN, but the sum keeps it.
    KT_FN void absorb(float (&scores)[KEYS / 2], float factor) {
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        float even = top[row], odd = top[row];
#pragma unroll
        for (int i = 2 * row; i < KEYS / 2; i += 4)
          even = fmaxf(even, scores[i]), odd = fmaxf(odd, scores[i + 1]);
        const float best = quad_reduce(fmaxf(even, odd), [](float a, float b) { return fmaxf(a, b); });
        fade[row] = ex2((top[row] - best) * factor);
        top[row] = best;
        sum[row] *= fade[row];
      }
#pragma unroll
      for (int i = 0; i < KEYS / 2; ++i)
        sum[i / 2 % 2] += scores[i] = ex2((scores[i] - top[i / 2 % 2]) * factor);
    }
    KT_FN void rescale(float (&result)[DIM / 2]) const {
      if (__all_sync(~0u, fade[0] == 1.f && fade[1] == 1.f)) return;
#pragma unroll
      for (int i = 0; i < DIM / 2; ++i) result[i] *= fade[i / 2 % 2];
    }
  };

  // From a score to a power of two. A hook is given scores that are already scaled.
  template <class Score> KT_FN float factor() const { return same<Score, Nothing> ? scale * log2e : log2e; }

  template <int ROW_TILES, class Epilogue>
  KT_FN void finish(const float (&result)[ROW_TILES][DIM / 2], const Softmax* softmax, float factor,
                    const Strip& strip, Epilogue epilogue) const {
    Tile<ROW_TILES, DIM> tile;
    place(tile, strip);
    tile.lse.first = tile.first_row;
    float inverse[2 * ROW_TILES];
#pragma unroll
    for (int i = 0; i < 2 * ROW_TILES; ++i) {
      // As in torch, a query whose scores are all -inf gives zeros.
      const float total = quad_sum(softmax[i / 2].sum[i % 2]);
      inverse[i] = total == 0.f ? 0.f : __fdividef(1.f, total);
      tile.lse.values[i] = softmax[i / 2].top[i % 2] * (factor / log2e) + __logf(total);
    }
    tile.visit([&](int r, int i) {
      tile.put(r, i, Vec<2>{result[r][i], result[r][i + 1]} * inverse[2 * r + i / 2 % 2]);
    });
    epilogue(tile);
  }
};

}  // namespace detail
}  // namespace kerneltui::v1
#endif
