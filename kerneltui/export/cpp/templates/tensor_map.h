namespace host {

// Found through the runtime, so that the program need not link libcuda.
inline auto tensor_map_encoder() {
  static void* const found = [] {
    const char* name = "cuTensorMapEncodeTiled";
    void* address = nullptr;
#if CUDART_VERSION >= 12050
    cudaGetDriverEntryPointByVersion(name, &address, 12000, cudaEnableDefault, nullptr);
#else
    cudaGetDriverEntryPoint(name, &address, cudaEnableDefault, nullptr);
#endif
    return address;
  }();
  if (!found) check(cudaErrorNotSupported);
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(found);
}

// As a plan gives it: lists are outermost first, and all but the swizzle counts elements.
template <int rank>
CUtensorMap tensor_map(const void* tensor, CUtensorMapDataType type, std::size_t element_bytes,
                       const std::size_t (&shape)[rank], const std::size_t (&strides)[rank],
                       std::size_t offset, const std::size_t (&box)[rank], std::size_t swizzle) {
  cuuint64_t sides[rank], pitches[rank] = {};
  cuuint32_t box_sides[rank], steps[rank];
  for (int axis = 0; axis < rank; ++axis) {
    sides[axis] = shape[rank - 1 - axis];
    box_sides[axis] = to<cuuint32_t>(box[rank - 1 - axis]);
    steps[axis] = 1;
    if (axis) pitches[axis - 1] = strides[rank - 1 - axis] * element_bytes;
  }
  const CUtensorMapSwizzle pattern = swizzle == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                                     : swizzle == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                     : swizzle == 32 ? CU_TENSOR_MAP_SWIZZLE_32B
                                                     : CU_TENSOR_MAP_SWIZZLE_NONE;
  CUtensorMap map = {};
  const auto encoder = tensor_map_encoder();
  if (status != cudaSuccess) return map;
  const auto encode = [&] {
    return encoder(&map, type, rank, const_cast<void*>(at(tensor, offset * element_bytes)), sides,
                   pitches, box_sides, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, pattern,
                   CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  };
  CUresult result = encode();
  if (result == CUDA_ERROR_INVALID_CONTEXT && check(cudaSetDevice(current_device())))
    result = encode();  // a new thread has no context until the runtime gives it one
  if (result != CUDA_SUCCESS) fail();
  return map;
}

}  // namespace host
