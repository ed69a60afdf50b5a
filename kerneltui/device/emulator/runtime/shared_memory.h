// Shared memory: poisoned for each block, with watched margins around it.
#pragma once
#include <string.h>

#include "state.h"

namespace __kt {

// A candidate's __shared__ variables are its only thread-local ones. The linker puts initialised
// thread-local data first and keeps the rest in file order, so they lie between these two.
alignas(128) static thread_local unsigned char below_static[margin_bytes] = {1};
alignas(128) static thread_local unsigned char above_static[margin_bytes];

alignas(1024) unsigned char dynamic_shared[dynamic_shared_limit + margin_bytes];

// NaN in every float type, or a huge number, because fmaxf and comparisons ignore NaN.
static unsigned char poison() { return launch.reverse ? 0x7b : 0xff; }

static unsigned char* static_shared() {
  unsigned char* volatile margin = below_static;  // Hides from the compiler that we go past its end.
  return margin + margin_bytes;
}

static size_t static_shared_bytes() { return size_t(above_static) - size_t(static_shared()); }

static void poison_shared() {
  memset(static_shared(), poison(), static_shared_bytes());
  memset(dynamic_shared, poison(), launch.shared_bytes);
}

static void poison_margins() {
  memset(below_static, poison(), margin_bytes);
  memset(above_static, poison(), margin_bytes);
  memset(dynamic_shared + launch.shared_bytes, poison(), margin_bytes);
}

static bool is_untouched(const unsigned char* margin) {
  return margin[0] == poison() && !memcmp(margin, margin + 1, margin_bytes - 1);
}

static void check_margins() {
  if (!is_untouched(below_static) || !is_untouched(above_static))
    fail_launch("a write outside the bounds of a __shared__ array");
  if (is_untouched(dynamic_shared + launch.shared_bytes)) return;
  size_t reached = launch.shared_bytes + margin_bytes;
  while (dynamic_shared[reached - 1] == poison()) --reached;
  fail_launch("dynamic shared memory overrun: the launch's `shared` is %u bytes, and the kernel wrote "
              "as far as %zu", launch.shared_bytes, reached);
}

bool is_shared(const void* address) {
  return size_t(address) - size_t(static_shared()) < static_shared_bytes() ||
         size_t(address) - size_t(dynamic_shared) < sizeof dynamic_shared;
}

}  // namespace __kt
