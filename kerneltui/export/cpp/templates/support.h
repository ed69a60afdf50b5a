// The same in every export: a plan's arithmetic, and the runtime's calls that a launch needs.
namespace host {

using Int = long long;

constexpr Int alignment = 256;  // of every tensor, as the kernel's author was promised

// The first error of the call that this thread is in. Nothing is queued after it.
thread_local cudaError_t status = cudaSuccess;

inline bool check(cudaError_t result) {
  if (status == cudaSuccess) status = result;
  return status == cudaSuccess;
}

inline Int fail() { return check(cudaErrorInvalidValue); }

// Python's meanings: a quotient is floored, and a remainder has the divisor's sign.
template <class A, class B> using Common = std::common_type_t<A, B, Int>;

inline double divide(double a, double b) { return b ? a / b : fail(); }

template <class A, class B, class T = Common<A, B>> T mod(A a, B b) {
  if (!b) return fail();
  T rest;
  if constexpr (std::is_integral_v<T>) rest = T(a) % T(b);
  else rest = std::fmod(T(a), T(b));
  return rest && (rest < 0) != (T(b) < 0) ? rest + b : rest;
}

template <class A, class B, class T = Common<A, B>> T floor_div(A a, B b) {
  if (!b) return fail();
  const T quotient = (a - mod(a, b)) / b;
  if constexpr (std::is_integral_v<T>) return quotient;
  else return std::round(quotient);
}

template <class A, class B> Common<A, B> cdiv(A a, B b) { return -floor_div(-a, b); }

template <class A, class B> Common<A, B> least(A a, B b) { return b < a ? b : a; }

template <class A, class B> Common<A, B> greatest(A a, B b) { return b > a ? b : a; }

inline double power(double a, double b) {
  const double result = std::pow(a, b);
  return std::isfinite(result) || !std::isfinite(a) || !std::isfinite(b) ? result : fail();
}

inline Int shift_right(Int a, Int b) { return b < 0 ? fail() : a >> least(b, 63); }

inline Int shift_left(Int a, Int b) {
  if (b < 0 || b > 63) return b < 0 || a ? fail() : 0;
  const Int result = Int(static_cast<unsigned long long>(a) << b);
  return result >> b == a ? result : fail();
}

// A value that does not fit its type is an error.
template <class To, class From> To to(From value) {
  using Limits = std::numeric_limits<To>;
  const long double exact = value;
  const bool is_in_range = exact >= Limits::lowest() && exact <= Limits::max();
  const bool fits = Limits::is_integer ? is_in_range && exact == std::floor(exact)
                                       : is_in_range || !std::isfinite(exact);
  return fits ? To(value) : To(fail());
}

template <class From> Int checked_index(From place, Int length) {
  return place >= 0 && place < length ? to<Int>(place) : fail();
}

template <class From> std::size_t count(From value) { return to<std::size_t>(value); }

template <class X, class Y = int, class Z = int> dim3 dims(X x, Y y = 1, Z z = 1) {
  return dim3(to<unsigned>(x), to<unsigned>(y), to<unsigned>(z));
}

inline Int volume(dim3 sides) { return Int(sides.x) * sides.y * sides.z; }

inline std::size_t padded(std::size_t bytes) { return cdiv(Int(bytes), alignment) * alignment; }

inline const void* at(const void* tensor, Int bytes) {
  return static_cast<const char*>(tensor) + bytes;
}

inline const void* pick(Int index, std::initializer_list<const void*> tensors) {
  if (index >= 0 && index < Int(tensors.size())) return tensors.begin()[index];
  return fail(), nullptr;
}

template <int length> struct PointerTable { const void* pointers[length]; };

inline void require_aligned(std::initializer_list<const void*> tensors) {
  for (const void* tensor : tensors)
    if (!tensor || reinterpret_cast<std::uintptr_t>(tensor) % alignment) fail();
}

// The next `bytes` of a buffer, whose start moves on.
inline void* take(const void*& buffer, std::size_t bytes) {
  void* part = const_cast<void*>(buffer);
  if (bytes) require_aligned({part});
  buffer = at(buffer, padded(bytes));
  return part;
}

inline int current_device() {
  int ordinal = 0;
  check(cudaGetDevice(&ordinal));
  return ordinal;
}

inline int card(cudaDeviceAttr attribute) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, attribute, current_device()));
  return value;
}

inline void require_multiprocessors(int judged) {
  if (card(cudaDevAttrMultiProcessorCount) != judged) check(cudaErrorInvalidDevice);
}

enum Mode { ordinary, cooperative, overlapping };

struct Kernel {
  const void* function;
  dim3 block;
  std::size_t shared;
  Mode mode;
  dim3 cluster;  // all zero without __cluster_dims__

  Kernel(const void* function, dim3 block, std::size_t shared = 0, Mode mode = ordinary,
         dim3 cluster = dim3(0, 0, 0))
      : function(function), block(block), shared(shared), mode(mode), cluster(cluster) {
    cudaFuncAttributes found = {};
    if (shared && check(cudaFuncGetAttributes(&found, function)) &&
        shared > std::size_t(found.maxDynamicSharedSizeBytes)) {
      // All that there is, so that threads which call with different sizes cannot lower it.
      const int most = card(cudaDevAttrMaxSharedMemoryPerBlockOptin) - int(found.sharedSizeBytes);
      check(cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize, most));
    }
    if (volume(cluster) > 8)
      check(cudaFuncSetAttribute(function, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
  }

  Int max_clusters() const {
    int found = 0;
    Int total = 0;
    if (volume(cluster)) {
      const cudaLaunchConfig_t config = {cluster, block, shared, nullptr, nullptr, 0};
      check(cudaOccupancyMaxActiveClusters(&found, function, &config));
      total = found;
    } else {
      check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&found, function, volume(block), shared));
      total = Int(found) * card(cudaDevAttrMultiProcessorCount);
    }
    if (!total) check(cudaErrorLaunchOutOfResources);
    return total;
  }

  Int max_blocks() const { return max_clusters() * greatest(volume(cluster), 1); }
};

class Queue {
 public:
  explicit Queue(cudaStream_t stream) : stream_(stream) { status = cudaSuccess; }

  void zero(void* tensor, std::size_t bytes) {
    if (bytes && status == cudaSuccess) check(cudaMemsetAsync(tensor, 0, bytes, stream_));
  }

  template <class... Arguments>
  void launch(const Kernel& kernel, dim3 grid, const Arguments&... arguments) {
    cudaLaunchAttribute attribute = {};
    cudaLaunchConfig_t config = {grid, kernel.block, kernel.shared, stream_, &attribute, 0};
    if (kernel.mode == cooperative) {
      attribute.id = cudaLaunchAttributeCooperative;
      attribute.val.cooperative = config.numAttrs = 1;
    }
    // What precedes the first launch is the caller's work, which must have ended.
    if (kernel.mode == overlapping && has_launched_ &&
        card(cudaDevAttrComputeCapabilityMajor) >= 9) {
      attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
      attribute.val.programmaticStreamSerializationAllowed = config.numAttrs = 1;
    }
    void* addresses[] = {const_cast<Arguments*>(&arguments)..., nullptr};
    if (status == cudaSuccess) check(cudaLaunchKernelExC(&config, kernel.function, addresses));
    has_launched_ = true;
  }

 private:
  cudaStream_t stream_;
  bool has_launched_ = false;
};

}  // namespace host
