// A stray access or a race, as figures. Python puts them into words, since it knows the names.
#pragma once
#include "state.h"

namespace __kt {

enum : unsigned { static_shared_region, dynamic_shared_region, variables_region, first_tensor };

struct Place {
  u64 region;
  long offset;  // In bytes.
};

struct Party {
  unsigned site, is_write;  // The site is the instruction's place in the file.
  Index thread, block;
};

struct Finding {
  enum Kind : u64 { none, stray, race, contest } kind;
  Place place;
  long last_offset;  // Of the writes past one tensor's end.
  Party ours, theirs;
};

extern "C" {
[[gnu::visibility("default")]] Finding __kt_finding;
}

static Party this_party(size_t site, bool is_write) { return {unsigned(site), is_write, threadIdx, blockIdx}; }

static void keep_first(Finding::Kind kind, Place place, Party ours, Party theirs) {
  if (!__kt_finding.kind) __kt_finding = {kind, place, place.offset, ours, theirs};
}

[[noreturn]] static void report(Finding::Kind kind, Place place, Party ours, Party theirs = {}) {
  keep_first(kind, place, ours, theirs);
  return_to_host();
}

}  // namespace __kt
