// Stands in for cuda_bf16.h, which brings half with it.
#pragma once
#include "half.h"
#include "narrow_float.h"

using __nv_bfloat16 = __kt::Narrow<8>;
using __nv_bfloat162 = __kt::NarrowPair<8>;
using __nv_bfloat16_raw = __nv_bfloat16::Bits;
using __nv_bfloat162_raw = __nv_bfloat162::Bits;
using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;

__KT_NARROW_CONVERSIONS(bfloat16, bfloat162, __nv_bfloat16, __nv_bfloat162)

#define CUDART_ZERO_BF16 __ushort_as_bfloat16(0x0000)
#define CUDART_NEG_ZERO_BF16 __ushort_as_bfloat16(0x8000)
#define CUDART_ONE_BF16 __ushort_as_bfloat16(0x3f80)
#define CUDART_MIN_DENORM_BF16 __ushort_as_bfloat16(0x0001)
#define CUDART_MAX_NORMAL_BF16 __ushort_as_bfloat16(0x7f7f)
#define CUDART_INF_BF16 __ushort_as_bfloat16(0x7f80)
#define CUDART_NAN_BF16 __ushort_as_bfloat16(0x7fff)
