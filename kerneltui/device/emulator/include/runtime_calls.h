// All that a candidate's code asks of the runtime. Both sides include this file.
#pragma once
#pragma GCC visibility push(hidden)

namespace __kt {

using u64 = unsigned long long;

struct Kernel {
  void (*run_thread)(const unsigned char* const* arguments);
  u64 parameter_count;
  const u64* parameter_sizes;
};

[[noreturn]] void fault(const char* what, int line);
void misaligned(const void* address, u64 alignment, int line);

// Waits for the block's live threads, and counts their votes.
struct Votes {
  int yes, no;
};
Votes block_barrier(bool vote);

// Waits for the live lanes of `mask`, and combines their values. A shuffle reads lane `source`.
enum class WarpOp { sync, shuffle, ballot, match_any, match_all, add, min, max, all_bits, any_bits, odd_bits };
u64 warp_exchange(WarpOp op, unsigned mask, u64 value, int source = 0);

// The lanes that reach `line` together.
unsigned active_lanes(int line);
int lane();

// Lets other threads run, so that one which polls memory does not starve the writer.
void yield();
void after_idle_atomic();

// Around an atomic, or a load that may poll a flag. The accesses between them are that one.
void begin_coherent(const void* address, u64 size, bool is_write);
void end_coherent(bool is_write);
void fence(bool is_device_wide);

constexpr unsigned dynamic_shared_limit = 256 << 10;
constexpr unsigned margin_bytes = 32 << 10;
alignas(1024) extern unsigned char dynamic_shared[dynamic_shared_limit + margin_bytes];
unsigned dynamic_shared_bytes();
bool is_shared(const void* address);
bool is_local(const void* address);

void start_copy(void* to, const void* from, u64 size, u64 zero_fill);
void commit_copies();
void finish_copies(u64 groups_left_pending);

// The bits of the IEEE number with these field widths that `value` rounds to.
enum class Round { rn, rz, ru, rd };
[[gnu::const]] unsigned round_to_bits(double value, int exponent_bits, int fraction_bits, Round mode);
// a + b with an inexact result made odd, so that rounding it again is as good as rounding once.
[[gnu::const]] double sticky_sum(double a, double b);
[[gnu::const]] double inverse_erfc(double value);
[[gnu::const]] double scaled_erfc(double value);

template <class To, class From>
inline To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

}  // namespace __kt

#pragma GCC visibility pop
