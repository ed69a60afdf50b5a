// Arithmetic that the C library lacks and that is too long to compile for each candidate.
#pragma once
#include "../include/runtime_calls.h"

namespace __kt {

unsigned round_to_bits(double value, int exponent_bits, int fraction_bits, Round mode) {
  unsigned sign_bit = 1u << (exponent_bits + fraction_bits);
  if (value != value) return sign_bit - 1;
  u64 bits = bit_cast<u64>(value);
  unsigned sign = bits >> 63 ? sign_bit : 0;
  unsigned infinity = sign_bit - (1u << fraction_bits);
  if (value == 0) return sign;
  if (__builtin_isinf(value)) return sign | infinity;

  int exponent = int(bits >> 52 & 0x7ff) - 1023 + (1 << (exponent_bits - 1)) - 1;
  u64 significand = (bits & ((1ull << 52) - 1)) | 1ull << 52;
  int dropped = 52 - fraction_bits + (exponent < 1 ? 1 - exponent : 0);
  if (dropped > 60) dropped = 60;
  u64 rest = significand & ((1ull << dropped) - 1), tie = 1ull << (dropped - 1);
  // The leading one adds the last step of the exponent, and so does a carry out of the fraction.
  u64 result = (u64(exponent < 1 ? 0 : exponent - 1) << fraction_bits) + (significand >> dropped);
  bool away = mode == (sign ? Round::rd : Round::ru);
  result += mode == Round::rn ? rest + (result & 1) > tie : away && rest;
  if (result >= infinity) result = mode == Round::rn || away ? infinity : infinity - 1;
  return sign | unsigned(result);
}

double sticky_sum(double a, double b) {
  double sum = a + b, from_b = sum - a;
  double lost = (a - (sum - from_b)) + (b - from_b);
  u64 bits = bit_cast<u64>(sum);
  if (!__builtin_isfinite(sum) || lost == 0 || bits & 1) return sum;
  return bit_cast<double>((lost > 0) == (sum > 0) ? bits + 1 : bits - 1);
}

constexpr double root_pi = 1.7724538509055160273;

double scaled_erfc(double x) {
  if (!(x > 10)) return __builtin_exp(x * x) * __builtin_erfc(x);
  double fraction = x;  // Laplace's continued fraction.
  for (int k = 16; k; --k) fraction = x + 0.5 * k / fraction;
  return 1 / (root_pi * fraction);
}

double inverse_erfc(double y) {
  if (y > 1) return -inverse_erfc(2 - y);
  if (y == 0) return __builtin_inf();
  // Newton's method on log(erfc(x)), which is concave, from a start above the root.
  double target = __builtin_log(y), x = __builtin_sqrt(-target);
  for (int step = 0; step < 8; ++step) {
    double scaled = scaled_erfc(x);
    x += (__builtin_log(scaled) - x * x - target) * scaled * root_pi / 2;
  }
  return x;
}

}  // namespace __kt
