// Data races. Each word that kernels write has a record of its last write and of two reads.
// A store counts only if it changes memory, so it is weighed after it has been made.
#pragma once
#include "findings.h"
#include "ordering.h"

namespace __kt {

struct Record {
  Stamp write, reads[2];
};

// A tensor, shared memory, or the __device__ variables. It has records from its first write on.
struct Shadow {
  Record* records;  // One for each word, and then one for each byte.
  size_t words;

  size_t bytes() const { return 5 * words * sizeof(Record); }
  void release() {
    if (records) munmap(records, bytes());
    *this = {};
  }
  bool cover(size_t size) {
    if (4 * words >= size) return true;
    release();
    words = size / 4 + 1;
    records = static_cast<Record*>(reserve(bytes()));
    if (!records) words = 0;
    return records;
  }
};

struct Store {
  Place place;
  const unsigned char* address;  // Null once it has been weighed.
  size_t size;
  Stamp stamp;
  unsigned char before[64];
};

// About a second's worth. The rest of a longer launch runs unwatched, or it could time out.
constexpr long most_watched_accesses = 1 << 26;

static Shadow shadows[first_tensor + max_tensors];
static Store last_store;
static long accesses_left;

static Stamp stamp(Use use, size_t site) {
  return {now, unsigned(site >> site_bits ? 0 : site), unsigned(current), unsigned(use)};
}

[[noreturn]] static void report_race(Finding::Kind kind, Place place, Stamp ours, Stamp theirs) {
  Party other = {theirs.site, Use(theirs.use) != Use::read, threads[theirs.thread].index,
                 block_index(block_at(theirs.time) - block_times)};
  report(kind, place, this_party(ours.site, Use(ours.use) != Use::read), other);
}

static bool is_shared(Place place) { return place.region <= dynamic_shared_region; }

// Each block has shared memory of its own, so what earlier blocks did there does not count.
static inline bool conflicts(Stamp earlier, Place place) {
  return !(is_shared(place) && earlier.time < this_block->began) && !is_ordered(earlier);
}

// `visit` gets a record, and the distance from `place` and the size of what it stands for.
template <class Visit>
static inline void for_each_record(Place place, size_t size, Visit visit) {
  const Shadow& shadow = shadows[place.region];
  for (size_t at = place.offset, end = at + size; at < end;) {
    Record &word = shadow.records[at / 4], *bytes = shadow.records + shadow.words + at / 4 * 4;
    if (Use(word.write.use) != Use::split) {
      if (at % 4 == 0 && at + 4 <= end) {
        visit(word, at - place.offset, 4);
        at += 4;
        continue;
      }
      for (int byte = 0; byte < 4; ++byte) bytes[byte] = word;
      word.write.use = unsigned(Use::split);
    }
    visit(bytes[at % 4], at - place.offset, 1);
    ++at;
  }
}

static inline void weigh_change(Record& record, Place place, Stamp ours) {
  bool is_plain = Use(ours.use) == Use::write;
  for (Stamp read : record.reads)
    if (is_plain && conflicts(read, place)) report_race(Finding::race, place, ours, read);
  Stamp theirs = record.write;
  record.write = ours;
  if (!conflicts(theirs, place)) return;
  int coherent = !is_plain + (Use(theirs.use) == Use::coherent);
  if (coherent == 2 || (coherent == 1 && is_in_this_warp(theirs))) return;  // Volatile code counts on lockstep.
  // Idle threads often dump their values in one shared slot, which does no harm until it is read.
  if (coherent || !is_shared(place)) report_race(Finding::race, place, ours, theirs);
  record.write.use = unsigned(Use::contested);
}

static void weigh_last_store() {
  Store& store = last_store;
  const unsigned char* after = store.address;
  store.address = nullptr;
  for_each_record(store.place, store.size, [&](Record& record, size_t at, int size) {
    bool is_changed = size == 4 ? memcmp(store.before + at, after + at, 4) : store.before[at] != after[at];
    if (is_changed) return weigh_change(record, {store.place.region, store.place.offset + long(at)}, store.stamp);
    Use earlier = Use(record.write.use);
    if (earlier == Use::write && conflicts(record.write, store.place)) record.write.use = unsigned(Use::agreed);
    if (earlier == Use::contested && !conflicts(record.write, store.place)) record.write = store.stamp;
  });
}

// Before another thread runs, and before the clock ticks.
static inline void settle_store() {
  if (last_store.address) weigh_last_store();
}

[[gnu::noinline]] static void watch_write(Place place, size_t region_size, const void* address, size_t size, Use use, size_t site) {
  settle_store();
  watching = --accesses_left > 0;
  if (!shadows[place.region].cover(region_size)) return;
  Store& store = last_store;
  store.place = place, store.stamp = stamp(use, site);
  store.address = static_cast<const unsigned char*>(address);
  store.size = size < sizeof store.before ? size : sizeof store.before;
  size == 4 ? memcpy(store.before, address, 4) : memcpy(store.before, address, store.size);
}

// Beside an atomic write a plain read is usual, as before a loop of atomicCAS.
[[gnu::noinline]] static void watch_read(Place place, const void* address, size_t size, size_t site) {
  if (place.offset + size > 4 * shadows[place.region].words) return;  // Nothing has written there.
  if (size_t(address) + size - size_t(last_store.address) - 1 < last_store.size + size - 1) settle_store();
  watching = --accesses_left > 0;
  Stamp ours = stamp(Use::read, site);
  for_each_record(place, size, [&](Record& record, size_t at, int) __attribute__((always_inline)) {
    Stamp theirs = record.write;
    if (Use(theirs.use) == Use::write && conflicts(theirs, place))
      report_race(Finding::race, {place.region, place.offset + long(at)}, ours, theirs);
    if (Use(theirs.use) == Use::contested && theirs.time >= this_block->began)
      report_race(Finding::contest, {place.region, place.offset + long(at)}, ours, theirs);
    Stamp first = record.reads[0];
    record.reads[!(is_plainly_ordered(first) || (is_shared(place) && first.time < this_block->began))] = ours;
  });
}

}  // namespace __kt
