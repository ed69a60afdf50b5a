// Stands in for libcudart on a machine with no card, and hands what is queued to Python.
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstring>
#include <map>
#include <string>

namespace {

struct Function {
  std::string symbol;
  int dynamic_shared = 48 << 10;
  bool has_large_clusters = false;
};

Function& function_at(const void* address) {
  static std::map<const void*, Function> functions;
  return functions[address];
}

// The descriptor is just what it was made from, so that a test can read it.
CUresult encode(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* address,
                const cuuint64_t* sides, const cuuint64_t* pitches, const cuuint32_t* box,
                const cuuint32_t*, CUtensorMapInterleave, CUtensorMapSwizzle swizzle,
                CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  *map = {{cuuint64_t(address), type, rank, sides[0], sides[1], pitches[0], box[0], box[1], swizzle}};
  return CUDA_SUCCESS;
}

}  // namespace

extern "C" {

int multiprocessors = 132;
int (*on_launch)(const char* symbol, const cudaLaunchConfig_t* config, int attribute, void** args);

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* address, void** args) {
  const Function& function = function_at(address);
  if (int(config->dynamicSmemBytes) > function.dynamic_shared) return cudaErrorInvalidValue;
  const bool is_set = config->numAttrs && config->attrs->val.cooperative;
  return cudaError_t(on_launch(function.symbol.c_str(), config, is_set * config->attrs->id, args));
}

cudaError_t cudaMemsetAsync(void* address, int value, size_t bytes, cudaStream_t) {
  return std::memset(address, value, bytes), cudaSuccess;
}

int copies, is_capturing;

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t) {
  return ++copies, std::memcpy(to, from, bytes), cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
  return *status = cudaStreamCaptureStatus(is_capturing), cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* found, const void* address) {
  found->maxDynamicSharedSizeBytes = function_at(address).dynamic_shared;
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* address, cudaFuncAttribute attribute, int value) {
  if (attribute == cudaFuncAttributeMaxDynamicSharedMemorySize)
    function_at(address).dynamic_shared = value;
  if (attribute == cudaFuncAttributeNonPortableClusterSizeAllowed)
    function_at(address).has_large_clusters = value;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  *value = attribute == cudaDevAttrMultiProcessorCount      ? multiprocessors
           : attribute == cudaDevAttrComputeCapabilityMajor ? 9
                                                            : 232448;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void*, int, size_t) {
  return *blocks = 2, cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveClusters(int* clusters, const void* address,
                                           const cudaLaunchConfig_t* config) {
  *clusters = config->gridDim.x <= 8 || function_at(address).has_large_clusters;
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char*, void** address, unsigned,
                                             unsigned long long, cudaDriverEntryPointQueryResult*) {
  return *address = reinterpret_cast<void*>(encode), cudaSuccess;
}

cudaError_t cudaGetDevice(int* ordinal) { return *ordinal = 0, cudaSuccess; }

const char* cudaGetErrorString(cudaError_t) { return "the runtime's words"; }

void __cudaRegisterFunction(void**, const char* address, char* symbol) {
  function_at(address).symbol = symbol;
}

// Linked by what nvcc writes or by paths that need a card, and of no interest.
cudaError_t cudaSetDevice(int) { return cudaSuccess; }
void* __cudaRegisterFatBinary() { return nullptr; }
void __cudaRegisterFatBinaryEnd() {}
void __cudaUnregisterFatBinary() {}
void __cudaRegisterVar() {}
void __cudaInitModule() {}
void __cudaGetKernel() {}
void __cudaLaunchKernel() {}
void __cudaPopCallConfiguration() {}
}
