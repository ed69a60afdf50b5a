// Asynchronous copies. The target holds poison until the thread waits, so a missing wait shows.
#pragma once
#include <stdlib.h>

#include "accesses.h"

namespace __kt {

struct Copy {
  void* to;
  u64 size, group;
  unsigned char bytes[16];
};

struct CopyQueue {
  Copy* copies;
  size_t count, capacity;
  u64 open_group;
};

static CopyQueue copy_queues[max_threads];

void start_copy(void* to, const void* from, u64 size, u64 zero_fill) {
  if ((size != 4 && size != 8 && size != 16) || zero_fill > size)
    fault("__pipeline_memcpy_async copies 4, 8 or 16 bytes", 0);
  if ((size_t(to) | size_t(from)) % size) fault("misaligned address in __pipeline_memcpy_async", 0);
  if (!is_shared(to)) fault("the target of __pipeline_memcpy_async is not in shared memory", 0);
  settle_store();
  if (size > zero_fill) touch<Touch::read>(from, size - zero_fill, __builtin_return_address(0));
  CopyQueue& queue = copy_queues[current];
  if (queue.count == queue.capacity) {
    void* grown = realloc(queue.copies, (2 * queue.capacity + 8) * sizeof(Copy));
    if (!grown) fault("too many asynchronous copies in flight", 0);
    queue.copies = static_cast<Copy*>(grown);
    queue.capacity = 2 * queue.capacity + 8;
  }
  Copy& copy = queue.copies[queue.count++] = {to, size, queue.open_group, {}};
  memcpy(copy.bytes, from, size - zero_fill);
  memset(to, poison(), size);
}

void commit_copies() { ++copy_queues[current].open_group; }

void finish_copies(u64 groups_left_pending) {
  settle_store();
  CopyQueue& queue = copy_queues[current];
  size_t done = 0;
  for (; done < queue.count && queue.copies[done].group + groups_left_pending < queue.open_group; ++done)
    memcpy(queue.copies[done].to, queue.copies[done].bytes, queue.copies[done].size);
  queue.count -= done;
  if (done) memmove(queue.copies, queue.copies + done, queue.count * sizeof(Copy));
}

// The copies of a thread that exits still land.
static void finish_all_copies() {
  if (!copy_queues[current].count) return;
  commit_copies();
  finish_copies(0);
}

static void drop_copies() {
  for (CopyQueue& queue : copy_queues) {
    free(queue.copies);
    queue = {};
  }
}

}  // namespace __kt
