// What every candidate has with no #include. Macros that expand in a candidate's code use only
// reserved names, since its plan may define T, N or any other.
#pragma once
#include "atomics.h"
#include "c_library.h"
#include "entry.h"
#include "float_intrinsics.h"
#include "integer_intrinsics.h"
#include "language.h"
#include "memory_access.h"
#include "synchronization.h"
#include "vectors.h"
