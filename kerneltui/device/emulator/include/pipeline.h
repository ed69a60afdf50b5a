// Stands in for cuda_pipeline.h.
#pragma once
#include "language.h"
#include "runtime_calls.h"

inline void __pipeline_memcpy_async(void* to, const void* from, size_t size, size_t zero_fill = 0) {
  __kt::start_copy(to, from, size, zero_fill);
}
inline void __pipeline_commit() { __kt::commit_copies(); }
inline void __pipeline_wait_prior(size_t groups) { __kt::finish_copies(groups); }
