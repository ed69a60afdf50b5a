// The fixed part of every emulated module, compiled once. Python calls the two functions below.
#if defined(__clang__) ? __clang_major__ < 14 : __GNUC__ < 11
#error this compiler is too old
#endif

#include "instrumentation.h"
#include "numerics.h"
#include "scheduler.h"

using namespace __kt;

extern "C" [[gnu::visibility("hidden")]] void (*const __kt_first_initialiser[])(), (*const __kt_initialisers_end[])();

static void initialise_once() {
  static bool done;
  if (done) return;
  done = unchecked = true;
  for (auto* initialiser = __kt_first_initialiser; initialiser != __kt_initialisers_end; ++initialiser) (*initialiser)();
}

// Returns the fault, or "" if there was none, or null if there is no memory for the stacks.
// A stray access or a race is left in __kt_finding.
extern "C" [[gnu::visibility("default")]] const char* __kt_launch(const Launch* request) {
  initialise_once();
  launch = *request;
  gridDim = launch.grid;
  blockDim = launch.block;
  thread_count = blockDim.x * blockDim.y * blockDim.z;
  warp_count = (thread_count + 31) / 32;
  if (!provide_stacks(thread_count)) return nullptr;
  for (int rank = 0; rank < thread_count; ++rank) {
    threads[rank] = {};
    threads[rank].index = unflatten(rank, blockDim);
    copy_queues[rank].count = 0;
  }
  blocks_started = 0;
  barrier_votes = {};
  failure[0] = 0;
  poison_margins();
  begin_checks();
  forget_fibers();
  running = &host;
  switch_to(take_fiber(run_grid));
  return failure;
}

extern "C" [[gnu::visibility("default")]] void __kt_release() {
  release_stacks();
  drop_copies();
  for (Shadow& shadow : shadows)
    if (shadow.records) shadow.release();
  if (block_times) munmap(block_times, most_watched_blocks * sizeof(BlockTimes));
}
