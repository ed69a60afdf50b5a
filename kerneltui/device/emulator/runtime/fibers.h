// The pool of stacks. A thread holds one only while it runs or waits.
#pragma once
#include <sys/mman.h>

#include "state.h"

namespace __kt {

constexpr size_t stack_bytes = 576 << 10;  // CUDA allows a thread 512 KB of local memory.
constexpr size_t stack_guard_bytes = 64 << 10;
constexpr size_t stack_stride = stack_guard_bytes + stack_bytes;

static char* stacks;  // Reserved address space; a stack is made usable when first needed.
static int usable_stacks;
static Context fibers[max_threads];
static int started_fibers;
static Context* idle_fibers[max_threads];
static int idle_count;

static bool reserve_stacks() {
  if (stacks) return true;
  void* space = mmap(nullptr, max_threads * stack_stride, PROT_NONE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (space != MAP_FAILED) stacks = static_cast<char*>(space);
  return stacks;
}

static bool provide_stacks(int count) {
  if (!reserve_stacks()) return false;
  for (; usable_stacks < count; ++usable_stacks) {
    char* stack = stacks + usable_stacks * stack_stride + stack_guard_bytes;
    if (mprotect(stack, stack_bytes, PROT_READ | PROT_WRITE)) return false;
  }
  return true;
}

static void release_stacks() {
  if (stacks) munmap(stacks, max_threads * stack_stride);
  stacks = nullptr;
  usable_stacks = 0;
}

// Drops fibers wherever they stand, as after a fault.
static void forget_fibers() { started_fibers = idle_count = 0; }

static Context* take_fiber(void (*entry)()) {
  if (idle_count) return idle_fibers[--idle_count];
  int number = started_fibers++;
  size_t stagger = number % 16 * 256;  // Or every stack's top would fall in one cache set.
  fibers[number].prepare(stacks + number * stack_stride + stack_guard_bytes, stack_bytes - stagger, entry);
  return &fibers[number];
}

static void switch_to(Context* next) {
  Context* self = running;
  running = next;
  self->switch_to(*next);
}

bool is_local(const void* address) {
  return size_t(address) - size_t(stacks) < max_threads * stack_stride;
}

}  // namespace __kt
