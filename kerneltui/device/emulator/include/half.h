// Stands in for cuda_fp16.h.
#pragma once
#include "narrow_float.h"

using __half = __kt::Narrow<5>;
using __half2 = __kt::NarrowPair<5>;
using __half_raw = __half::Bits;
using __half2_raw = __half2::Bits;
using half = __half;
using half2 = __half2;
using __nv_half = __half;
using __nv_half2 = __half2;

__KT_NARROW_CONVERSIONS(half, half2, __half, __half2)

#define CUDART_ZERO_FP16 __ushort_as_half(0x0000)
#define CUDART_NEG_ZERO_FP16 __ushort_as_half(0x8000)
#define CUDART_ONE_FP16 __ushort_as_half(0x3c00)
#define CUDART_MIN_DENORM_FP16 __ushort_as_half(0x0001)
#define CUDART_MAX_NORMAL_FP16 __ushort_as_half(0x7bff)
#define CUDART_INF_FP16 __ushort_as_half(0x7c00)
#define CUDART_NAN_FP16 __ushort_as_half(0x7fff)
