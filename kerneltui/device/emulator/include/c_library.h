// The C library as NVRTC's candidates see it. Its types and constants come from the very file that
// NVRTC is given, so the two compilers cannot disagree about them.
#pragma once
#include "language.h"
#include "math_functions.h"

extern "C" void* memcpy(void*, const void*, size_t) noexcept __asm__("__tsan_memcpy");
extern "C" void* memset(void*, int, size_t) noexcept __asm__("__tsan_memset");

#include "../../../compile/standins/prelude.h"
