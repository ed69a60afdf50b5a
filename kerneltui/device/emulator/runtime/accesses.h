// Every load and store comes here first. It is held to its memory's bounds, and watched for races.
#pragma once
#include "fibers.h"
#include "races.h"
#include "shared_memory.h"

extern "C" [[gnu::visibility("hidden")]] const char __ehdr_start[], _end[];  // From the linker.

namespace __kt {

enum class Touch { read, write, coherent_read, coherent_write };

static bool unchecked;  // Inside an atomic, and where the caller has laid out no tensors.
static size_t static_shared_start, static_shared_size;

static void begin_checks() {
  unchecked = !launch.tensors;
  static_shared_start = size_t(static_shared()), static_shared_size = static_shared_bytes();
  __kt_finding = {};
  last_store.address = nullptr;
  accesses_left = most_watched_accesses;
  note_launch();
}

static size_t site_of(const void* caller) { return size_t(caller) - size_t(__ehdr_start) - 1; }

// Writes just past a tensor's end go on, so that the reason can say how far they reach.
[[gnu::noinline, gnu::cold]] static void stray(Place place, size_t size, size_t region_size, bool is_write, const void* caller) {
  Party ours = this_party(site_of(caller), is_write);
  bool is_near = size_t(place.offset) < region_size + margin_bytes;
  if (is_shared(place) && is_write) {
    if (is_near || place.region == static_shared_region) return;  // check_margins finds it.
    fail_launch("dynamic shared memory overrun: the launch's `shared` is %zu bytes, and the kernel wrote "
                "as far as %zu", region_size, place.offset + size);
  }
  if (!is_write || !is_near) report(Finding::stray, place, ours);
  keep_first(Finding::stray, place, ours, {});
  Finding& found = __kt_finding;
  if (found.place.region != place.region) return;
  if (place.offset < found.place.offset) found.place.offset = place.offset;
  if (place.offset + long(size) > found.last_offset) found.last_offset = place.offset + size - 1;
}

template <Touch How>
[[gnu::always_inline]] static inline void touch_in(Place place, size_t region_size, const void* address, size_t size, const void* caller) {
  constexpr bool is_write = How == Touch::write || How == Touch::coherent_write;
  if (__builtin_expect(place.offset < 0 || place.offset + size > region_size, 0))
    return stray(place, size, region_size, is_write, caller);
  if (__builtin_expect(!watching, 1)) return;
  if (is_write)
    watch_write(place, region_size, address, size, How == Touch::write ? Use::write : Use::coherent, site_of(caller));
  else if (How == Touch::read)
    watch_read(place, address, size, site_of(caller));
}

template <Touch How>
[[gnu::always_inline]] static inline void touch(const void* address, size_t size, const void* caller) {
  if (unchecked) return;
  size_t at = size_t(address), slot = (at - launch.tensors) >> slot_bits;
  if (slot < launch.tensor_count) {
    long offset = ((at - launch.tensors) & ((1ull << slot_bits) - 1)) - slot_lead;
    touch_in<How>({first_tensor + slot, offset}, launch.tensor_bytes[slot], address, size, caller);
  } else if (at - (static_shared_start - margin_bytes) < static_shared_size + 2 * margin_bytes) {
    touch_in<How>({static_shared_region, long(at - static_shared_start)}, static_shared_size, address, size, caller);
  } else if (at - size_t(dynamic_shared) < sizeof dynamic_shared) {
    touch_in<How>({dynamic_shared_region, long(at - size_t(dynamic_shared))}, launch.shared_bytes, address, size, caller);
  } else if (watching && at - size_t(__ehdr_start) < size_t(_end - __ehdr_start)) {
    touch_in<How>({variables_region, long(at - size_t(__ehdr_start))}, _end - __ehdr_start, address, size, caller);
  }
}

static void touch_coherent(const void* address, size_t size, bool is_write, const void* caller) {
  settle_store();
  is_write ? touch<Touch::coherent_write>(address, size, caller) : touch<Touch::coherent_read>(address, size, caller);
}

static void touch_volatile(const void* address, size_t size, bool is_write, const void* caller) {
  touch_coherent(address, size, is_write, caller);
  if (watching && !unchecked && !is_local(address)) is_write ? note_signal() : note_observation();
}

static bool was_unchecked;

void begin_coherent(const void* address, u64 size, bool is_write) {
  touch_coherent(address, size, is_write, __builtin_return_address(0));
  was_unchecked = unchecked, unchecked = true;
}

void end_coherent(bool is_write) {
  unchecked = was_unchecked;
  settle_store();
  if (!watching) return;
  if (is_write) note_signal();
  note_observation();
}

void fence(bool is_device_wide) {
  settle_store();
  if (!watching) return;
  note_signal();
  if (is_device_wide) this_block->published = now;
}

}  // namespace __kt
