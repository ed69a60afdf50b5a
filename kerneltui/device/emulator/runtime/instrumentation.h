// The calls that the compiler's sanitizers insert. No sanitizer library is linked: these stand in.
#pragma once
#include "scheduler.h"

namespace __kt {

struct AccessCheck {
  const char* file;
  unsigned line, column;
  const void* type;
  unsigned char log_alignment;
};

void misaligned(const void* address, u64 alignment, int line) {
  if (is_local(address)) return;  // On a GPU a small local array is registers, which need no alignment.
  char what[120];
  snprintf(what, sizeof what, "misaligned address: an access that needs %llu-byte alignment is off by %llu",
           alignment, size_t(address) % alignment);
  fault(what, line);
}

extern "C" {

void __ubsan_handle_type_mismatch_v1(const AccessCheck* check, const void* address) {
  misaligned(address, 1ull << check->log_alignment, strcmp(check->file, "candidate.cu") ? 0 : check->line);
}

#define CALLER __builtin_return_address(0)

// Lanes take turns at each volatile access. That keeps them in step, as warp-synchronous code expects.
#define ACCESS_HOOKS(size)                                                                        \
  void __tsan_volatile_read##size(void* at) { yield(), touch_volatile(at, size, false, CALLER); } \
  void __tsan_volatile_write##size(void* at) { yield(), touch_volatile(at, size, true, CALLER); } \
  void __tsan_read##size(void* at) { touch<Touch::read>(at, size, CALLER); }                      \
  void __tsan_write##size(void* at) { touch<Touch::write>(at, size, CALLER); }                    \
  void __tsan_unaligned_read##size(void* at) { touch<Touch::read>(at, size, CALLER); }            \
  void __tsan_unaligned_write##size(void* at) { touch<Touch::write>(at, size, CALLER); }
ACCESS_HOOKS(1) ACCESS_HOOKS(2) ACCESS_HOOKS(4) ACCESS_HOOKS(8) ACCESS_HOOKS(16)
#undef ACCESS_HOOKS

void __tsan_init() {}
void __tsan_vptr_update(void*, void*) {}
void __tsan_vptr_read(void*) {}
void __tsan_read_range(void* at, size_t size) { touch<Touch::read>(at, size, CALLER); }
void __tsan_write_range(void* at, size_t size) { touch<Touch::write>(at, size, CALLER); }

void* __tsan_memmove(void* to, const void* from, size_t size) {
  if (size) touch<Touch::read>(from, size, CALLER), touch<Touch::write>(to, size, CALLER);
  return memmove(to, from, size);
}
[[gnu::alias("__tsan_memmove")]] void* __tsan_memcpy(void* to, const void* from, size_t size);

void* __tsan_memset(void* to, int byte, size_t size) {
  if (size) touch<Touch::write>(to, size, CALLER);
  return memset(to, byte, size);
}
#undef CALLER
}

}  // namespace __kt
