// Checks of the values that the kernel may assume.
namespace host {

// It waits for the stream, which a graph's replay could not.
template <class Element>
bool read_back(std::vector<Element>& values, const void* address, cudaStream_t stream) {
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(stream, &capture));
  if (capture != cudaStreamCaptureStatusNone) check(cudaErrorStreamCaptureUnsupported);
  if (status != cudaSuccess) return false;
  const std::size_t bytes = values.size() * sizeof(Element);
  check(cudaMemcpyAsync(values.data(), address, bytes, cudaMemcpyDeviceToHost, stream));
  return check(cudaStreamSynchronize(stream));
}

template <class Label>
void refuse_label(float refused, const Label* address, std::size_t bytes, cudaStream_t stream) {
  std::vector<Label> labels(bytes / sizeof(Label));
  if (labels.empty() || !read_back(labels, address, stream)) return;
  for (const Label label : labels)
    if (static_cast<float>(label) == refused) check(cudaErrorNotSupported);
}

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

// One that the kernel may have built in. It is compared with the problem's own by its CRC-32.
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
    std::vector<unsigned char> values(bytes_);
    if (!read_back(values, address, stream)) return;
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
