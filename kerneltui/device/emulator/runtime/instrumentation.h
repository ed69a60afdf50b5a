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

// Lanes take turns at each volatile access. That keeps them in step, as warp-synchronous code expects.
#define ACCESS_HOOKS(size)                                  \
  void __tsan_volatile_read##size(void*) { yield(); }       \
  void __tsan_volatile_write##size(void*) { yield(); }      \
  void __tsan_read##size(void*) {}                          \
  void __tsan_write##size(void*) {}                         \
  void __tsan_unaligned_read##size(void*) {}                \
  void __tsan_unaligned_write##size(void*) {}
ACCESS_HOOKS(1) ACCESS_HOOKS(2) ACCESS_HOOKS(4) ACCESS_HOOKS(8) ACCESS_HOOKS(16)
#undef ACCESS_HOOKS

void __tsan_init() {}
void __tsan_read_range(void*, size_t) {}
void __tsan_write_range(void*, size_t) {}
void* __tsan_memcpy(void* to, const void* from, size_t size) { return memcpy(to, from, size); }
void* __tsan_memmove(void* to, const void* from, size_t size) { return memmove(to, from, size); }
void* __tsan_memset(void* to, int byte, size_t size) { return memset(to, byte, size); }
}

}  // namespace __kt
