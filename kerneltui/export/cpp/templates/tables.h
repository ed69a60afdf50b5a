// Tables that the kernel may have built in. Each is compared with the problem's own by its CRC-32.
namespace host {

inline std::uint32_t crc32(const std::vector<unsigned char>& bytes) {
  std::uint32_t steps[256], crc = ~0u;
  for (std::uint32_t byte = 0; byte < 256; ++byte) {
    steps[byte] = byte;
    for (int bit = 0; bit < 8; ++bit)
      steps[byte] = steps[byte] >> 1 ^ (steps[byte] & 1 ? 0xEDB88320u : 0);
  }
  for (const unsigned char byte : bytes) crc = steps[(crc ^ byte) & 255] ^ crc >> 8;
  return ~crc;
}

class Table {
 public:
  Table(std::size_t bytes, std::initializer_list<std::uint32_t> checksums)
      : bytes_(bytes), checksums_(checksums) {}

  // It waits for the stream, unless the values at this address were right when last read.
  void require(const void* address, cudaStream_t stream, bool may_have_changed) {
    if (!address) return;
    const std::lock_guard<std::mutex> lock(mutex_);
    if (may_have_changed) right_.erase(address);
    if (right_.count(address)) return;
    cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    check(cudaStreamIsCapturing(stream, &capture));
    if (capture != cudaStreamCaptureStatusNone) check(cudaErrorStreamCaptureUnsupported);
    if (status != cudaSuccess) return;
    std::vector<unsigned char> values(bytes_);
    check(cudaMemcpyAsync(values.data(), address, bytes_, cudaMemcpyDeviceToHost, stream));
    if (!check(cudaStreamSynchronize(stream))) return;
    if (checksums_.count(crc32(values))) right_.insert(address);
    else check(cudaErrorNotSupported);
  }

 private:
  const std::size_t bytes_;
  const std::set<std::uint32_t> checksums_;
  std::set<const void*> right_;
  std::mutex mutex_;
};

}  // namespace host
